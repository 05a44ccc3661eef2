/* Element types. Values of fewer than eight bits take a byte each in memory. */
#pragma once

#include "base/error.h"

/* The numbers are ONNX's. */
typedef enum DType {
    DT_UNKNOWN,
    DT_F32,
    DT_U8,
    DT_I8,
    DT_U16,
    DT_I16,
    DT_I32,
    DT_I64,
    DT_STRING,
    DT_BOOL,
    DT_F16,
    DT_F64,
    DT_U32,
    DT_U64,
    DT_C64,
    DT_C128,
    DT_BF16,
    DT_F8E4M3FN,
    DT_F8E4M3FNUZ,
    DT_F8E5M2,
    DT_F8E5M2FNUZ,
    DT_U4,
    DT_I4,
    DT_F4E2M1,
    DT_F8E8M0,
    DT_U2,
    DT_I2,
    DT_F6E2M3,
    DT_F6E3M2,
    DT_COUNT
} DType;

/* An element of a string tensor. The bytes live as long as the run (see ctx_string), and need not
 * be terminated. */
typedef struct Str {
    const char *bytes;
    size_t length;
} Str;

/* The types that arithmetic is done in: float, double, int64_t and uint64_t. */
typedef enum Lane { LANE_F32, LANE_F64, LANE_I64, LANE_U64, LANE_NONE } Lane;

typedef struct DTypeInfo {
    const char *name;       /* numpy's, or ml_dtypes' */
    uint8_t size;           /* bytes in memory */
    uint8_t bits;           /* bits in a file */
    uint8_t mantissa;       /* a float's stored fraction bits */
    Lane lane;              /* the narrowest lane that holds every value; none for strings and complex */
    double lowest, highest; /* finite */
} DTypeInfo;

const DTypeInfo *dtype_info(DType dtype);

/* Sets of dtypes, a bit each. */
typedef uint32_t DTypes;
#define TYPE(dtype) ((DTypes)1 << (dtype))
#define TYPES_FLOAT (TYPE(DT_F16) | TYPE(DT_BF16) | TYPE(DT_F32) | TYPE(DT_F64))
#define TYPES_MINIFLOAT                                                                                      \
    (TYPE(DT_F8E4M3FN) | TYPE(DT_F8E4M3FNUZ) | TYPE(DT_F8E5M2) | TYPE(DT_F8E5M2FNUZ) | TYPE(DT_F4E2M1) |     \
     TYPE(DT_F8E8M0) | TYPE(DT_F6E2M3) | TYPE(DT_F6E3M2))
#define TYPES_SIGNED (TYPE(DT_I2) | TYPE(DT_I4) | TYPE(DT_I8) | TYPE(DT_I16) | TYPE(DT_I32) | TYPE(DT_I64))
#define TYPES_UNSIGNED (TYPE(DT_U2) | TYPE(DT_U4) | TYPE(DT_U8) | TYPE(DT_U16) | TYPE(DT_U32) | TYPE(DT_U64))
#define TYPES_INTEGER (TYPES_SIGNED | TYPES_UNSIGNED)
#define TYPES_BYTE (TYPE(DT_I8) | TYPE(DT_U8))
#define TYPES_INDEX (TYPE(DT_I32) | TYPE(DT_I64))
#define TYPES_COMPLEX (TYPE(DT_C64) | TYPE(DT_C128))
#define TYPES_NUMBER (TYPES_FLOAT | TYPES_INTEGER)
#define TYPES_REAL (TYPES_NUMBER | TYPES_MINIFLOAT | TYPE(DT_BOOL)) /* all that have a lane */
#define TYPES_ALL (TYPES_REAL | TYPES_COMPLEX | TYPE(DT_STRING))

/* From a number in a file; DT_UNKNOWN if it is no dtype's. */
static inline DType dtype_of_code(int64_t code) {
    return code > 0 && code < DT_COUNT ? (DType)code : DT_UNKNOWN;
}

static inline bool dtype_in(DType dtype, DTypes set) {
    return (TYPE(dtype) & set) != 0;
}

/* Of any width. */
static inline bool dtype_is_float(DType dtype) {
    return dtype_in(dtype, TYPES_FLOAT | TYPES_MINIFLOAT);
}

static inline size_t dtype_size(DType dtype) {
    return dtype_info(dtype)->size;
}

static inline const char *dtype_name(DType dtype) {
    return dtype_info(dtype)->name;
}

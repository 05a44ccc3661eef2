#include "tensor/dtype.h"

#include <float.h>

static const DTypeInfo infos[DT_COUNT] = {
    [DT_UNKNOWN] = {"unknown", 1, 8, 0, LANE_NONE, 0, 0},
    [DT_BOOL] = {"bool", 1, 8, 0, LANE_I64, 0, 1},
    [DT_I2] = {"int2", 1, 2, 0, LANE_I64, -2, 1},
    [DT_I4] = {"int4", 1, 4, 0, LANE_I64, -8, 7},
    [DT_I8] = {"int8", 1, 8, 0, LANE_I64, INT8_MIN, INT8_MAX},
    [DT_I16] = {"int16", 2, 16, 0, LANE_I64, INT16_MIN, INT16_MAX},
    [DT_I32] = {"int32", 4, 32, 0, LANE_I64, INT32_MIN, INT32_MAX},
    [DT_I64] = {"int64", 8, 64, 0, LANE_I64, (double)INT64_MIN, (double)INT64_MAX},
    [DT_U2] = {"uint2", 1, 2, 0, LANE_I64, 0, 3},
    [DT_U4] = {"uint4", 1, 4, 0, LANE_I64, 0, 15},
    [DT_U8] = {"uint8", 1, 8, 0, LANE_I64, 0, UINT8_MAX},
    [DT_U16] = {"uint16", 2, 16, 0, LANE_I64, 0, UINT16_MAX},
    [DT_U32] = {"uint32", 4, 32, 0, LANE_I64, 0, UINT32_MAX},
    [DT_U64] = {"uint64", 8, 64, 0, LANE_U64, 0, (double)UINT64_MAX},
    [DT_F4E2M1] = {"float4_e2m1fn", 1, 4, 1, LANE_F32, -6, 6},
    [DT_F6E2M3] = {"float6_e2m3fn", 1, 6, 3, LANE_F32, -7.5, 7.5},
    [DT_F6E3M2] = {"float6_e3m2fn", 1, 6, 2, LANE_F32, -28, 28},
    [DT_F8E4M3FN] = {"float8_e4m3fn", 1, 8, 3, LANE_F32, -448, 448},
    [DT_F8E4M3FNUZ] = {"float8_e4m3fnuz", 1, 8, 3, LANE_F32, -240, 240},
    [DT_F8E5M2] = {"float8_e5m2", 1, 8, 2, LANE_F32, -57344, 57344},
    [DT_F8E5M2FNUZ] = {"float8_e5m2fnuz", 1, 8, 2, LANE_F32, -57344, 57344},
    [DT_F8E8M0] = {"float8_e8m0fnu", 1, 8, 0, LANE_F32, 0x1p-127, 0x1p127},
    [DT_F16] = {"float16", 2, 16, 10, LANE_F32, -65504, 65504},
    [DT_BF16] = {"bfloat16", 2, 16, 7, LANE_F32, -0x1.FEp127, 0x1.FEp127},
    [DT_F32] = {"float32", 4, 32, 23, LANE_F32, -FLT_MAX, FLT_MAX},
    [DT_F64] = {"float64", 8, 64, 52, LANE_F64, -DBL_MAX, DBL_MAX},
    [DT_C64] = {"complex64", 8, 64, 23, LANE_NONE, -FLT_MAX, FLT_MAX},
    [DT_C128] = {"complex128", 16, 128, 52, LANE_NONE, -DBL_MAX, DBL_MAX},
    [DT_STRING] = {"string", sizeof(Str), 0, 0, LANE_NONE, 0, 0},
};

const DTypeInfo *dtype_info(DType dtype) {
    return &infos[(unsigned)dtype < DT_COUNT ? dtype : DT_UNKNOWN];
}

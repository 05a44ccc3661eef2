/* What an operator is: a row in its family's table, and a function. A new file also takes a line in
 * meson.build, and its test uses tests/support/differential.py. This is a whole operator:
 *
 *     MAP_UNARY(cap_f64, double, a > p[0] ? p[0] : a);
 *
 *     static Status run_cap(Op *op) {
 *         Tensor *x = op->in[0];
 *         TRY(expect_rank(op->cx, x, "X", 2, 2));
 *         TRY(op_begin_as(op, x->dtype, &x->shape));
 *         const double params[] = {op_float(op, "cap")};
 *         return op_yield(op, 0, map_unary(op->cx, KERNEL(.f64 = cap_f64), params, x));
 *     }
 *
 *     static const OpDef rows[] = {{"Cap", 1, "T:T", TYPES_FLOAT, run_cap, ATTRS(A_FLOAT("cap", 6))}};
 *     OP_FAMILY(nn_example_ops, rows);
 *
 * The executor checks a node against its row, so the function need not.
 *
 * The function validates, declares its outputs, then computes. Shape inference runs the same
 * function and stops after the declaration, so the two cannot disagree. Before op_begin and the
 * functions that call it, inputs may be abstract and their dimensions symbolic: use dim_compatible,
 * dim_add and dim_mul, and dim_known before any other arithmetic. An op made only of functions
 * that accept abstract tensors (calc.h, move.h, ...) just yields their result.
 *
 * The drivers in tensor/ let one float64 kernel serve every dtype. Add a float32 one when a profile asks
 * for it, and integer ones where 53 bits are too few. op_yield casts a result to its declaration, so
 * widen first, and float16 is rounded once.
 *
 * Whatever an op allocates belongs to the context, so it may return at any point. */
#pragma once

#include <string.h>

#include "base/checked.h"
#include "model/graph.h"
#include "tensor/calc.h"
#include "tensor/lane.h"
#include "tensor/move.h"

typedef struct Op Op;

/* An attribute that a row accepts. Any other is an error. */
typedef struct AttrSpec {
    Attr fallback; /* its name, kind and default */
    enum { SPEC_DEFAULT, SPEC_OPTIONAL, SPEC_REQUIRED, SPEC_FILLED, SPEC_IMPLIED } rule;
} AttrSpec;

// clang-format off
#define A_INT(key, value) {{.name = (key), .kind = ATTR_INT, .i = (value)}, SPEC_DEFAULT}
#define A_FLOAT(key, value) {{.name = (key), .kind = ATTR_FLOAT, .f = (value)}, SPEC_DEFAULT}
#define A_STRING(key, value) {{.name = (key), .kind = ATTR_STRING, .s = {(value), sizeof(value) - 1}}, SPEC_DEFAULT}
#define A_OPTIONAL(key, type) {{.name = (key), .kind = (type)}, SPEC_OPTIONAL}
#define A_REQUIRED(key, type) {{.name = (key), .kind = (type)}, SPEC_REQUIRED}
/* Optional ints whose absence means `value` everywhere, such as pads and strides. */
#define A_FILLED(key, value) {{.name = (key), .kind = ATTR_INTS, .i = (value)}, SPEC_FILLED}
/* Optional, and without effect on the result: it restates an input's shape, or is a hint. */
#define A_IMPLIED(key, type) {{.name = (key), .kind = (type)}, SPEC_IMPLIED}
#define ATTRS(...) ((const AttrSpec[]){__VA_ARGS__, {.rule = SPEC_OPTIONAL}})
// clang-format on

typedef enum OpFlag {
    /* What the search for culprits needs to know. */
    OP_MOVES = 1 << 0,      /* output 0 is all of input 0, only reshaped, transposed, cast or (de)quantised */
    OP_SHAPE_ONLY = 1 << 1, /* it reads its inputs' shapes, not their values */
    OP_COMMUTES = 1 << 2,   /* the order of its inputs does not matter */
    OP_RANDOM = 1 << 3,     /* a comparison replaces its results by the baseline's */
    OP_QUANTISED = 1 << 4,  /* it quantises, dequantises or computes on quantised values */

    OP_ANY_RANK = 1 << 5, /* inference calls it even with inputs of unknown rank or dtype */
    OP_PACKED = 1 << 6,   /* it takes packed weights, and its row's `data` says how (quantised/packing.h) */
    OP_OPAQUE = 1 << 7,   /* onnxruntime runs it, and nothing is known of it (eval/opaque.h) */
    OP_LIGHT = 1 << 8,    /* it costs about as much as a copy, so a store may as well run it again */
} OpFlag;

/* One meaning of one operator: it holds from opset `since` until the next row's.
 *
 * The signature is "INPUTS:OUTPUTS", a letter for each, such as "TTl?:T". The executor checks the
 * inputs; the outputs' letters give their dtypes where inference cannot call the op.
 *
 *     T U V  tensors of one dtype, from `types`, `types_u`, `types_v`
 *     f  any float      n  any real      i  int32 or int64      l  int64      w  int32
 *     r  float32        b  bool          s  string              t  any tensor
 *     q  a sequence     v  any value
 *
 * After a letter, ? makes it optional and * makes it any number. */
typedef struct OpDef {
    const char *name;
    int since;
    const char *signature;
    DTypes types;
    Status (*run)(Op *op);
    const AttrSpec *attrs;
    unsigned flags;
    const char *domain; /* NULL for the default one */
    const void *data;   /* for a function that serves several rows */
    DTypes types_u, types_v;

    /* Bit k is about input k; bit 31 also covers all later ones. */
    uint32_t unaligned; /* may be misaligned: the op gives it only to functions that allow that */
    uint32_t symbolic; /* in inference it may hold symbolic dimensions, which the op only moves or checks with
                          dim_known */
} OpDef;

#define ALL_INPUTS UINT32_MAX
#define DOMAIN_ML "ai.onnx.ml"
#define DOMAIN_MICROSOFT "com.microsoft"

/* A file's rows, in any order. */
typedef struct OpFamily {
    const OpDef *rows;
    size_t count;
} OpFamily;

/* The build expects ops/FOLDER/FILE.c to name its family FOLDER_FILE_ops. */
#define OP_FAMILY(name, table) const OpFamily name = {table, COUNT_OF(table)}

/* One execution of one node. */
struct Op {
    Ctx *cx;
    const OpDef *def;
    const Node *node;
    int opset;
    Value *const *in; /* NULL for an omitted one; op_input also checks the count */
    Value **out;
    int in_count, out_count;
    bool inferring;
    uint64_t seed;           /* for random ops: fixed by the run's seed and the node's place */
    const struct Step *step; /* for control flow, in eval/ */
};

static inline Tensor *op_input(const Op *op, int index) {
    return index < op->in_count ? op->in[index] : NULL;
}

/* Whether the node asks for this output. */
static inline bool op_wants(const Op *op, int index) {
    return index < op->out_count && op->node->outputs[index][0];
}

/* The node's attribute, else the row's default, else NULL: for an absent optional one, and for one
 * that only other rows of the op declare. The typed forms give 0 or "" for NULL. */
const Attr *op_attr(const Op *op, const char *name);
int64_t op_int(const Op *op, const char *name);
float op_float(const Op *op, const char *name);
const char *op_string(const Op *op, const char *name);
double op_float_or(const Op *op, const char *name, double fallback);

/* The position of a string attribute's value in a NULL-ended list. An int attribute is that position. */
MUST_USE Status op_choice(const Op *op, const char *name, const char *const *choices, int *choice);

/* An int attribute that counts something: from `least` up to SAFE_SIZE. */
MUST_USE Status op_count(const Op *op, const char *name, int64_t least, int64_t *count);

/* An int attribute that names one of `allowed`. If optional, absent or 0 leaves `*dtype` as it is. */
MUST_USE Status op_dtype(const Op *op, const char *name, DTypes allowed, DType *dtype);

/* Any attribute of numbers or strings as a tensor: a scalar, or of rank 1 for a list. */
Tensor *tensor_from_attr(Ctx *cx, const Attr *attr);

/* An int attribute as an axis of a tensor of this rank. */
MUST_USE Status op_axis(const Op *op, const char *name, int rank, int *axis);

typedef struct Ints {
    const int64_t *items;
    size_t count;
    bool given;
} Ints;

/* Integers that are the attribute `name` in old opsets and the input `index` in new ones. Pass NULL
 * or -1 for a form that never existed. Stops inference where the input's values are not known. */
MUST_USE Status op_ints(const Op *op, const char *name, int index, Ints *ints);

/* Distinct axes of a tensor of some rank. */
typedef struct Axes {
    int of[MAX_RANK];
    int count;
    uint32_t mask;
} Axes;

/* A list that is not given means every axis. */
MUST_USE Status axes_resolve(Ctx *cx, const Ints *list, int rank, Axes *axes);

/* The axes of input 0 that a reduction names, as op_ints finds them and tensor_reduce takes them. None
 * means all, unless noop_with_empty_axes is set. */
MUST_USE Status op_reduced_axes(const Op *op, int index, uint32_t *mask);

/* An input that holds a shape, as far as inference knows it. Its values are not checked. */
MUST_USE Status op_dims(const Op *op, int index, Shape *dims);

/* Whether inference has put symbolic dimensions among the elements of `x`. */
bool op_holds_symbols(const Op *op, const Value *x);

/* The only element of an optional input; `*value` is left as it is if that is omitted. Stops
 * inference like op_ints. */
MUST_USE Status op_scalar(const Op *op, int index, double *value);
MUST_USE Status op_scalar_int(const Op *op, int index, int64_t *value);

/* Says what an output will be. Outputs that the node lacks are ignored, here and in op_yield. */
MUST_USE Status op_declare(Op *op, int index, DType dtype, const Shape *shape);

/* Declares output 0 like input 0 but for unknown sizes along these axes. Inference keeps that much if it
 * stops before the real declaration. */
MUST_USE Status op_declare_open(Op *op, uint32_t axes);

/* Ends the declarations. Past it, all inputs have data and all dimensions are numbers. */
MUST_USE Status op_begin(Op *op);

/* Declare output 0, then begin. */
MUST_USE Status op_begin_as(Op *op, DType dtype, const Shape *shape);
MUST_USE Status op_begin_like_input(Op *op);

/* Sets an output. If it was declared, the value is cast and reshaped to the declaration.
 * A NULL value passes on the failure that gave it. */
MUST_USE Status op_yield(Op *op, int index, Value *value);

/* For the usual single output: declares it, begins, and allocates it for the op to fill. */
MUST_USE Status op_output(Op *op, DType dtype, const Shape *shape, Tensor **output);

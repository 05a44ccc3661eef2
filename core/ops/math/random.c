/* Random operators and Dropout. The numbers are our own, and no other runtime's. */
#include "base/rng.h"
#include "ops/op.h"
#include "tensor/activate.h"

static Rng node_rng(const Op *op) {
    const Attr *seed = op_attr(op, "seed");
    if (!seed)
        return (Rng){hash_mix(op->seed, op->cx->seed)}; /* op->seed is 0 for Dropout */
    return (Rng){seed->kind == ATTR_INT ? (uint64_t)seed->i : hash_bytes(&seed->f, sizeof seed->f, 0)};
}

/* The output is like the input if there is one, and else as the attributes say. */
static Status random_output(Op *op, DTypes allowed, Tensor **y) {
    const Tensor *like = op_input(op, 0);
    DType dtype = like ? like->dtype : DT_F32;
    Shape shape = like ? like->shape : (Shape){0};
    Ints dims;
    TRY(op_ints(op, "shape", -1, &dims));
    for (size_t k = 0; k < dims.count; k++)
        TRY(shape_push(&shape, dims.items[k], &op->cx->err));
    TRY(op_dtype(op, "dtype", allowed, &dtype));
    if (!dtype_in(dtype, allowed))
        return INVALID(op->cx, "it cannot give %s: set its dtype", dtype_name(dtype));
    return op_output(op, dtype, &shape, y);
}

static Status run_normal(Op *op) {
    Tensor *y = NULL;
    TRY(random_output(op, TYPES_FLOAT, &y));
    Rng rng = node_rng(op);
    double mean = op_float(op, "mean");
    double scale = op_float(op, "scale");
    for (size_t k = 0; k < y->count; k++)
        tensor_set(y, k, mean + scale * rng_normal(&rng));
    return OK;
}

static Status run_uniform(Op *op) {
    Tensor *y = NULL;
    TRY(random_output(op, TYPES_FLOAT, &y));
    Rng rng = node_rng(op);
    double low = op_float(op, "low");
    double high = op_float(op, "high");
    for (size_t k = 0; k < y->count; k++)
        tensor_set(y, k, low + (high - low) * rng_uniform(&rng));
    return OK;
}

static Status run_bernoulli(Op *op) {
    Tensor *y = NULL;
    TRY(random_output(op, TYPES_NUMBER | TYPE(DT_BOOL), &y));
    Rng rng = node_rng(op);
    for (size_t k = 0; k < y->count; k++)
        tensor_set(y, k, rng_uniform(&rng) < tensor_get(op->in[0], k));
    return OK;
}

static Status run_multinomial(Op *op) {
    const Shape *shape = &op->in[0]->shape;
    if (shape->rank != 2 || shape->dims[1] == 0)
        return INVALID(op->cx, "the input must be [batch, classes], with at least one class");
    DType dtype = DT_I32;
    int64_t samples = op_int(op, "sample_size");
    Tensor *y = NULL;
    TRY(op_dtype(op, "dtype", TYPES_INDEX, &dtype));
    TRY(op_output(op, dtype, SHAPE(shape->dims[0], samples), &y));
    const Tensor *chances = calc_softmax(op->cx, tensor_cast(op->cx, op->in[0], DT_F64), 1, false);
    NEED(op->cx, chances);
    Rng rng = node_rng(op);
    size_t classes = (size_t)shape->dims[1];
    for (size_t k = 0; k < y->count; k++) {
        const double *row = (const double *)chances->data + k / (size_t)samples * classes;
        size_t chosen = 0;
        for (double left = rng_uniform(&rng); chosen + 1 < classes && left >= row[chosen]; chosen++)
            left -= row[chosen];
        tensor_set(y, k, (double)chosen);
        TRY(ctx_check_time(op->cx));
    }
    return OK;
}

static Status run_dropout(Op *op) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0];
    TRY(op_declare(op, 1, op->def->since < 10 ? x->dtype : DT_BOOL, &x->shape));
    TRY(op_begin_like_input(op));
    double ratio = 0.5;
    double training = 0;
    TRY(op_scalar(op, 1, &ratio));
    TRY(op_scalar(op, 2, &training));
    if (training == 0 || ratio == 0) {
        if (op_wants(op, 1))
            TRY(op_yield(op, 1, tensor_expand(cx, tensor_scalar(cx, DT_BOOL, 1), &x->shape)));
        return op_yield(op, 0, x);
    }
    if (!(ratio > 0 && ratio < 1))
        return INVALID(cx, "the ratio is %g, but must be at least 0 and below 1", ratio);
    Tensor *mask = tensor_new(cx, DT_BOOL, &x->shape);
    NEED(cx, mask);
    Rng rng = node_rng(op);
    for (size_t k = 0; k < mask->count; k++)
        ((uint8_t *)mask->data)[k] = rng_uniform(&rng) >= ratio;
    TRY(op_yield(op, 1, mask));
    return op_yield(op, 0, calc_affine(cx, calc_mul(cx, tensor_widen(cx, x), mask), 1 / (1 - ratio), 0));
}

#define SEED A_OPTIONAL("seed", ATTR_FLOAT)
#define SHAPED SEED, A_INT("dtype", DT_F32), A_REQUIRED("shape", ATTR_INTS)
#define LIKE SEED, A_OPTIONAL("dtype", ATTR_INT)
#define NORMAL A_FLOAT("mean", 0), A_FLOAT("scale", 1)
#define UNIFORM A_FLOAT("low", 0), A_FLOAT("high", 1)

static const OpDef rows[] = {
    {"RandomNormal", 1, ":f", 0, run_normal, ATTRS(SHAPED, NORMAL), OP_RANDOM},
    {"RandomUniform", 1, ":f", 0, run_uniform, ATTRS(SHAPED, UNIFORM), OP_RANDOM},
    {"RandomNormalLike", 1, "t:f", 0, run_normal, ATTRS(LIKE, NORMAL), OP_RANDOM | OP_SHAPE_ONLY},
    {"RandomUniformLike", 1, "t:f", 0, run_uniform, ATTRS(LIKE, UNIFORM), OP_RANDOM | OP_SHAPE_ONLY},
    {"Bernoulli", 15, "f:n", 0, run_bernoulli, ATTRS(LIKE), OP_RANDOM},
    {"Multinomial", 7, "f:i", 0, run_multinomial,
     ATTRS(SEED, A_INT("dtype", DT_I32), A_INT("sample_size", 1)), OP_RANDOM},
    /* Not OP_RANDOM, even in training mode: the candidate would go on from the baseline's result, which would
     * hide every fault before it. Instead both models draw the same mask, whatever their nodes are named. */
    {"Dropout", 1, "T:TT?", TYPES_FLOAT, run_dropout, ATTRS(A_FLOAT("ratio", 0.5F), A_INT("is_test", 0)),
     OP_MOVES},
    {"Dropout", 10, "T:Tb?", TYPES_FLOAT, run_dropout, ATTRS(A_FLOAT("ratio", 0.5F)), OP_MOVES},
    {"Dropout", 12, "Tn?b?:Tb?", TYPES_FLOAT | TYPES_MINIFLOAT, run_dropout,
     ATTRS(A_OPTIONAL("seed", ATTR_INT)), OP_MOVES},
};

OP_FAMILY(math_random_ops, rows);

/* Running a decomposition. */
#include <limits.h>

#include "base/checked.h"
#include "einsum/decompose.h"
#include "tensor/calc.h"
#include "tensor/gemm.h"
#include "tensor/move.h"
#include "tensor/reduce.h"

/* Products in a task; a matrix product with more may be split by itself. */
#define TASK_PRODUCTS 0x1p19

enum { ENOUGH_TASKS = 8 };

/* Up to this length a sum is accurate enough in float32, where BLAS is several times faster than the
 * reduce driver's float64. */
enum { SHORT_SUM = 1024 };

/* The strides in `x`, whose axes are `own`, of the given labels: 0 for one it lacks, and the diagonal's
 * for one that it repeats. */
static Strides label_strides(const Tensor *x, const Labels *own, const Labels *labels) {
    Strides steps, strides = {{0}};
    shape_strides(&x->shape, steps.of);
    for (int axis = 0; axis < own->count; axis++) {
        int place = labels_find(labels, own->of[axis]);
        if (place >= 0)
            strides.of[place] += steps.of[axis];
    }
    return strides;
}

/* A group of adjacent axes moves by the stride of its last. An empty group is never crossed. */
static size_t group_stride(const Tensor *x, const Labels *own, const Labels *group, size_t otherwise) {
    return group->count ? (size_t)label_strides(x, own, group).of[group->count - 1] : otherwise;
}

typedef struct Products {
    Gemm first;
    Walk walk; /* over a, b and c */
    size_t element_size, per_task;
} Products;

static Gemm products_item(const Products *products, const WalkRun *run, size_t k) {
    size_t offsets[3];
    for (int side = 0; side < 3; side++)
        offsets[side] =
            ((size_t)run->offsets[side] + k * (size_t)products->walk.steps[side]) * products->element_size;
    Gemm gemm = products->first;
    gemm.a = (const char *)gemm.a + offsets[0];
    gemm.b = (const char *)gemm.b + offsets[1];
    gemm.c = (char *)gemm.c + offsets[2];
    return gemm;
}

static void products_task(void *context, size_t task, int thread) {
    (void)thread;
    const Products *products = context;
    const Walk *walk = &products->walk;
    size_t begin = task * products->per_task, end = MIN(begin + products->per_task, walk->count);
    for (WalkRun run = walk_range(walk, begin, end); walk_next(walk, &run);) {
        for (size_t k = 0; k < run.length; k++) {
            Gemm gemm = products_item(products, &run, k);
            gemm_serial(&gemm);
        }
    }
}

static Status products_run(Ctx *cx, Products *products) {
    const Gemm *first = &products->first;
    const Walk *walk = &products->walk;
    if (MAX(MAX(first->m, first->n), MAX(MAX(first->k, first->lda), MAX(first->ldb, first->ldc))) > INT_MAX)
        return FAIL(&cx->err, ERR_LIMIT, "a matrix may have at most %d rows or columns", INT_MAX);
    if (walk->count >= ENOUGH_TASKS) {
        double each = (double)first->m * (double)first->n * (double)first->k;
        products->per_task = (size_t)MAX(1, TASK_PRODUCTS / each);
        pool_run(cx->pool, (walk->count - 1) / products->per_task + 1, products_task, products);
        return OK;
    }
    for (WalkRun run = walk_range(walk, 0, walk->count); walk_next(walk, &run);) {
        for (size_t k = 0; k < run.length; k++) {
            Gemm gemm = products_item(products, &run, k);
            TRY(gemm_run(cx, &gemm));
        }
    }
    return OK;
}

static Tensor *run_matmul(Ctx *cx, const Decomposition *plan, const Stage *stage, Tensor *a, Tensor *b) {
    const Einsum *einsum = plan->einsum;
    const Labels *left = &plan->stages[stage->left].labels, *right = &plan->stages[stage->right].labels;
    Shape shape = einsum_shape(einsum, &stage->labels);
    Tensor *c = tensor_new(cx, a->dtype, &shape);
    if (!c)
        return NULL;
    Gemm g = {dtype_info(a->dtype)->lane, .a = a->data, .b = b->data, .c = c->data};
    g.m = (size_t)einsum_size(einsum, labels_set(&stage->rows));
    g.n = (size_t)einsum_size(einsum, labels_set(&stage->columns));
    g.k = (size_t)einsum_size(einsum, labels_set(&stage->inner));
    g.transpose_a = group_stride(a, left, &stage->inner, 1) != 1;
    g.transpose_b = group_stride(b, right, &stage->inner, 1) == 1;
    g.lda = group_stride(a, left, g.transpose_a ? &stage->inner : &stage->rows, g.k);
    g.ldb = group_stride(b, right, g.transpose_b ? &stage->columns : &stage->inner, g.k);
    g.ldc = group_stride(c, &stage->labels, &stage->rows, g.n);

    Labels batch = labels_within(&stage->labels, ~(labels_set(&stage->rows) | labels_set(&stage->columns)));
    Products products = {g, .element_size = dtype_size(c->dtype)};
    shape = einsum_shape(einsum, &batch);
    walk_init(&products.walk, &shape, 3,
              (Strides[]){label_strides(a, left, &batch), label_strides(b, right, &batch),
                          label_strides(c, &stage->labels, &batch)});
    return products_run(cx, &products) == OK ? c : NULL;
}

/* `x` with an axis of size 1 for each of the labels that it lacks. */
static Tensor *spread(Ctx *cx, const Einsum *einsum, Tensor *x, const Labels *own, const Labels *labels) {
    Shape shape = einsum_shape(einsum, labels);
    for (int axis = 0; axis < labels->count; axis++)
        if (labels_find(own, labels->of[axis]) < 0)
            shape.dims[axis] = 1;
    return tensor_reshape(cx, x, &shape);
}

/* Sums adjacent axes as a product with ones. */
static Tensor *sum_by_product(Ctx *cx, Tensor *x, int first, int end) {
    int64_t outer = shape_product(&x->shape, 0, first), length = shape_product(&x->shape, first, end);
    int64_t inner = shape_product(&x->shape, end, x->shape.rank);
    Tensor *ones = tensor_expand(cx, tensor_scalar(cx, x->dtype, 1), SHAPE(length));
    x = tensor_reshape(cx, x, inner == 1 ? SHAPE(outer, length) : SHAPE(outer, length, inner));
    return tensor_matmul(cx, ones, x, false, inner == 1);
}

static Tensor *run_reduce(Ctx *cx, Tensor *x, const Labels *own, const Labels *kept, const Shape *shape) {
    uint32_t axes = 0;
    int first = own->count, end = 0;
    for (int axis = 0; axis < own->count; axis++) {
        if (labels_find(kept, own->of[axis]) >= 0)
            continue;
        axes |= 1U << axis;
        first = MIN(first, axis);
        end = axis + 1;
    }
    bool adjacent = end - first == own->count - kept->count;
    if (x->dtype == DT_F32 && adjacent && shape_product(&x->shape, first, end) <= SHORT_SUM)
        return tensor_reshape(cx, sum_by_product(cx, x, first, end), shape);
    return tensor_reduce(cx, x, REDUCE_SUM, axes, false);
}

static Tensor *run_stage(Ctx *cx, const Decomposition *plan, const Stage *stage, Tensor *const *results) {
    Tensor *x = results[stage->left];
    const Labels *own = &plan->stages[stage->left].labels;
    Shape shape = einsum_shape(plan->einsum, &stage->labels);
    switch (stage->kind) {
    case STAGE_RESHAPE:
        return tensor_reshape(cx, x, &shape);
    case STAGE_REDUCE:
        return run_reduce(cx, x, own, &stage->labels, &shape);
    case STAGE_MULTIPLY:
        return calc_mul(cx, spread(cx, plan->einsum, x, own, &stage->labels),
                        spread(cx, plan->einsum, results[stage->right], &plan->stages[stage->right].labels,
                               &stage->labels));
    case STAGE_MATMUL:
        return run_matmul(cx, plan, stage, x, results[stage->right]);
    default: {
        Strides strides = label_strides(x, own, &stage->labels);
        return tensor_strided(cx, x, &shape, 0, &strides);
    }
    }
}

static void release_result(Tensor **results, int stage) {
    if (stage < 0)
        return;
    value_release(results[stage]);
    results[stage] = NULL;
}

/* Sets a retained result, and releases those that the stage read. */
static Status advance(Ctx *cx, const Decomposition *plan, int index, Tensor *const *operands,
                      Tensor **results) {
    CTX_SCOPE(cx);
    const Stage *stage = &plan->stages[index];
    TRY(ctx_check_time(cx));
    Tensor *result =
        stage->kind == STAGE_INPUT ? tensor_widen(cx, operands[index]) : run_stage(cx, plan, stage, results);
    NEED(cx, results[index] = value_retain(result));
    release_result(results, stage->left);
    release_result(results, stage->right);
    return OK;
}

Tensor *decomposition_run(Ctx *cx, const Decomposition *plan, Tensor *const *operands) {
    Tensor **results = ctx_scratch(cx, (size_t)plan->count, sizeof(Tensor *));
    if (!results)
        return NULL;
    int done = 0;
    while (done < plan->count && advance(cx, plan, done, operands, results) == OK)
        done++;
    if (done == plan->count)
        return ctx_hold(cx, results[done - 1]);
    while (done > 0)
        release_result(results, --done);
    return NULL;
}

Status einsum_compute(Ctx *cx, Str equation, Tensor *const *operands, int count, Tensor **result) {
    Equation parsed;
    TRY(equation_parse(cx, equation.bytes, equation.length, &parsed));
    Shape *shapes = ctx_scratch(cx, (size_t)count, sizeof *shapes);
    NEED(cx, shapes);
    bool abstract = false, empty = false;
    for (int k = 0; k < count; k++) {
        shapes[k] = operands[k]->shape;
        abstract |= value_is_abstract(operands[k]);
        empty |= operands[k]->count == 0;
    }
    Einsum einsum;
    TRY(equation_bind(cx, &parsed, shapes, count, &einsum));
    DType dtype = operands[0]->dtype;
    if (abstract || empty) {
        Shape shape = einsum_shape(&einsum, &einsum.output);
        NEED(cx, *result = (abstract ? tensor_abstract : tensor_zeros)(cx, dtype, &shape));
        return OK;
    }
    Decomposition plan;
    TRY(einsum_decompose(cx, &einsum, &plan));
    NEED(cx, *result = tensor_cast(cx, decomposition_run(cx, &plan, operands), dtype));
    return OK;
}

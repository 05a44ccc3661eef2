/* An einsum by its definition: one loop for each label. It shares nothing with the decomposition, so
 * that each checks the other. */
#include <string.h>

#include "base/checked.h"
#include "base/platform.h"
#include "einsum/decompose.h"
#include "tensor/move.h"

/* Products between looks at the clock. */
#define ROUND_PRODUCTS 0x1p28

typedef struct Loop {
    size_t size;
    size_t strides[MOST_OPERANDS + 1]; /* in each operand, and then in the output */
} Loop;

typedef struct Nest {
    Loop *loops; /* outermost first; that one runs over the output's elements, so tasks can share it */
    int loop_count, operand_count;
    Tensor *const *operands;
    double *sums;
    size_t first_task;
} Nest;

static const float *operand_at(const Nest *nest, int operand, const size_t *offsets) {
    return (const float *)nest->operands[operand]->data + offsets[operand];
}

/* The usual innermost loop, along which at most two operands move. Being inlined with constant
 * strides is what lets it vectorise. */
static inline __attribute__((always_inline)) void add_products(double *restrict sums, size_t step,
                                                               float factor, const float *a, size_t a_step,
                                                               const float *b, size_t b_step, size_t count) {
    if (step) {
        for (size_t k = 0; k < count; k++)
            sums[k * step] += factor * a[k * a_step] * b[k * b_step];
        return;
    }
    double totals[4] = {0};
    size_t k = 0;
    for (; k + 4 <= count; k += 4)
        for (size_t way = 0; way < 4; way++)
            totals[way] += a[(k + way) * a_step] * b[(k + way) * b_step];
    for (; k < count; k++)
        totals[0] += a[k * a_step] * b[k * b_step];
    *sums += factor * (totals[0] + totals[1] + totals[2] + totals[3]);
}

static void add_any_products(const Nest *nest, const Loop *loop, const size_t *offsets) {
    int operands = nest->operand_count;
    for (size_t k = 0; k < loop->size; k++) {
        float product = 1;
        for (int o = 0; o < operands; o++)
            product *= operand_at(nest, o, offsets)[k * loop->strides[o]];
        nest->sums[offsets[operands] + k * loop->strides[operands]] += product;
    }
}

VECTORISED static void run_innermost(const Nest *nest, const Loop *loop, const size_t *offsets) {
    static const float one = 1;
    const float *moving[2] = {&one, &one};
    size_t steps[2] = {0}, count = 0, step = loop->strides[nest->operand_count];
    float factor = 1;
    for (int o = 0; o < nest->operand_count; o++) {
        if (!loop->strides[o]) {
            factor *= *operand_at(nest, o, offsets);
        } else if (count < 2) {
            moving[count] = operand_at(nest, o, offsets);
            steps[count++] = loop->strides[o];
        } else {
            add_any_products(nest, loop, offsets);
            return;
        }
    }
    double *sums = nest->sums + offsets[nest->operand_count];
    if (step <= 1 && steps[0] == 1 && count == 1)
        add_products(sums, step != 0, factor, moving[0], 1, &one, 0, loop->size);
    else if (step <= 1 && steps[0] == 1 && steps[1] == 1)
        add_products(sums, step != 0, factor, moving[0], 1, moving[1], 1, loop->size);
    else
        add_products(sums, step, factor, moving[0], steps[0], moving[1], steps[1], loop->size);
}

static void run_loop(const Nest *nest, int depth, size_t *offsets) {
    const Loop *loop = &nest->loops[depth];
    if (depth == nest->loop_count - 1) {
        run_innermost(nest, loop, offsets);
        return;
    }
    for (size_t k = 0; k < loop->size; k++) {
        run_loop(nest, depth + 1, offsets);
        for (int o = 0; o <= nest->operand_count; o++)
            offsets[o] += loop->strides[o];
    }
    for (int o = 0; o <= nest->operand_count; o++)
        offsets[o] -= loop->size * loop->strides[o];
}

static void nest_task(void *context, size_t task, int thread) {
    (void)thread;
    const Nest *nest = context;
    size_t offsets[MOST_OPERANDS + 1] = {0};
    for (int o = 0; o <= nest->operand_count; o++)
        offsets[o] = (nest->first_task + task) * nest->loops[0].strides[o];
    run_loop(nest, 1, offsets);
}

static size_t label_stride(const Shape *shape, const Labels *labels, int label) {
    size_t stride = 0, step = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (labels->of[axis] == label && shape->dims[axis] > 1)
            stride += step;
        step *= (size_t)shape->dims[axis];
    }
    return stride;
}

/* Loops that jump far through memory go outside. */
static int compare_loops(const void *left, const void *right, void *context) {
    const Loop *a = left, *b = right;
    double difference = 0;
    for (int o = 0; o <= ((const Nest *)context)->operand_count; o++)
        difference += (double)b->strides[o] - (double)a->strides[o];
    return (difference > 0) - (difference < 0);
}

static void nest_arrange(Nest *nest, const Einsum *einsum, const Shape *output) {
    Loop *loops = nest->loops;
    int count = 1, operands = einsum->operand_count;
    loops[0] = (Loop){.size = 1};
    for (int label = 0; label < LABEL_COUNT; label++) {
        if (einsum->sizes[label] == 1)
            continue;
        Loop *loop = &loops[count++];
        loop->size = (size_t)einsum->sizes[label];
        for (int o = 0; o < operands; o++)
            loop->strides[o] = label_stride(&einsum->shapes[o], &einsum->operands[o], label);
        loop->strides[operands] = label_stride(output, &einsum->output, label);
    }
    if (count == 1)
        loops[count++] = loops[0];
    qsort_r(loops + 1, (size_t)count - 1, sizeof *loops, compare_loops, nest);
    for (int k = 1; k + 1 < count; k++) {
        if (loops[k].strides[operands]) {
            loops[0] = loops[k];
            memmove(&loops[k], &loops[k + 1], (size_t)(--count - k) * sizeof *loops);
            break;
        }
    }
    nest->loop_count = count;
}

Tensor *einsum_run_directly(Ctx *cx, const Einsum *einsum, Tensor *const *operands) {
    Shape shape = einsum_shape(einsum, &einsum->output);
    Tensor *sums = tensor_zeros(cx, DT_F64, &shape);
    Loop *loops = sums ? ctx_scratch(cx, LABEL_COUNT + 1, sizeof *loops) : NULL;
    if (!loops)
        return NULL;
    Nest nest = {loops, .operand_count = einsum->operand_count, .operands = operands, .sums = sums->data};
    nest_arrange(&nest, einsum, &shape);
    double each = einsum_size(einsum, UINT64_MAX) / (double)loops[0].size;
    size_t round = (size_t)MAX(ROUND_PRODUCTS / each, pool_threads(cx->pool));
    for (; nest.first_task < loops[0].size; nest.first_task += round) {
        if (ctx_check_time(cx) != OK)
            return NULL;
        pool_run(cx->pool, MIN(round, loops[0].size - nest.first_task), nest_task, &nest);
    }
    return tensor_cast(cx, sums, DT_F32);
}

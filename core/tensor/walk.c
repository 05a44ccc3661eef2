#include "tensor/walk.h"

#include "base/checked.h"

/* Whether `axis` continues the last merged axis for every operand. */
static bool walk_continues(const Walk *walk, const Strides *strides, int axis, int64_t dim) {
    int last = walk->shape.rank - 1;
    for (int k = 0; k < walk->operands && last >= 0; k++)
        if (walk->strides[k].of[last] != strides[k].of[axis] * dim)
            return false;
    return last >= 0;
}

void walk_init(Walk *walk, const Shape *shape, int operands, const Strides *strides) {
    *walk = (Walk){.operands = operands, .count = (size_t)shape_product(shape, 0, shape->rank)};
    Shape *merged = &walk->shape;
    for (int axis = 0; axis < shape->rank && walk->count; axis++) {
        int64_t dim = shape->dims[axis];
        if (dim == 1)
            continue;
        if (walk_continues(walk, strides, axis, dim))
            merged->dims[merged->rank - 1] *= dim;
        else
            merged->dims[merged->rank++] = dim;
        for (int k = 0; k < operands; k++)
            walk->steps[k] = walk->strides[k].of[merged->rank - 1] = strides[k].of[axis];
    }
    if (merged->rank == 0)
        *merged = *SHAPE((int64_t)walk->count);
}

WalkRun walk_range(const Walk *walk, size_t begin, size_t end) {
    WalkRun run = {.position = begin, .end = MIN(end, walk->count)};
    size_t rest = begin < run.end ? begin : 0;
    for (int axis = walk->shape.rank - 1; axis >= 0 && rest; axis--) {
        run.index[axis] = (int64_t)(rest % (size_t)walk->shape.dims[axis]);
        rest /= (size_t)walk->shape.dims[axis];
        for (int k = 0; k < walk->operands; k++)
            run.offsets[k] += run.index[axis] * walk->strides[k].of[axis];
    }
    return run;
}

static void walk_to_next_row(const Walk *walk, WalkRun *run) {
    int axis = walk->shape.rank - 1;
    do {
        for (int k = 0; k < WALK_OPERANDS; k++)
            run->offsets[k] -= run->index[axis] * walk->strides[k].of[axis];
        run->index[axis--] = 0;
    } while (run->index[axis] + 1 == walk->shape.dims[axis]);
    run->index[axis]++;
    for (int k = 0; k < WALK_OPERANDS; k++)
        run->offsets[k] += walk->strides[k].of[axis];
}

bool walk_next(const Walk *walk, WalkRun *run) {
    run->position += run->length;
    if (run->position >= run->end) {
        run->length = 0;
        return false;
    }
    if (run->length)
        walk_to_next_row(walk, run);
    int last = walk->shape.rank - 1;
    run->length = MIN((size_t)(walk->shape.dims[last] - run->index[last]), run->end - run->position);
    return true;
}

Strides strides_broadcast(const Shape *from, int rank) {
    Strides own, strides = {{0}};
    shape_strides(from, own.of);
    for (int back = 1; back <= MIN(from->rank, rank); back++)
        if (from->dims[from->rank - back] != 1)
            strides.of[rank - back] = own.of[from->rank - back];
    return strides;
}

/* The strided walker: visits an index space as 1-D runs, for several operands at once. It merges
 * the axes that every operand crosses evenly, so runs are as long as they can be.
 *
 *     Walk walk;
 *     walk_init(&walk, &shape, 2, strides);
 *     for (WalkRun run = walk_range(&walk, 0, walk.count); walk_next(&walk, &run);)
 *         ... run.length elements, from run.offsets[k], walk.steps[k] apart ...
 */
#pragma once

#include "tensor/shape.h"

enum { WALK_OPERANDS = 4 };

/* In elements. 0 repeats, and a negative one goes backwards. */
typedef struct Strides {
    int64_t of[MAX_RANK];
} Strides;

typedef struct Walk {
    Shape shape; /* merged; the last axis is the run's */
    int operands;
    size_t count;
    Strides strides[WALK_OPERANDS];
    int64_t steps[WALK_OPERANDS];
} Walk;

typedef struct WalkRun {
    size_t position, length; /* in the row-major order of the index space */
    int64_t offsets[WALK_OPERANDS];
    size_t end;
    int64_t index[MAX_RANK];
} WalkRun;

void walk_init(Walk *walk, const Shape *shape, int operands, const Strides *strides);
WalkRun walk_range(const Walk *walk, size_t begin, size_t end);
bool walk_next(const Walk *walk, WalkRun *run);

/* Strides that read a contiguous tensor of shape `from` as if broadcast to rank `rank`. */
Strides strides_broadcast(const Shape *from, int rank);

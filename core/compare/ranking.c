#include "compare/ranking.h"

#include <math.h>

#include "compare/elements.h"

/* The place of the largest of `count` elements, the first if they tie. */
static size_t best_class(const Tensor *x, size_t start, size_t count) {
    LaneBlock scratch;
    size_t best = 0;
    double highest = -INFINITY;
    for (size_t at = 0; at < count; at += LANE_BLOCK) {
        size_t length = MIN(count - at, (size_t)LANE_BLOCK);
        const LooseF64 *scores = elements_block(x, LANE_F64, start + at, 1, length, &scratch);
        for (size_t k = 0; k < length; k++)
            if (scores[k] > highest)
                highest = scores[k], best = at + k;
    }
    return best;
}

VECTORISED static size_t classes_ahead(const Tensor *x, size_t start, size_t count, size_t chosen) {
    double score = tensor_get(x, start + chosen);
    if (isnan(score))
        return SIZE_MAX;
    LaneBlock scratch;
    size_t ahead = 0;
    for (size_t at = 0; at < count; at += LANE_BLOCK) {
        size_t length = MIN(count - at, (size_t)LANE_BLOCK);
        const LooseF64 *scores = elements_block(x, LANE_F64, start + at, 1, length, &scratch);
        size_t earlier = at < chosen ? MIN(chosen - at, length) : 0;
        for (size_t k = 0; k < earlier; k++)
            ahead += scores[k] >= score;
        for (size_t k = earlier; k < length; k++)
            ahead += scores[k] > score;
    }
    return ahead;
}

void judge_ranking(const Value *expected, const Value *got, Judgement *judgement) {
    const Shape *shape = &expected->shape;
    if (expected->kind != VALUE_TENSOR || !dtype_is_float(expected->dtype) || !dtype_is_float(got->dtype) ||
        !shape_equal(shape, &got->shape) || shape->rank < 2 || shape->rank > 3 || expected->count == 0 ||
        shape->dims[shape->rank - 1] < 2)
        return;
    size_t classes = (size_t)shape->dims[shape->rank - 1], rows = expected->count / classes;
    size_t first = 0, among_five = 0;
    for (size_t start = 0; start < expected->count; start += classes) {
        size_t ahead = 0;
        if (!judgement->identical)
            ahead = classes_ahead(got, start, classes, best_class(expected, start, classes));
        first += ahead < 1;
        among_five += ahead < 5;
    }
    judgement->ranked = true;
    judgement->top1 = (double)first / (double)rows;
    judgement->top5 = (double)among_five / (double)rows;
}

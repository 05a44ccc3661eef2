/* Finding look-alikes from their sketches alone. The index is sorted by count, and each run of one
 * count is a k-d tree laid out in place: the middle of a range splits it. One key would not do, since
 * all the outputs of layer normalisations have much the same norm. */
#include <float.h>
#include <math.h>

#include "base/checked.h"
#include "compare/likeness.h"

enum { KEYS = 4 };

/* Relative to the norm: what summing in another order may change. */
#define ORDER_SLACK 1e-11

/* No key differs between two tensors by more than the norm of their difference. */
static inline double sketch_key(const Sketch *sketch, int key) {
    if (!isfinite(sketch->norm))
        return DBL_MAX;
    switch (key % KEYS) {
    case 0:
        return sketch->norm;
    case 1:
        return sketch->highest;
    case 2:
        return sketch->lowest;
    default:
        return sketch->count ? sketch->sum / sqrt((double)sketch->count) : 0;
    }
}

double sketch_distance(const Sketch *expected, const Sketch *got) {
    if (expected->count != got->count || expected->masked != got->masked ||
        (!expected->masked && expected->special != got->special))
        return INFINITY;
    double gap = 0;
    for (int key = 0; key < KEYS; key++) {
        double own = fabs(sketch_key(expected, key) - sketch_key(got, key));
        gap = MAX(own, gap);
    }
    if (gap == 0)
        return 0;
    return isfinite(expected->norm) ? fmax(gap / expected->norm - ORDER_SLACK, 0) : INFINITY;
}

typedef struct Ordering {
    const Sketch *sketches;
    int key; /* -1 for the count */
} Ordering;

static int compare_positions(const void *left, const void *right, void *context) {
    const Ordering *by = context;
    int i = *(const int *)left, j = *(const int *)right;
    const Sketch *a = &by->sketches[i], *b = &by->sketches[j];
    double x = by->key < 0 ? (double)a->count : sketch_key(a, by->key);
    double y = by->key < 0 ? (double)b->count : sketch_key(b, by->key);
    return x != y ? (x > y) - (x < y) : (i > j) - (i < j);
}

static void tree_build(const SketchIndex *index, int begin, int end, int depth) {
    if (end - begin < 2)
        return;
    qsort_r(index->order + begin, (size_t)(end - begin), sizeof(int), compare_positions,
            &(Ordering){index->sketches, depth});
    int middle = begin + (end - begin) / 2;
    tree_build(index, begin, middle, depth + 1);
    tree_build(index, middle + 1, end, depth + 1);
}

/* The first place whose sketch has at least this many elements. */
static int index_seek(const SketchIndex *index, size_t count) {
    int low = 0, high = index->count;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (index->sketches[index->order[middle]].count < count)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

Status sketch_index_build(Ctx *cx, const Sketch *sketches, int count, SketchIndex *index) {
    *index = (SketchIndex){.sketches = sketches};
    NEED(cx, index->order = CTX_NEW(cx, int, (size_t)count + 1));
    for (int k = 0; k < count; k++)
        if (sketches[k].summary[0])
            index->order[index->count++] = k;
    qsort_r(index->order, (size_t)index->count, sizeof(int), compare_positions, &(Ordering){sketches, -1});
    for (int begin = 0, end = 0; begin < index->count; begin = end) {
        end = index_seek(index, sketches[index->order[begin]].count + 1);
        tree_build(index, begin, end, 0);
    }
    return OK;
}

typedef struct Query {
    const SketchIndex *index;
    const Sketch *sketch;
    double limit; /* shrinks to the farthest one found, once there are enough */
    int *found, count, most;
} Query;

static double query_distance(const Query *query, int position) {
    return sketch_distance(&query->index->sketches[position], query->sketch);
}

static void query_offer(Query *query, int position) {
    double distance = query_distance(query, position);
    if (distance > query->limit || (query->count == query->most && distance == query->limit))
        return;
    int place = MIN(query->count, query->most - 1);
    for (; place > 0; place--) {
        int other = query->found[place - 1];
        double before = query_distance(query, other);
        if (before < distance || (before == distance && other < position))
            break;
        query->found[place] = other;
    }
    query->found[place] = position;
    query->count = MIN(query->count + 1, query->most);
    if (query->count == query->most)
        query->limit = query_distance(query, query->found[query->most - 1]);
}

/* Distances are relative to the indexed side's norm, which the limit bounds in terms of ours. */
static bool query_reaches(const Query *query, double gap) {
    double limit = query->limit + 2 * ORDER_SLACK;
    return limit >= 1 || gap <= limit * query->sketch->norm / (1 - limit);
}

static void tree_search(Query *query, int begin, int end, int depth) {
    if (begin >= end || (query->count == query->most && query->limit == 0))
        return;
    int middle = begin + (end - begin) / 2, position = query->index->order[middle];
    double gap = sketch_key(query->sketch, depth) - sketch_key(&query->index->sketches[position], depth);
    bool below = gap <= 0;
    tree_search(query, below ? begin : middle + 1, below ? middle : end, depth + 1);
    if (!query_reaches(query, fabs(gap)))
        return;
    query_offer(query, position);
    tree_search(query, below ? middle + 1 : begin, below ? end : middle, depth + 1);
}

int sketch_index_find(const SketchIndex *index, const Sketch *sketch, double limit, int *found, int most) {
    Query query = {index, sketch, limit, .most = most};
    query.found = found;
    if (most > 0)
        tree_search(&query, index_seek(index, sketch->count), index_seek(index, sketch->count + 1), 0);
    return query.count;
}

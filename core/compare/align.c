#include "compare/align.h"

#include <math.h>
#include <string.h>

enum {
    COST_GAP = 1000, /* of inserting or deleting */
    COST_KIND = 1000,
    COST_DTYPE = 10,
    COST_FLOAT_DTYPE = 2,
    COST_OP_TYPE = 10,
    COST_RANK = 100,
    COST_SYMBOL = 50,
    LEAST_BAND = 50,
};

/* A byte each. Only lists of very different lengths come near it. */
#define MOST_CELLS ((size_t)1 << 30)

static double shape_distance(const Shape *a, const Shape *b) {
    if (a->rank == RANK_UNKNOWN || b->rank == RANK_UNKNOWN)
        return a->rank == b->rank ? 0 : COST_RANK;
    double cost = 0;
    if (shape_known(a) && shape_known(b))
        cost = fabs((double)shape_product(a, 0, a->rank) - (double)shape_product(b, 0, b->rank));
    if (a->rank != b->rank)
        return cost + COST_RANK;
    for (int axis = 0; axis < a->rank; axis++) {
        int64_t x = a->dims[axis], y = b->dims[axis];
        if (x != y)
            cost += dim_known(x) && dim_known(y) ? fabs((double)x - (double)y) : COST_SYMBOL;
    }
    return cost;
}

static double side_distance(const Side *a, const Side *b) {
    double cost = shape_distance(&a->shape, &b->shape);
    if (a->kind != b->kind)
        cost += COST_KIND;
    if (a->value_kind != b->value_kind)
        cost += COST_DTYPE;
    else if (a->dtype != b->dtype)
        cost += dtype_is_float(a->dtype) && dtype_is_float(b->dtype) ? COST_FLOAT_DTYPE : COST_DTYPE;
    if (strcmp(a->op_type ? a->op_type : "", b->op_type ? b->op_type : "") != 0)
        cost += COST_OP_TYPE;
    for (size_t k = 0; k + 1 < sizeof a->summary; k++)
        cost += abs(a->summary[k] - b->summary[k]);
    return cost;
}

typedef enum Move { MOVE_PAIR, MOVE_DELETE, MOVE_INSERT } Move;

/* Cell (i, j) is the cheapest path through the first i baseline and j candidate rows. */
typedef struct Grid {
    const Side *const *baseline, *const *candidate;
    size_t candidate_count, band, width;
    uint8_t *moves; /* the last of each cell's path */
} Grid;

static size_t grid_first(const Grid *grid, size_t i) {
    return i > grid->band ? i - grid->band : 0;
}

static uint8_t *grid_move(const Grid *grid, size_t i, size_t j) {
    return &grid->moves[i * grid->width + j - grid_first(grid, i)];
}

static void grid_fill_line(const Grid *grid, size_t i, const double *above, double *costs) {
    size_t first = grid_first(grid, i), last = MIN(i + grid->band, grid->candidate_count);
    for (size_t j = first; j <= last; j++) {
        double best = i || j ? INFINITY : 0;
        Move move = MOVE_PAIR;
        if (i && j)
            best = above[j - 1] + side_distance(grid->baseline[i - 1], grid->candidate[j - 1]);
        if (i && j < i + grid->band && above[j] + COST_GAP < best) {
            best = above[j] + COST_GAP;
            move = MOVE_DELETE;
        }
        if (j > first && costs[j - 1] + COST_GAP < best) {
            best = costs[j - 1] + COST_GAP;
            move = MOVE_INSERT;
        }
        costs[j] = best;
        *grid_move(grid, i, j) = (uint8_t)move;
    }
}

static Status grid_read_path(const Grid *grid, size_t i, size_t j, RowVec *rows, Error *err) {
    size_t start = rows->count;
    while (i || j) {
        Move move = *grid_move(grid, i, j);
        Row row = {.mark = move == MOVE_DELETE ? '-' : '+'};
        if (move != MOVE_INSERT)
            row.baseline = grid->baseline[--i];
        if (move != MOVE_DELETE)
            row.candidate = grid->candidate[--j];
        if (move == MOVE_PAIR)
            row.mark = side_distance(row.baseline, row.candidate) == 0 ? '=' : '~';
        TRY(vec_push(rows, row, err));
    }
    for (size_t low = start, high = rows->count; low + 1 < high; low++, high--) {
        Row row = rows->items[low];
        rows->items[low] = rows->items[high - 1];
        rows->items[high - 1] = row;
    }
    return OK;
}

Status align_sequences(Ctx *cx, const Side *const *baseline, size_t baseline_count,
                       const Side *const *candidate, size_t candidate_count, RowVec *rows) {
    CTX_SCOPE(cx);
    size_t difference = MAX(baseline_count, candidate_count) - MIN(baseline_count, candidate_count);
    Grid grid = {baseline, candidate, candidate_count, .band = MAX(difference + 1, (size_t)LEAST_BAND)};
    grid.width = MIN(2 * grid.band, candidate_count) + 1;
    if (baseline_count + 1 > MOST_CELLS / grid.width)
        return FAIL(&cx->err, ERR_LIMIT,
                    "%zu and %zu rows are too many to align as sequences; use --align graph", baseline_count,
                    candidate_count);
    size_t line = candidate_count + 1;
    double *costs = ctx_scratch(cx, 2 * line, sizeof *costs);
    NEED(cx, costs);
    NEED(cx, grid.moves = ctx_scratch(cx, baseline_count + 1, grid.width));
    for (size_t i = 0; i <= baseline_count; i++) {
        TRY(ctx_check_time(cx));
        grid_fill_line(&grid, i, costs + (i + 1) % 2 * line, costs + i % 2 * line);
    }
    return grid_read_path(&grid, baseline_count, candidate_count, rows, &cx->err);
}

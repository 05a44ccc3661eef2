/* Shapes. In a computed tensor every dimension is a number. In declarations and during shape
 * inference one may also be a symbol or unknown: symbols pass through, and arithmetic on them
 * gives unknown. */
#pragma once

#include "base/error.h"

enum { MAX_RANK = 12, RANK_UNKNOWN = -1, MAX_SYMBOLS = 1 << 20 };

/* Two sizes up to this can be multiplied, and a few such products added, without overflow. */
enum { SAFE_SIZE = 1 << 30 };

/* Far from the -1 of Reshape and the INT64_MIN of Slice, so that these can travel in int64 tensors.
 * Symbol k is DIM_UNKNOWN - 1 - k; the run's context holds the names. */
#define DIM_UNKNOWN (-((int64_t)3 << 60) + 12345)

typedef struct Shape {
    int rank;
    int64_t dims[MAX_RANK];
} Shape;

/* `SHAPE(2, n)` is a pointer to a temporary. */
#define SHAPE(...) (&(Shape){(int)COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#define SHAPE_SCALAR (&(Shape){0})
#define SHAPE_UNKNOWN (&(Shape){.rank = RANK_UNKNOWN})

/* False for symbols and unknown; true for every other integer, negative ones too. */
static inline bool dim_known(int64_t dim) {
    return dim > DIM_UNKNOWN || dim < DIM_UNKNOWN - MAX_SYMBOLS;
}

/* Whether two dimensions can be the same size. */
static inline bool dim_compatible(int64_t a, int64_t b) {
    return a == b || !dim_known(a) || !dim_known(b);
}

/* These give unknown on overflow too, which a computed tensor then refuses as too large. */
int64_t dim_add(int64_t a, int64_t b);
int64_t dim_mul(int64_t a, int64_t b);

static inline size_t divide_up(size_t a, size_t b) {
    return (a + b - 1) / b;
}

/* The product of dims[from] up to but not including dims[to]. */
int64_t shape_product(const Shape *shape, int from, int to);

Shape shape_of_unknowns(int rank);
bool shape_known(const Shape *shape);
bool shape_equal(const Shape *a, const Shape *b);

/* Element strides of a contiguous tensor of this known shape. All 0 for an empty one. */
void shape_strides(const Shape *shape, int64_t *strides);

MUST_USE Status shape_push(Shape *shape, int64_t dim, Error *err);

/* Puts `middle` in the place of the axes from `from` up to but not including `to`. */
MUST_USE Status shape_splice(Shape *shape, int from, int to, const Shape *middle, Error *err);

/* Whether `from` can broadcast to `to` without making it larger. */
bool shape_broadcasts_to(const Shape *from, const Shape *to);

/* numpy's broadcasting. `result` may be either operand. */
MUST_USE Status shape_broadcast(const Shape *a, const Shape *b, Shape *result, Error *err);

/* Checks an axis against a rank, and counts a negative one from the end. */
MUST_USE Status shape_axis(int rank, int64_t axis, int *index, Error *err);

/* For messages: `printf("%s", shape_text(&shape).text)` gives "[2,3,?]". */
typedef struct ShapeText {
    char text[MAX_RANK * 21 + 4];
} ShapeText;
ShapeText shape_text(const Shape *shape);

#include "tensor/gemm.h"

#include <cblas.h>
#include <limits.h>
#include <string.h>

#include "base/checked.h"
#include "base/platform.h"
#include "tensor/calc.h"
#include "tensor/gemm_panels.h"
#include "tensor/move.h"
#include "tensor/walk.h"

/* Every piece of a split product packs the shared operand again, so pieces must stay wide. */
enum { NARROWEST_HALF = 128, NARROWEST_PIECE = 384, PIECE_GRAIN = 16, TASK_PRODUCTS = 1 << 19 };

/* 256 products of two bytes sum to less than 2^24, so float32 never rounds a tile's sums. */
enum { TILE_DEPTH = 256, TILE_ROWS = 256, TILE_COLUMNS = 256 };

typedef uint64_t LooseWord __attribute__((aligned(1)));

static size_t a_size(const Gemm *g) {
    return g->a_dtype == DT_UNKNOWN ? lane_size(g->lane) : 1;
}

static size_t b_size(const Gemm *g) {
    return g->b_dtype == DT_UNKNOWN ? lane_size(g->lane) : dtype_size(g->b_dtype);
}

static void clear_result(const Gemm *g) {
    size_t size = lane_size(g->lane);
    for (size_t row = 0; row < g->m; row++)
        memset((char *)g->c + row * g->ldc * size, 0, g->n * size);
}

/* Products that wrap are the same bits signed or unsigned. */
static void multiply_integers(const Gemm *g) {
    const LooseWord *a = g->a, *b = g->b;
    size_t b_row = g->transpose_b ? 1 : g->ldb, b_column = g->transpose_b ? g->ldb : 1;
    if (!g->accumulate)
        clear_result(g);
    for (size_t row = 0; row < g->m; row++) {
        uint64_t *c = (uint64_t *)g->c + row * g->ldc;
        for (size_t k = 0; k < g->k; k++) {
            uint64_t factor = g->transpose_a ? a[k * g->lda + row] : a[row * g->lda + k];
            for (size_t column = 0; column < g->n; column++)
                c[column] += factor * b[k * b_row + column * b_column];
        }
    }
}

/* GEMM would spend most of its time packing b for a single row. */
static void multiply_row(const Gemm *g) {
    int rows = (int)(g->transpose_b ? g->n : g->k), columns = (int)(g->transpose_b ? g->k : g->n);
    cblas_sgemv(CblasRowMajor, g->transpose_b ? CblasNoTrans : CblasTrans, rows, columns, 1, g->b,
                (int)g->ldb, g->a, g->transpose_a ? (int)g->lda : 1, g->accumulate, g->c, 1);
}

/* The part of a product that makes `m` by `n` results from `row` and `column` on. */
static Gemm gemm_part(Gemm g, size_t row, size_t m, size_t column, size_t n) {
    size_t size = lane_size(g.lane);
    g.m = MIN(m, g.m - row);
    g.n = MIN(n, g.n - column);
    g.a = (const char *)g.a + row * (g.transpose_a ? 1 : g.lda) * a_size(&g);
    g.b = (const char *)g.b + column * (g.transpose_b ? g.ldb : 1) * b_size(&g);
    g.b_zeros = g.b_zeros ? g.b_zeros + column : NULL;
    g.c = (char *)g.c + (row * g.ldc + column) * size;
    return g;
}

VECTORISED static void add_as_integers(const Gemm *g) {
    float sums[TILE_ROWS * TILE_COLUMNS];
    size_t n = g->n;
    Gemm plain = *g;
    plain.c = sums;
    plain.ldc = n;
    plain.exact = plain.accumulate = false;
    gemm_serial(&plain);
    for (size_t row = 0; row < g->m; row++) {
        uint32_t *c = (uint32_t *)g->c + row * g->ldc;
        for (size_t column = 0; column < n; column++)
            c[column] += (uint32_t)(int32_t)sums[row * n + column];
    }
}

static void multiply_exact(const Gemm *g) {
    if (!g->accumulate)
        clear_result(g);
    for (size_t row = 0; row < g->m; row += TILE_ROWS) {
        Gemm part = gemm_part(*g, row, TILE_ROWS, 0, g->n);
        add_as_integers(&part);
    }
}

VECTORISED static void widen_b(const Gemm *g, float *restrict tile) {
    size_t rows = g->transpose_b ? g->n : g->k, length = g->transpose_b ? g->k : g->n;
    size_t stride = g->ldb * b_size(g);
    for (size_t row = 0; row < rows; row++, tile += length) {
        lane_load(LANE_F32, tile, g->b_dtype, (const char *)g->b + row * stride, 1, length);
        for (size_t k = 0; g->b_zeros && k < length; k++)
            tile[k] -= g->b_zeros[g->transpose_b ? row : k];
    }
}

static void multiply_tile(Gemm g) {
    float tile[TILE_DEPTH * TILE_COLUMNS];
    if (g.b_dtype != DT_UNKNOWN) {
        widen_b(&g, tile);
        g.b = tile;
        g.ldb = g.transpose_b ? g.k : g.n;
        g.b_dtype = DT_UNKNOWN;
        g.b_zeros = NULL;
    }
    (g.exact ? multiply_exact : gemm_serial)(&g);
}

static void multiply_by_tiles(const Gemm *g) {
    for (size_t k = 0; k < g->k; k += TILE_DEPTH) {
        Gemm slice = *g;
        slice.k = MIN(TILE_DEPTH, g->k - k);
        slice.a = (const char *)g->a + k * (g->transpose_a ? g->lda : 1) * sizeof(float);
        slice.b = (const char *)g->b + k * (g->transpose_b ? 1 : g->ldb) * b_size(g);
        slice.accumulate = g->accumulate || k > 0;
        for (size_t column = 0; column < g->n; column += TILE_COLUMNS)
            multiply_tile(gemm_part(slice, 0, g->m, column, TILE_COLUMNS));
    }
}

/* OpenBLAS clears the result in a pass of its own, which is slower than one memset. */
static void multiply_floats(const Gemm *g, CBLAS_TRANSPOSE a, CBLAS_TRANSPOSE b) {
    bool contiguous = g->ldc == g->n;
    if (contiguous && !g->accumulate)
        memset(g->c, 0, g->m * g->n * sizeof(float));
    cblas_sgemm(CblasRowMajor, a, b, (int)g->m, (int)g->n, (int)g->k, 1, g->a, (int)g->lda, g->b, (int)g->ldb,
                contiguous || g->accumulate, g->c, (int)g->ldc);
}

void gemm_serial(const Gemm *g) {
    if (!g->m || !g->n)
        return;
    if (!g->k) {
        if (!g->accumulate)
            clear_result(g);
        return;
    }
    if (gemm_by_panels(g))
        return;
    CBLAS_TRANSPOSE a = g->transpose_a ? CblasTrans : CblasNoTrans;
    CBLAS_TRANSPOSE b = g->transpose_b ? CblasTrans : CblasNoTrans;
    if (g->exact || g->b_dtype != DT_UNKNOWN)
        multiply_by_tiles(g);
    else if (g->lane == LANE_F32 && g->m == 1)
        multiply_row(g);
    else if (g->lane == LANE_F32)
        multiply_floats(g, a, b);
    else if (g->lane == LANE_F64)
        cblas_dgemm(CblasRowMajor, a, b, (int)g->m, (int)g->n, (int)g->k, 1, g->a, (int)g->lda, g->b,
                    (int)g->ldb, g->accumulate, g->c, (int)g->ldc);
    else
        multiply_integers(g);
}

/* Products of one size over a batch. A task is a run of whole products, or a piece of one. */
typedef struct Batch {
    Gemm first;
    Shape shape;
    Strides a_strides, b_strides; /* in matrices */
    size_t count, per_task;
    size_t pieces, piece_length;
    bool by_rows;
} Batch;

static void batch_split(Batch *batch) {
    const Gemm *g = &batch->first;
    double products = (double)g->m * (double)g->n * (double)MAX(g->k, 1);
    size_t length = MAX(g->m, g->n), pieces = 1;
    while (products / (double)pieces >= 2 * TASK_PRODUCTS &&
           length / (2 * pieces) >= (pieces * batch->count == 1 ? NARROWEST_HALF : NARROWEST_PIECE))
        pieces *= 2;
    batch->by_rows = g->m > g->n;
    batch->piece_length = divide_up(divide_up(length, pieces), PIECE_GRAIN) * PIECE_GRAIN;
    batch->pieces = divide_up(length, batch->piece_length);
    batch->per_task = (size_t)MAX(1, TASK_PRODUCTS / products);
}

static Gemm batch_item(const Batch *batch, size_t item) {
    Gemm g = batch->first;
    size_t size = lane_size(g.lane), a = 0, b = 0, rest = item;
    for (int axis = batch->shape.rank - 1; axis >= 0; axis--) {
        size_t index = rest % (size_t)batch->shape.dims[axis];
        rest /= (size_t)batch->shape.dims[axis];
        a += index * (size_t)batch->a_strides.of[axis];
        b += index * (size_t)batch->b_strides.of[axis];
    }
    g.a = (const char *)g.a + a * g.m * g.k * a_size(&g);
    g.b = (const char *)g.b + b * g.k * g.n * b_size(&g);
    g.c = (char *)g.c + item * g.m * g.n * size;
    return g;
}

static Gemm batch_piece(const Batch *batch, Gemm g, size_t piece) {
    size_t length = batch->piece_length, start = piece * length;
    return batch->by_rows ? gemm_part(g, start, length, 0, g.n) : gemm_part(g, 0, g.m, start, length);
}

static void batch_task(void *context, size_t task, int thread) {
    const Batch *batch = context;
    size_t first = task / batch->pieces * batch->per_task;
    (void)thread;
    for (size_t item = first; item < MIN(first + batch->per_task, batch->count); item++) {
        Gemm piece = batch_piece(batch, batch_item(batch, item), task % batch->pieces);
        gemm_serial(&piece);
    }
}

static Status batch_run(Ctx *cx, Batch *batch) {
    const Gemm *g = &batch->first;
    if (!g->m || !g->n || !batch->count)
        return OK;
    if (MAX(MAX(g->m, g->n), g->k) > INT_MAX || MAX(MAX(g->lda, g->ldb), g->ldc) > INT_MAX)
        return FAIL(&cx->err, ERR_LIMIT, "a matrix may have at most %d rows or columns", INT_MAX);
    if (!g->k) { /* the operands are empty, so nothing may be offset into them */
        Gemm all = *g;
        all.m *= batch->count;
        gemm_serial(&all);
        return OK;
    }
    batch_split(batch);
    pool_run(cx->pool, divide_up(batch->count, batch->per_task) * batch->pieces, batch_task, batch);
    return OK;
}

Status gemm_run(Ctx *cx, const Gemm *gemm) {
    return batch_run(cx, &(Batch){.first = *gemm, .count = 1});
}

/* One side of a product, as a batch of matrices with `outer` rows (of a) or columns (of b). */
typedef struct Side {
    Shape batch;
    int64_t outer, inner;
} Side;

static Side side_of(const Shape *shape, bool inner_is_last) {
    if (shape->rank == 1)
        return (Side){.outer = 1, .inner = shape->dims[0]};
    int64_t last = shape->dims[shape->rank - 1], before = shape->dims[shape->rank - 2];
    Side side = {*shape, inner_is_last ? before : last, inner_is_last ? last : before};
    side.batch.rank -= 2;
    return side;
}

Status matmul_shape(Ctx *cx, const Shape *a, const Shape *b, bool transpose_a, bool transpose_b,
                    Shape *result) {
    *result = *SHAPE_UNKNOWN;
    if (a->rank == RANK_UNKNOWN || b->rank == RANK_UNKNOWN)
        return OK;
    if (a->rank == 0 || b->rank == 0)
        return INVALID(cx, "a matrix product cannot take a scalar");
    Side left = side_of(a, !transpose_a), right = side_of(b, transpose_b);
    if (!dim_compatible(left.inner, right.inner))
        return INVALID(cx, "cannot multiply %s by %s: the inner dimensions differ", shape_text(a).text,
                       shape_text(b).text);
    TRY(shape_broadcast(&left.batch, &right.batch, result, &cx->err));
    if (a->rank > 1)
        TRY(shape_push(result, left.outer, &cx->err));
    return b->rank > 1 ? shape_push(result, right.outer, &cx->err) : OK;
}

/* `g` comes with its lane and flags. */
static Status matmul_fill(Ctx *cx, Gemm g, const Tensor *a, const Tensor *b, Tensor *c) {
    g.transpose_a = g.transpose_a && a->shape.rank > 1;
    g.transpose_b = g.transpose_b && b->shape.rank > 1;
    Side left = side_of(&a->shape, !g.transpose_a), right = side_of(&b->shape, g.transpose_b);
    g.m = (size_t)left.outer;
    g.n = (size_t)right.outer;
    g.k = (size_t)left.inner;
    g.a = a->data;
    g.b = b->data;
    g.c = c->data;
    g.lda = g.transpose_a ? g.m : g.k;
    g.ldb = g.transpose_b ? g.k : g.n;
    g.ldc = g.n;
    if (!g.transpose_a && shape_product(&right.batch, 0, right.batch.rank) == 1) {
        g.m = c->count / g.n; /* with one b, a's batch is just more rows */
        return gemm_run(cx, &g);
    }
    Batch batch = {.first = g, .count = c->count / (g.m * g.n)};
    TRY(shape_broadcast(&left.batch, &right.batch, &batch.shape, &cx->err));
    batch.a_strides = strides_broadcast(&left.batch, batch.shape.rank);
    batch.b_strides = strides_broadcast(&right.batch, batch.shape.rank);
    return batch_run(cx, &batch);
}

static Status common_lane(Ctx *cx, DType a, DType b, Lane *lane) {
    if (!dtype_in(a, TYPES_REAL) || !dtype_in(b, TYPES_REAL))
        return UNSUPPORTED(cx, "cannot multiply matrices of %s and %s", dtype_name(a), dtype_name(b));
    Lane left = dtype_info(a)->lane, right = dtype_info(b)->lane;
    if (left == right)
        *lane = left;
    else
        *lane = dtype_is_float(a) || dtype_is_float(b) ? LANE_F64 : LANE_I64;
    return OK;
}

static Tensor *matmul(Ctx *cx, Gemm g, Tensor *a, Tensor *b) {
    Shape shape;
    if (!a || !b || matmul_shape(cx, &a->shape, &b->shape, g.transpose_a, g.transpose_b, &shape) != OK)
        return NULL;
    if (!g.exact && (a->dtype == DT_UNKNOWN || b->dtype == DT_UNKNOWN))
        return tensor_abstract(cx, DT_UNKNOWN, &shape);
    if (!g.exact && common_lane(cx, a->dtype, b->dtype, &g.lane) != OK)
        return NULL;
    DType dtype = g.exact ? DT_I32 : lane_dtype(g.lane);
    if (value_is_abstract(a) || value_is_abstract(b))
        return tensor_abstract(cx, dtype, &shape);

    Tensor *c = tensor_new(cx, dtype, &shape);
    if (!c || !c->count)
        return c;
    CTX_SCOPE(cx);
    if (g.exact && dtype_in(a->dtype, TYPES_BYTE) && gemm_takes_bytes())
        g.a_dtype = a->dtype;
    else
        a = g.a_zero ? calc_sub(cx, tensor_cast(cx, a, DT_F32), tensor_scalar(cx, DT_F32, g.a_zero))
                     : tensor_cast(cx, a, lane_dtype(g.lane));
    if (g.lane == LANE_F32 && (b->dtype != DT_F32 || g.b_zeros))
        g.b_dtype = b->dtype;
    else
        b = tensor_cast(cx, b, lane_dtype(g.lane));
    return a && b && matmul_fill(cx, g, a, b, c) == OK ? c : NULL;
}

Tensor *tensor_matmul(Ctx *cx, Tensor *a, Tensor *b, bool transpose_a, bool transpose_b) {
    return matmul(cx, (Gemm){.transpose_a = transpose_a, .transpose_b = transpose_b}, a, b);
}

Tensor *tensor_matmul_exact(Ctx *cx, Tensor *a, int a_zero, Tensor *b, Tensor *b_zeros) {
    Gemm g = {LANE_F32, .exact = true, .a_zero = a_zero};
    if (b && b_zeros) {
        int64_t columns = b->shape.rank > 1 ? b->shape.dims[b->shape.rank - 1] : 1;
        Tensor *row = tensor_expand(cx, tensor_widen(cx, tensor_cast(cx, b_zeros, DT_F32)), SHAPE(columns));
        if (!row)
            return NULL;
        g.b_zeros = row->data;
    }
    return matmul(cx, g, a, b);
}

/* OpenBLAS's own allocator. Weak, since its headers do not promise it. */
void *blas_memory_alloc(int position) __attribute__((weak));
void blas_memory_free(void *buffer) __attribute__((weak));

/* Each concurrent call takes a buffer from a table that never shrinks, so hold one for each thread. */
static void take_buffers(int count) {
    void *buffer = blas_memory_alloc(0);
    if (count > 1)
        take_buffers(count - 1);
    blas_memory_free(buffer);
}

void gemm_warm_up(Ctx *cx) {
    if (blas_memory_alloc && blas_memory_free)
        take_buffers(pool_threads(cx->pool));
    float a[4] = {0}, c[4];
    gemm_serial(&(Gemm){LANE_F32, 2, 2, 2, .a = a, .b = a, .c = c, .lda = 2, .ldb = 2, .ldc = 2});
}

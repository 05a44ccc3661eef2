/* GridSample, and AffineGrid, which makes grids for it. */
#include <math.h>

#include "ops/expect.h"
#include "ops/nn/stencil.h"
#include "tensor/gemm.h"

/* From [-1, 1] to elements. In the grid's precision, so that ties in "nearest" fall as they do in runtimes.
 */
static double grid_coordinate(const Sampler *sampler, const Tensor *grid, size_t index, int64_t size) {
    double x = tensor_get(grid, index), length = (double)size;
    if (grid->dtype == DT_F64)
        return sampler->align_corners ? (x + 1) / 2 * (length - 1) : ((x + 1) * length - 1) / 2;
    float shifted = (float)x + 1;
    return sampler->align_corners ? shifted / 2 * (float)(length - 1) : (shifted * (float)length - 1) / 2;
}

static Status run_grid_sample(Op *op) {
    static const char *const modes[] = {"linear", "nearest", "cubic", "bilinear", "nearest", "bicubic", NULL};
    static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
    Ctx *cx = op->cx;
    Tensor *x = op->in[0], *grid = op->in[1];
    Sampler sampler = {.align_corners = op_int(op, "align_corners"), x->shape.rank - 2, x->shape.dims + 2};
    TRY(op_choice(op, "mode", modes, &sampler.mode));
    TRY(op_choice(op, "padding_mode", paddings, &sampler.padding));
    sampler.mode %= 3;
    TRY(expect_rank(cx, x, "X", 3, MAX_RANK));
    TRY(expect_rank(cx, grid, "the grid", x->shape.rank, x->shape.rank));
    TRY(sampler_check(cx, &sampler));
    Shape shape = x->shape, expected = grid->shape;
    expected.dims[0] = shape.dims[0];
    expected.dims[sampler.rank + 1] = sampler.rank;
    TRY(expect_shape(cx, grid, "the grid", &expected));
    memcpy(shape.dims + 2, grid->shape.dims + 1, (size_t)sampler.rank * sizeof *shape.dims);
    TRY(op_begin_as(op, x->dtype, &shape));

    Tensor *y = tensor_new(cx, DT_F64, &shape);
    NEED(cx, y && (x = tensor_cast(cx, x, DT_F64)));
    size_t points = plane_size(y), inputs = plane_size(x), rank = (size_t)sampler.rank;
    for (size_t at = 0; at < points * (size_t)shape.dims[0]; at++) {
        double point[MAX_RANK];
        Stencil stencil;
        for (size_t axis = 0; axis < rank; axis++)
            point[axis] = grid_coordinate(&sampler, grid, at * rank + rank - 1 - axis, sampler.dims[axis]);
        stencil_make(&sampler, point, &stencil);
        const double *in = plane_at(x, at / points, 0);
        double *out = plane_at(y, at / points, 0) + at % points;
        for (size_t channel = 0; channel < (size_t)shape.dims[1]; channel++)
            out[channel * points] = stencil_apply(&stencil, in + channel * inputs);
    }
    return op_yield(op, 0, y);
}

/* [points, rank + 1]: each point of the image in [-1, 1], last axis first, and then a 1. */
static Tensor *base_grid(Ctx *cx, const Shape *image, bool align_corners) {
    size_t width = (size_t)image->rank + 1;
    Tensor *grid = tensor_new(cx, DT_F64, SHAPE(shape_product(image, 0, image->rank), image->rank + 1));
    for (size_t point = 0; grid && point < grid->count / width; point++) {
        double *row = (double *)grid->data + point * width;
        size_t rest = point;
        for (int axis = image->rank - 1; axis >= 0; rest /= (size_t)image->dims[axis--]) {
            double size = (double)image->dims[axis], place = (double)(rest % (size_t)image->dims[axis]);
            *row++ = align_corners ? 2 * place / fmax(size - 1, 1) - 1 : (2 * place + 1) / size - 1;
        }
        *row = 1;
    }
    return grid;
}

static Status run_affine_grid(Op *op) {
    Ctx *cx = op->cx;
    Tensor *theta = op->in[0];
    Ints size;
    TRY(op_ints(op, NULL, 1, &size));
    if (size.count != 4 && size.count != 5)
        return INVALID(cx, "size must have 4 or 5 values, not %zu", size.count);
    Shape image = {(int)size.count - 2}, shape = {(int)size.count, {size.items[0]}};
    for (int k = 0; k < image.rank; k++)
        image.dims[k] = shape.dims[1 + k] = size.items[2 + k];
    shape.dims[shape.rank - 1] = image.rank;
    TRY(expect_shape(cx, theta, "theta", SHAPE(shape.dims[0], image.rank, image.rank + 1)));
    TRY(op_begin_as(op, theta->dtype, &shape));
    return op_yield(
        op, 0, tensor_matmul(cx, base_grid(cx, &image, op_int(op, "align_corners")), theta, false, true));
}

#define GRID_ATTRS A_INT("align_corners", 0), A_STRING("padding_mode", "zeros")

static const OpDef rows[] = {
    {"GridSample", 16, "Tf:T", TYPES_REAL, run_grid_sample, ATTRS(GRID_ATTRS, A_STRING("mode", "bilinear"))},
    {"GridSample", 20, "Tf:T", TYPES_REAL, run_grid_sample, ATTRS(GRID_ATTRS, A_STRING("mode", "linear"))},
    {"AffineGrid", 20, "Tl:T", TYPES_FLOAT, run_affine_grid, ATTRS(A_INT("align_corners", 0)),
     .symbolic = 1U << 1},
};

OP_FAMILY(nn_grid_ops, rows);

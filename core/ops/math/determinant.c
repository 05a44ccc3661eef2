/* Det, by Gaussian elimination with partial pivoting. */
#include <math.h>

#include "ops/op.h"

/* Swaps the row with the largest entry in this column up to the diagonal. Gives the swap's sign. */
static double raise_pivot(double *matrix, size_t n, size_t column) {
    size_t pivot = column;
    for (size_t row = column + 1; row < n; row++)
        if (fabs(matrix[row * n + column]) > fabs(matrix[pivot * n + column]))
            pivot = row;
    for (size_t k = column; k < n; k++) {
        double held = matrix[column * n + k];
        matrix[column * n + k] = matrix[pivot * n + k];
        matrix[pivot * n + k] = held;
    }
    return pivot == column ? 1 : -1;
}

/* Overwrites the matrix. */
static Status determinant(Ctx *cx, double *matrix, size_t n, double *result) {
    *result = 1;
    for (size_t column = 0; column < n; column++) {
        TRY(ctx_check_time(cx));
        const double *top = matrix + column * n;
        *result *= raise_pivot(matrix, n, column);
        *result *= top[column];
        for (size_t row = column + 1; row < n && top[column] != 0; row++) {
            double factor = matrix[row * n + column] / top[column];
            for (size_t k = column + 1; k < n; k++)
                matrix[row * n + k] -= factor * top[k];
        }
    }
    return OK;
}

static Status run_det(Op *op) {
    const Tensor *x = op->in[0];
    Shape batch = x->shape;
    batch.rank -= 2;
    if (batch.rank < 0 || !dim_compatible(batch.dims[batch.rank], batch.dims[batch.rank + 1]))
        return INVALID(op->cx, "the last two axes must form square matrices");
    Tensor *y = NULL;
    TRY(op_output(op, x->dtype, &batch, &y));
    size_t n = y->count ? (size_t)x->shape.dims[batch.rank] : 0;
    double *matrix = ctx_scratch(op->cx, n * n, sizeof(double));
    NEED(op->cx, matrix);
    for (size_t k = 0; k < y->count; k++) {
        double result = 0;
        lane_load(LANE_F64, matrix, x->dtype, (const char *)x->data + k * n * n * dtype_size(x->dtype), 1,
                  n * n);
        TRY(determinant(op->cx, matrix, n, &result));
        tensor_set(y, k, result);
    }
    return OK;
}

static const OpDef rows[] = {
    {"Det", 11, "T:T", TYPES_FLOAT, run_det},
};

OP_FAMILY(math_determinant_ops, rows);

/* Arithmetic on two broadcast tensors. */
#include "ops/op.h"

typedef struct Arithmetic {
    Tensor *(*apply)(Ctx *cx, Tensor *a, Tensor *b);
} Arithmetic;

static Status run_arithmetic(Op *op) {
    const Arithmetic *arithmetic = op->def->data;
    return op_yield(op, 0, arithmetic->apply(op->cx, op->in[0], op->in[1]));
}

#define ARITHMETIC(name, function, traits)                                                                   \
    {                                                                                                        \
        name, 7, "TT:T", TYPES_NUMBER, run_arithmetic,                                                       \
            .flags = (traits), .data = &(const Arithmetic){function}, .unaligned = ALL_INPUTS                \
    }

static const OpDef rows[] = {
    ARITHMETIC("Add", calc_add, OP_COMMUTES),
    ARITHMETIC("Sub", calc_sub, 0),
    ARITHMETIC("Mul", calc_mul, OP_COMMUTES),
    ARITHMETIC("Div", calc_div, 0),
};

OP_FAMILY(arithmetic_ops, rows);

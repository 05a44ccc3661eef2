/* An einsum as a list of simple stages.
 *
 * 1. Each operand loses its axes of size 1, its repeated letters, and letters that nothing else needs.
 * 2. Operands are contracted in pairs. For up to ten, the order is the cheapest in multiplications plus
 *    elements written. Beyond ten, each step takes the pair that shrinks the data most.
 * 3. A pair is a matmul, or a multiply if nothing is summed. Strides avoid copies, so a transpose appears
 *    only where they cannot, or would leave matrices narrower than 16. */
#pragma once

#include "einsum/equation.h"

typedef enum StageKind {
    STAGE_INPUT,
    STAGE_RESHAPE,   /* drops or restores axes of size 1 */
    STAGE_DIAGONAL,  /* keeps one axis of each label */
    STAGE_REDUCE,    /* sums the labels that the result lacks */
    STAGE_TRANSPOSE, /* reorders */
    STAGE_MULTIPLY,  /* broadcasts; both operands have their labels in the result's order */
    STAGE_MATMUL,
} StageKind;

/* Each stage's result is read once, by a later stage. */
typedef struct Stage {
    StageKind kind;
    int left, right; /* earlier stages; -1 for none */
    Labels labels;   /* of the result */

    /* A matmul is [rows, inner] times [inner, columns], for each index of the result's other labels.
     * Each group is a run of axes wherever it occurs, so GEMM reads and writes it through strides. */
    Labels rows, inner, columns;
    double flops;
} Stage;

typedef struct Decomposition {
    const Einsum *einsum;
    Stage *stages; /* the inputs come first, and the last one gives the output */
    int count;
    double flops, direct_flops;
    double peak_elements; /* of the results that are alive together, inputs aside */
} Decomposition;

/* Every size must be known and positive. The result lasts until the current scope ends. */
MUST_USE Status einsum_decompose(Ctx *cx, const Einsum *einsum, Decomposition *plan);

/* Runs the stages, in the operands' lane. */
Tensor *decomposition_run(Ctx *cx, const Decomposition *plan, Tensor *const *operands);

/* The definition itself, as nested loops over every label. For aligned float32 operands. */
Tensor *einsum_run_directly(Ctx *cx, const Einsum *einsum, Tensor *const *operands);

/* Parses, plans and runs. Operands may be abstract if their ranks are known. */
MUST_USE Status einsum_compute(Ctx *cx, Str equation, Tensor *const *operands, int count, Tensor **result);

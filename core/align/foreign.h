/* Aligning a model with values that were computed elsewhere: by onnxruntime, or in a dump of tensors. There
 * is no twin, and nothing is proven the same, so every step is computed from the oracle's values and held
 * against them. */
#pragma once

#include "align/alignment.h"

typedef struct Foreign {
    /* The caller's. */
    const Plan *plans[2]; /* the oracle's, whose constants and inputs are its own; and the model */
    Value *const *inputs[2];
    StoreSupplier supplier; /* of the oracle's results, or NULL */
    void *owner;
    const int *peers; /* by slot of the oracle: the model's that is known to stand for it, or -1 */
    double (*limit)(void *owner, int base, DType dtype); /* the distance within which a result agrees */

    Store *stores[2]; /* the second has the model on its own values */
    Twins twins;
    Oracle oracle;
    Alignment al;
} Foreign;

/* Close it even if this fails. */
MUST_USE Status foreign_open(Foreign *foreign, Ctx *cx);
void foreign_close(Foreign *foreign);

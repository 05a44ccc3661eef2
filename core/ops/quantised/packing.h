/* What the row of an operator with packed weights has as its `data`. See ops/packed_weights.h. */
#pragma once

#include "ops/packed_weights.h"

typedef struct Packing {
    uint32_t inputs; /* a bit for each that holds a weight */

    /* Inputs may be misaligned. */
    Status (*open)(const Op *op, int index, PackedWeight *weight);

    bool (*rounds_activation)(const Op *op); /* NULL if it never does */
} Packing;

/* Whether onnxruntime has an int8 kernel for such weights. Without one it leaves the activations as they are.
 */
static inline bool has_byte_kernel(int64_t bits, int64_t block) {
    return block >= 16 && block <= 256 && (bits != 2 || (block >= 32 && block <= 128));
}

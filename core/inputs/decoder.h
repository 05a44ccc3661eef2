/* A decoder's inputs, known by the names that Optimum and onnxruntime-genai give them, and the values that
 * go with a prompt. */
#pragma once

#include "inputs/binding.h"

typedef enum DecoderPart {
    PART_OTHER, /* the same in every step, as an encoder's states are */
    /* These are [batch, tokens]. The mask also covers the cache. */
    PART_TOKENS,
    PART_MASK,
    PART_POSITIONS,
    PART_TOKEN_TYPES,
    PART_CACHE_POSITIONS, /* [tokens] */
    PART_BRANCH,          /* of a merged decoder: whether to use the cache */
    PART_CACHE,
    PART_ENCODER_CACHE, /* the first step fills it, and later ones give nothing of use for it */
} DecoderPart;

typedef struct DecoderInputs {
    const Port *ports;
    const DecoderPart *parts;
    int count;
} DecoderInputs;

/* Fails unless one of the inputs takes tokens. */
MUST_USE Status decoder_inputs_find(Ctx *cx, const Port *ports, int count, DecoderInputs *inputs);

/* The first input that is this part, or -1. */
int decoder_input(const DecoderInputs *inputs, DecoderPart part);

/* Whether prompt_complete can make it. */
static inline bool part_is_derived(DecoderPart part) {
    return part > PART_TOKENS;
}

/* How many tokens the cache among `values` holds. */
int64_t cache_length(const Ctx *cx, const DecoderInputs *inputs, Value *const *values);

/* Fills each NULL among `values` that follows from the tokens: an empty cache, a mask of ones, and positions
 * that count the real tokens. They belong to the current scope. */
MUST_USE Status prompt_complete(Run *run, const DecoderInputs *inputs, Value **values);

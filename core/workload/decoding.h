/* One model continuing a batch of sequences: from a step's inputs and outputs to the next step's inputs. */
#pragma once

#include "inputs/decoder.h"

typedef struct Decoder {
    Run *run;
    const Plan *plan;
    DecoderInputs inputs;
    int logits;         /* among the outputs */
    const int *present; /* by input: the output that is its value in the next step, or -1 */
    bool cached;        /* otherwise each step takes the whole sequence */
} Decoder;

MUST_USE Status decoder_open(Decoder *decoder, Run *run, const Plan *plan);

/* The inputs of a step. It holds a reference to each. A zeroed one may be closed. */
typedef struct Decoding {
    const Decoder *decoder;
    Value **inputs;
    int step; /* 0 for the prompt */
} Decoding;

void decoding_close(Decoding *decoding);
#define LOCAL_DECODING(name) CLEANUP(decoding_close) Decoding name = {0}

enum { ALL_ROWS = -1 };

/* How many rows of the prompt must be continued one at a time; 0 if they can go together. Exporters disagree
 * on what padding means once there is a cache, and all agree on a sequence that has none. */
int decoder_padded_rows(const Decoder *decoder, Value *const *prompt);

/* Starts from all rows, or from one without its padding. */
MUST_USE Status decoding_start(Decoding *decoding, const Decoder *decoder, Value *const *prompt, int row);

/* The scores of each sequence's next token, as [batch, vocabulary], in the current scope. */
MUST_USE Status decoding_scores(const Decoding *decoding, Value *const *outputs, Tensor **scores);

/* Sets `next`, which may be `decoding` itself, to the step that takes `tokens`, [batch, 1]. */
MUST_USE Status decoding_advance(const Decoding *decoding, Value *const *outputs, Tensor *tokens,
                                 Decoding *next);

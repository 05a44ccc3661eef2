/* The inputs of a run as a stream: each sample is read from the user's files, or generated, when it is
 * asked for, and is bound to the models. */
#pragma once

#include "inputs/feed.h"

enum { LABEL_SIZE = 256 };

typedef enum SampleKind {
    SAMPLE_JUDGED, /* its outputs are judged and pooled */
    SAMPLE_PROBE,  /* generated at other sizes and scales, only to bring out faults */
    SAMPLE_STEP,   /* a decoder's step on the baseline's KV cache, in a generation */
    SAMPLE_KINDS
} SampleKind;

typedef struct Sample {
    int index;
    SampleKind kind;
    char label[LABEL_SIZE]; /* for users: a file's name, or how it was generated */
    /* A value for each input of each plan. Paired inputs of one dtype are the same Value. */
    Value **baseline, **candidate;
} Sample;

/* A size that the baseline ran with, and that the candidate's declaration rules out. */
typedef struct Refusal {
    const char *key;     /* the same after a re-export with other names */
    const char *message; /* a sentence */
} Refusal;

typedef struct Refusals {
    Refusal *items; /* until the context closes; NULL before they are sought */
    int count;
} Refusals;

typedef struct Samples {
    int count;              /* of judged samples; at least one */
    int probes;             /* they are numbered from `count` on */
    const int *input_pairs; /* for each candidate input, the baseline's; negative for none; NULL without a
                               baseline */
    const Feed *feed;       /* the files that give the samples their order; NULL if all are generated */
    Refusals refusals;      /* among generated inputs, once the first sample has been read */
    struct Sampler *sampler;
} Samples;

/* `baseline` is NULL in a run of one model. Warns of pairing by position. Close the samples even if this
 * fails; zeroed ones too. */
MUST_USE Status samples_open(Samples *samples, Run *run, const Plan *baseline, const Plan *candidate);
void samples_close(Samples *samples);

/* An index always gives the same values. They belong to the current scope. Samples that are read in order
 * are recorded under the report's "inputs". Warns of conversions. */
MUST_USE Status samples_read(Samples *samples, int index, Sample *sample);

/* Marks a probe's record: the baseline failed on it, or gave NaN. */
MUST_USE Status samples_leave_out(Samples *samples, int index);

/* In place of a partner: none was found, or the user asked for none. */
enum { UNPAIRED = -1, KEPT_APART = -2 };

/* For each baseline output, the candidate's: as the user says, then by name, then by position, with a
 * warning. */
MUST_USE Status outputs_pair(Run *run, const Plan *baseline, const Plan *candidate, const int **pairs);

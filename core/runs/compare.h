/* The parts of a compare run. */
#pragma once

#include "blame/blame.h"
#include "inputs/samples.h"
#include "runs/run.h"

/* What one sample showed. */
typedef struct Attempt {
    Findings findings;
    Judgement *judgements; /* by baseline output; NULL unless both models ran to the end */
    int sample;
} Attempt;

/* A culprit in the report, and the sample that showed it. */
typedef struct Listed {
    const Culprit *culprit;
    int sample;
    int row; /* -1 if the rows are another sample's */
} Listed;

typedef struct Compare {
    Run *run;
    const Plan *baseline, *candidate;
    Samples samples;
    const int *output_pairs;
    VEC(Attempt) attempts;
    Attempt *shown; /* the one whose rows the report has */
    VEC(Listed) culprits;
    Table bodies_run;
} Compare;

/* compare_report.c: the head's fields about rows, culprits and weights. */
MUST_USE Status compare_report(Compare *compare);

/* compare_verdict.c: the outputs, the verdict and the summary. */
MUST_USE Status compare_conclude(Compare *compare);

/* compare_sequence.c: replaces the rows by a sequence alignment of the two traces. */
MUST_USE Status compare_align_sequences(Compare *compare);

/* reproduce.c: writes the reproducers that the options ask for. */
MUST_USE Status compare_write_reproducers(Compare *compare);

/* The parts of a fix run. */
#pragma once

#include "runs/compare.h"

typedef struct Fix {
    Run *run;
    Options options; /* the run's, as the final comparison takes them */
    const Plan *baseline;
    const Plan *original; /* the candidate */
    const Plan *mended;   /* the best so far */
    json_t *edits, *curve;
    NameList excluded; /* the baseline's nodes that a converter should leave in float32 */
    const char *converter_argument;
    double low_share[2];   /* before and after */
    const char *shortfall; /* a sentence on why the goal is out of reach, or NULL */
    bool held_out;         /* the final comparison is on samples that the search did not use */
} Fix;

/* A run of its own within the fix, whose report is thrown away. Close it with report_close. */
MUST_USE Status fix_subrun(const Fix *fix, const Options *options, Run *run);

/* fix_precision.c: finds the cheapest cures that meet the requirements, if precision is what they lack. */
MUST_USE Status fix_precision(Fix *fix, bool needed);

/* fix_output.c */

/* Refuses an output that is one of the inputs, or cannot be written. */
MUST_USE Status output_check(Run *run);

/* The files, under their own names in a hidden folder beside the output, until they are verified. */
typedef struct Staged {
    const char *folder, *model, *data; /* `data` is NULL if there is no second file */
    double bytes;
} Staged;

MUST_USE Status output_stage(Fix *fix, Staged *staged);
MUST_USE Status output_publish(Run *run, Staged *staged);
void output_discard(Staged *staged);

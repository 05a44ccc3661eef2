/* The parts of a compare run. */
#pragma once

#include "analysis/analysis.h"
#include "runs/run.h"
#include "workload/workload.h"

/* What the search of one sample showed. */
typedef struct Attempt {
    Findings findings;
    Judgement *judgements; /* by baseline output; NULL unless both models ran to the end */
    Pick pick;
} Attempt;

/* A culprit in the report, and the sample that showed it. */
typedef struct Listed {
    const Culprit *culprit;
    const Pick *pick;
    int row; /* -1 if the rows are another sample's */
    bool accepted;
} Listed;

typedef enum Diagnosis {
    DIAGNOSIS_EQUIVALENT,
    DIAGNOSIS_ROUNDING,
    DIAGNOSIS_FAULT,
    DIAGNOSIS_UNDECIDED
} Diagnosis;

typedef struct Compare {
    Run *run;
    const Plan *baseline, *candidate;
    const char *candidate_path;
    bool faults_only; /* no ranking of sites, and no rows */
    Workload workload;
    Comparison comparison;
    Execution kept;              /* of the only sample, so that its search need not run the models again */
    TwinGap gap;                 /* over the judged samples */
    bool gap_known, has_numbers; /* some output of some sample held a number */
    VEC(Attempt) attempts;       /* the first is of the worst sample, and ranks the sites */
    Attempt *shown;              /* the one whose rows the report has */
    VEC(Listed) culprits;
    const char *doubt; /* a sentence on why there may be a fault that was not found; NULL if there is none */
    uint64_t usual_work; /* the most elements that the baseline has computed on a judged sample */
    Table bodies_run;
    Diagnosis diagnosis;
    bool passed;
} Compare;

void compare_close(Compare *compare);

/* The whole comparison of two plans that are loaded, down to the report's conclusion. */
MUST_USE Status compare_plans(Compare *compare);

/* The analysis as the run's options ask for it. */
MUST_USE Status comparison_for(Run *run, const Plan *baseline, const Plan *candidate, Comparison *comparison);

/* compare_culprits.c: lists the culprits of all attempts, and of the interface, and chooses the rows. */
MUST_USE Status compare_gather(Compare *compare);

/* compare_report.c: the head's fields about rows, culprits, sites and weights. */
MUST_USE Status compare_report(Compare *compare);

/* compare_report.c: what most of the loss of precision is, as the report names it; NULL if there is none. */
const char *compare_loss(const Compare *compare);

/* compare_report.c: sixteen hexadecimal digits. */
typedef struct Fingerprint {
    char text[17];
} Fingerprint;
Fingerprint fingerprint_of(const Culprit *culprit);

/* compare_verdict.c: the outputs, the diagnosis, the verdict and the summary. */
MUST_USE Status compare_conclude(Compare *compare);

/* compare_runtime.c: runs the pair in onnxruntime too, and adds a sentence on whether its outputs pass as
 * ours do. */
MUST_USE Status compare_in_runtime(Compare *compare, bool ours_pass, Text *summary, bool *passes);

/* compare_sequence.c: replaces the rows by a sequence alignment of the two traces. */
MUST_USE Status compare_align_sequences(Compare *compare);

/* reproduce.c: writes the reproducers that the options ask for. */
MUST_USE Status compare_write_reproducers(Compare *compare);

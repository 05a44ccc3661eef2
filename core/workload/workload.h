/* The one loop over a run's samples. It reads each, has the kind of run compute both sides' outputs,
 * judges and pools them, and drops the sample. Only sums and a few indices remain.
 *
 *     LOCAL_WORKLOAD(workload);
 *     TRY(workload_open(&workload, run, baseline, candidate));
 *     TRY(workload_run(&workload, compute, owner));
 *     ... workload_read each of workload.picks, and search it ...
 *     TRY(workload_report(&workload));
 *     TRY(workload_gate(&workload, facts, &summary, &passed));
 */
#pragma once

#include "workload/pooled.h"
#include "workload/shortlist.h"

/* Both sides' outputs on one sample. The loop gives the arrays, full of NULL. */
typedef struct Trial {
    Value **expected;  /* by output of the baseline, or of the only model; NULL where none is expected */
    Value **got;       /* by output of the candidate */
    bool has_expected; /* set it once `expected` is filled, so that a later failure counts as the candidate's
                        */
    double suspicion;  /* above 0 asks for a search of this sample; of many such, the highest few get one */
} Trial;

/* Fills the trial with values of the current scope, which ends with the sample. */
typedef Status Compute(void *owner, const Sample *sample, Trial *trial);

enum { NO_MASK = -1 };
enum { DETECTOR_BOXES, DETECTOR_SCORES, DETECTOR_CLASSES, DETECTOR_PARTS };

/* What the samples showed of one output. Probes do not count. Steps of a generation are judged, but not
 * pooled. */
typedef struct Judged {
    const char *name;
    int partner;     /* among the candidate's outputs, or UNPAIRED or KEPT_APART */
    bool compared;   /* otherwise all that follows is empty */
    Judgement worst; /* but `identical` and the least tolerances are over all samples */
    Scored worst_sample;
    bool misshapen;      /* of another type or shape on some sample, which no requirement excuses */
    bool new_non_finite; /* the candidate has a NaN or infinity where the baseline does not */
    Pooled pooled;
    Spread spreads[METRIC_COUNT];
    Shortlist furthest; /* by relative L2 error */

    /* The task's view of it. */
    bool cache;            /* it is a decoder's KV cache */
    int mask;              /* among the inputs, or NO_MASK */
    bool mask_chosen;      /* by the user */
    const char *masked_by; /* the mask's name, once it has left something out */
    bool labelled;         /* the labels fit it, so far */
    size_t labels_used;
} Judged;

/* A sample that deserves the full search. */
typedef struct Pick {
    int sample;
    SampleKind kind;
    const char *label;   /* as long as the run */
    bool suspected;      /* its trial asked for the search; otherwise it is among the worst */
    const char *failure; /* why the candidate could not run this probe; else NULL */
} Pick;

typedef struct Workload {
    Run *run;
    const Plan *baseline, *candidate; /* `baseline` is NULL in a run of one model */
    const int *output_pairs;          /* for each baseline output, the candidate's; NULL with one model */
    Samples samples;
    Judged *outputs;
    int output_count;
    const Requirement *requirements;
    size_t requirement_count;

    /* After workload_run: the worst sample first, and none twice. If the loop failed while computing a
     * sample, only that one; if it failed elsewhere, none. */
    VEC(Pick) picks;

    /* After workload_run: generated steps lie outside the tolerance, and cannot be searched. */
    bool unsearchable;

    /* The loop's own. */
    int current; /* sample */
    Feed expected;
    struct Generation *generation; /* NULL without `--generate` */
    VEC(double) labels;
    const Judged *detector[DETECTOR_PARTS]; /* NULL for one that was not named */
    Shortlist failing, passing, suspects[SAMPLE_KINDS];
    VEC(Pick) failed_probes;
} Workload;

/* The model whose outputs are judged against: the baseline, or the only one. */
static inline const Plan *workload_plan(const Workload *workload) {
    return workload->baseline ? workload->baseline : workload->candidate;
}

/* Opens the samples, pairs the outputs and checks the requirements against them, before anything runs.
 * Close the workload even if this fails; a zeroed one too. */
MUST_USE Status workload_open(Workload *workload, Run *run, const Plan *baseline, const Plan *candidate);
void workload_close(Workload *workload);
#define LOCAL_WORKLOAD(name) CLEANUP(workload_close) Workload name = {0}

/* Stops at the first sample that cannot be computed, unless that is a probe. */
MUST_USE Status workload_run(Workload *workload, Compute *compute, void *owner);

/* Any sample by its index, with the same values each time. They belong to the current scope. */
MUST_USE Status workload_read(Workload *workload, int index, Sample *sample);

/* Computes and judges one sample, and notes whether it stands out. The trial is of the current scope. */
MUST_USE Status workload_try(Workload *workload, const Sample *sample, Compute *compute, void *owner,
                             Trial *trial);

/* In a check, the outputs that the user's files expect of a sample; NULL where they give none. */
MUST_USE Status workload_expected(Workload *workload, int index, Value **expected);

/* outputs.c: judges and pools one sample's outputs. `error` is the largest relative L2 error. */
MUST_USE Status outputs_judge(Workload *workload, const Sample *sample, const Trial *trial, bool *fails,
                              double *error);

/* outputs.c: holds a part of an output to its tolerance, and sets `fails` if it lies outside. */
MUST_USE Status output_judge_part(Workload *workload, Judged *output, const Sample *sample, Value *expected,
                                  Value *got, bool *fails);

/* outputs.c: whether the output has this metric, once all samples have run. */
bool output_has_metric(const Workload *workload, const Judged *output, Metric metric);

/* outputs.c: fills the report's "outputs". */
MUST_USE Status workload_report(Workload *workload);

/* masks.c: chooses each output's mask; and gives it on one sample, or NULL if it hides nothing there. */
MUST_USE Status masks_open(Workload *workload);
MUST_USE Status mask_find(Workload *workload, Judged *output, const Sample *sample, const Value *expected,
                          const Tensor **mask);

/* labels.c: reads the labels; gives an output its next ones, or NULL; and fails once they fit no output. */
MUST_USE Status labels_open(Workload *workload);
MUST_USE Status labels_next(Workload *workload, Judged *output, const Value *expected, const Tensor **labels);
MUST_USE Status labels_check(Workload *workload, bool at_end);

/* detector.c: finds the outputs that hold detections, and matches one sample's. */
MUST_USE Status detector_open(Workload *workload);
MUST_USE Status detector_pool(Workload *workload, const Trial *trial, Pooled *pooled);

/* detector.c: whether the shapes differ only in the number of boxes, which a requirement then judges. */
bool detector_explains(const Workload *workload, const Judged *output, const Trial *trial);

/* generation.c: continues every sample, and fills the report's "generation". Its steps are samples, numbered
 * after the probes. */
MUST_USE Status generation_open(Workload *workload);
MUST_USE Status generation_run(Workload *workload, Compute *compute, void *owner);
MUST_USE Status generation_read(Workload *workload, int index, Sample *sample);
int generation_same_tokens(const Workload *workload);
void generation_summarise(const Workload *workload, Text *summary);

/* support.c: warns if the set is too small to support the bound. */
MUST_USE Status support_warn(Workload *workload, const Requirement *requirement, const Judged *output);

/* What the analysis found, for the requirement no-fault. */
typedef struct Facts {
    bool undecided;
    int logic_culprits; /* that are not accepted */
} Facts;

/* gate.c: whether a requirement of a metric holds for this output. */
bool requirement_covers(const Requirement *requirement, const Judged *output);

/* gate.c: parses the requirements, and refuses one that fits no output. */
MUST_USE Status gate_open(Workload *workload);

/* gate.c: whether the outputs pass, by the requirements or else by the tolerance. `--fail-on` is the
 * caller's. With requirements it fills the report's "requirements", and adds a sentence to `summary`. */
MUST_USE Status workload_gate(Workload *workload, Facts facts, Text *summary, bool *passed);

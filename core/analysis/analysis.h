/* The analysis of one sample: the faults of logic between the twins, the harm of each rounding site, and the
 * rows. docs/diagnosis.md has the method. */
#pragma once

#include "analysis/execution.h"
#include "compare/row.h"
#include "explain/culprit.h"
#include "harm/harm.h"

typedef struct Coverage {
    int results, matched;
    bool counted; /* the run got as far as that */
} Coverage;

typedef struct WeightChange {
    const char *baseline, *candidate, *message;
    bool untested; /* the result that it goes into agrees, so the inputs did not reach the difference */
} WeightChange;

typedef VEC(const char *) NameList;

enum { HISTOGRAM_BINS = 48 };

/* A site's exact values, beside the range that it can hold. */
typedef struct Histogram {
    double low, high, range[2];
    size_t counts[HISTOGRAM_BINS];
} Histogram;

/* Apart from the arrays, everything lives as long as the run. */
typedef struct Findings {
    const Twins *twins;
    Culprits culprits;     /* logic in graph order, then precision by harm */
    Losses losses;         /* by harm */
    Histogram *histograms; /* of the first losses */
    size_t histogram_count;
    const char **counterparts; /* by loss: the other model's name for the value, or NULL */
    const char *doubt;         /* a sentence on why the search is not conclusive; NULL if it is */
    bool searched;             /* the search for faults of logic came to its end */
    bool padding_differs, draws_differ;

    RowVec rows;
    int folded_rows; /* of later iterations of loops, left out */
    Coverage coverage[2];
    int weights_agreeing, weights_rounded;
    VEC(WeightChange) weights_changed;
    NameList keep_float32[2]; /* the same nodes, as each model names them */
} Findings;

void findings_close(Findings *findings);

/* Both models must have been run, though the candidate may have stopped. If this fails, the findings hold
 * what was found so far. */
MUST_USE Status analyse(Execution *execution, Findings *findings);

/* May come between the baseline's run and the candidate's. Where the twins are proven the same, it is known
 * which results are pairs. This then runs the candidate and measures them as they come, so that they need not
 * be kept. */
MUST_USE Status analyse_as_it_runs(Execution *execution);

/* The rows of a baseline that stopped. */
MUST_USE Status analyse_stopped_baseline(Execution *execution, Findings *findings);

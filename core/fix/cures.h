/* The ways to take the harm out of a rounding site, each with what it is expected to gain and to cost. They
 * live until the context closes. */
#pragma once

#include "fix/draft.h"
#include "harm/harm.h"

typedef enum Remedy {
    REMEDY_RANGE,    /* a quantiser gets a range that fits its values */
    REMEDY_CHANNELS, /* a weight gets a scale for each channel */
    REMEDY_BALANCE,  /* a weight is rounded so that its errors cancel */
    REMEDY_BITS,     /* a packed weight gets eight bits */
    REMEDY_FLOAT32,  /* the site is switched off */
} Remedy;

typedef struct Cure {
    Remedy remedy;
    const Site *site;
    double gain;      /* the square of the harm that it takes away; infinite where the site overflows */
    double cost;      /* shares of the model's size, its low-precision arithmetic and its sites, weighted */
    double low, high; /* of REMEDY_RANGE */
    bool precaution;  /* the site comes so near to overflowing that other inputs may */
} Cure;

typedef VEC(Cure) Cures;

/* What a run showed of a site. */
typedef struct Observed {
    VEC(float) values;   /* some of those that a quantiser meets */
    double low, high;    /* the ends of all */
    double balance_gain; /* the share of its product's squared error that REMEDY_BALANCE takes away */
} Observed;

/* The candidate, and what a run of it showed. */
typedef struct Patient {
    Ctx *cx;
    const Twin *twin;
    const Topology *topology;
    DType *dtypes;         /* by slot of the model */
    double *multiply_adds; /* by step of the twin */
    Observed *observed;    /* by site */
} Patient;

/* survey.c. Fills the types and the multiply-adds, and adds to what is observed. */
struct Execution;
MUST_USE Status patient_survey(Patient *patient, const struct Execution *execution);
void patient_close(Patient *patient);

/* The share of the multiply-adds that are in low precision, with these sites off; `off` is by site, or NULL.
 */
double patient_low_share(const Patient *patient, const bool *off);

/* cures.c. The best value first. */
MUST_USE Status cures_list(const Patient *patient, const Losses *losses, Cures *cures);

/* In a sentence. */
void cure_describe(const Patient *patient, const Cure *cure, Text *text);

/* ranges.c. REMEDY_RANGE, as requantise_plan and requantise_apply have it. */
MUST_USE Status range_plan(const Patient *patient, Cure *cure, bool *possible, double *left);
void range_apply(const Patient *patient, const Cure *cure, Draft *draft);

/* requantise.c */

/* Measures Observed.balance_gain on the twin's values. It is left alone where that remedy does not apply. */
MUST_USE Status balance_measure(const Patient *patient, Store *exact, const Site *site, double *gain);

/* The step of the twin that multiplies by a stored weight, and the weight's axis of output channels; or NULL.
 */
const Step *weight_product(const Patient *patient, const Site *site, int *axis);

/* Whether the model's nodes can take the remedy in place. `left` gets the share of the site's squared error
 * that would stay. */
MUST_USE Status requantise_plan(const Patient *patient, Cure *cure, bool *possible, double *left);

/* `remedies` has a bit for each that the site gets. For REMEDY_CHANNELS, `names` gets those of the new codes,
 * scale and zero point. */
MUST_USE Status requantise_apply(const Patient *patient, const Cure *cure, unsigned remedies, Draft *draft,
                                 const char *names[3]);

/* raise.c. The candidate with the cures for which `chosen` is set. `off` gets the sites that end up off. */
MUST_USE Status cures_apply(const Patient *patient, const Cures *cures, const bool *chosen, bool *off,
                            const Model **model);

#include "fix/cures.h"

#include <math.h>

/* What a cure costs: 1% more bytes counts as much as 4% of the multiply-adds, or 2% of the sites, leaving low
 * precision. A remedy in place costs a tenth of a site, so that none is taken for nothing. */
#define ARITHMETIC_WEIGHT 0.25
#define SITE_WEIGHT_SHARE 0.5
#define IN_PLACE_SHARE 0.1

/* Of a narrow float's largest value. */
#define NEAR_OVERFLOW 0.8

typedef struct Pricer {
    const Patient *patient;
    double bytes, multiply_adds;
} Pricer;

static double arithmetic_share(const Pricer *pricer, const Site *site) {
    const Patient *patient = pricer->patient;
    const Plan *plan = patient->twin->plan;
    int root = patient->topology->root[site->slot], maker = plan->slots[root].producer;
    double count = maker >= 0 && site->grid != GRID_DYNAMIC && site->grid != GRID_PACKED
                       ? patient->multiply_adds[maker]
                       : 0;
    EACH_USER (user, patient->topology, site->slot)
        count += patient->multiply_adds[*user];
    return count / pricer->multiply_adds;
}

static double price(const Pricer *pricer, const Cure *cure) {
    const Site *site = cure->site;
    const Twin *twin = pricer->patient->twin;
    double count = site->stored ? (double)twin->plan->slots[site->slot].constant->count : 0;
    double bits = cure->remedy == REMEDY_FLOAT32 ? 32
                  : cure->remedy == REMEDY_BITS  ? 8
                                                 : dtype_info(site->dtype)->bits;
    double cost = count * (bits - dtype_info(site->dtype)->bits) / 8 / pricer->bytes,
           one = SITE_WEIGHT_SHARE / twin->site_count;
    return cure->remedy == REMEDY_FLOAT32 ? cost + one + ARITHMETIC_WEIGHT * arithmetic_share(pricer, site)
                                          : cost + IN_PLACE_SHARE * one;
}

/* Only the main graph is edited, and the types of its inputs stay. */
static bool is_curable(const Twin *twin, const Site *site) {
    return !*twin->model->slots[site->name].path && twin->plan->slots[site->slot].kind != SLOT_INPUT &&
           site->grid != GRID_WHOLE && !(site->step && *site->step->path);
}

/* Lists a remedy that keeps the site in low precision, if it is worth it. `squares` is the harm still to
 * cure. */
static Status list_in_place(const Pricer *pricer, Cure cure, double *squares, Cures *cures) {
    const double least_gain = 0.3;
    double left = 1;
    bool possible;
    TRY(requantise_plan(pricer->patient, &cure, &possible, &left));
    if (!possible || !(left < 1 - least_gain))
        return OK;
    cure.gain = *squares * (1 - left);
    cure.cost = price(pricer, &cure);
    *squares = left > 0 ? *squares * left : 0;
    return vec_push(cures, cure, &pricer->patient->cx->err);
}

static Status list_for(const Pricer *pricer, const Loss *loss, Cures *cures) {
    const Site *site = loss->site;
    const Observed *observed = &pricer->patient->observed[site - pricer->patient->twin->sites];
    /* Harm is measured on one sample, and it may be another that overflows. */
    double fill = site->grid == GRID_FLOAT
                      ? fmax(-observed->low, observed->high) / dtype_info(site->dtype)->highest
                      : 0;
    double squares = fill > NEAR_OVERFLOW || isnan(loss->harm) ? INFINITY : loss->harm * loss->harm;
    Remedy remedy = site->grid == GRID_PACKED ? REMEDY_BITS : site->stored ? REMEDY_CHANNELS : REMEDY_RANGE;
    TRY(list_in_place(pricer, (Cure){remedy, site}, &squares, cures));
    TRY(list_in_place(pricer, (Cure){REMEDY_BALANCE, site}, &squares, cures));
    Cure cure = {REMEDY_FLOAT32, site, squares, .precaution = fill > NEAR_OVERFLOW && fill <= 1};
    cure.cost = price(pricer, &cure);
    return vec_push(cures, cure, &pricer->patient->cx->err);
}

static int cure_order(const void *first, const void *second) {
    const Cure *a = first, *b = second;
    bool by_cost = isinf(a->gain) && isinf(b->gain);
    double x = (by_cost ? 1 : a->gain) / a->cost, y = (by_cost ? 1 : b->gain) / b->cost;
    return x != y               ? (x < y) - (x > y)
           : a->site != b->site ? a->site->slot - b->site->slot
                                : (int)a->remedy - (int)b->remedy;
}

Status cures_list(const Patient *patient, const Losses *losses, Cures *cures) {
    Pricer pricer = {patient, 1 + model_weight_bytes(patient->twin->model->model), 1};
    for (int index = 0; index < patient->twin->plan->step_count; index++)
        pricer.multiply_adds += patient->multiply_adds[index];
    VEC_EACH (loss, losses) {
        CTX_SCOPE(patient->cx);
        if (is_curable(patient->twin, loss->site))
            TRY(list_for(&pricer, loss, cures));
    }
    if (cures->count)
        qsort(cures->items, cures->count, sizeof(Cure), cure_order);
    return OK;
}

void cure_describe(const Patient *patient, const Cure *cure, Text *text) {
    const Site *site = cure->site;
    const char *noun = site->kind == SITE_WEIGHT     ? "The weight "
                       : site->kind == SITE_CONSTANT ? "The constant "
                                                     : "";
    text_printf(text, "%s'%s' ", noun, patient->twin->plan->slots[patient->topology->root[site->slot]].name);
    if (cure->remedy == REMEDY_RANGE)
        text_printf(text, "is quantised over %.4g..%.4g, which fits its values better.", cure->low,
                    cure->high);
    else if (cure->remedy == REMEDY_CHANNELS)
        text_add(text, "has a scale for each channel.");
    else if (cure->remedy == REMEDY_BALANCE)
        text_add(text, "is rounded up and down so that its errors cancel in each channel.");
    else if (cure->remedy == REMEDY_BITS)
        text_add(text, "has 8 bits.");
    else
        text_add(text, "stays in float32.");
}

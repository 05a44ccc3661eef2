/* The remedy for an activation that stays in low precision: its quantiser gets another range. */
#include <math.h>

#include "fix/cures.h"
#include "harm/gains.h"

static bool is_symmetric(const Patient *patient, const Site *site) {
    const Tensor *zero =
        site->encoding.zero >= 0 ? patient->twin->model->slots[site->encoding.zero].constant : NULL;
    return dtype_in(site->dtype, TYPES_SIGNED) && (!zero || tensor_get(zero, 0) == 0);
}

/* The scale and zero point that cover a range. */
static void range_parameters(const Patient *patient, const Site *site, double low, double high, double *scale,
                             double *zero) {
    const DTypeInfo *info = dtype_info(site->dtype);
    bool symmetric = is_symmetric(patient, site);
    *scale =
        (float)(symmetric ? fmax(-low, high) / info->highest : (high - low) / (info->highest - info->lowest));
    *zero = symmetric ? 0 : nearbyint(info->lowest - low / *scale);
}

static double range_error(const Observed *observed, double low, double high, double steps) {
    double squares = 0, step = (high - low) / steps;
    VEC_EACH (value, &observed->values) {
        double gap = *value - fmin(fmax(nearbyint(*value / step) * step, low), high);
        squares += gap * gap;
    }
    return squares;
}

/* Only a QuantizeLinear whose codes go straight into DequantizeLinear nodes can change its range alone. */
Status range_plan(const Patient *patient, Cure *cure, bool *possible, double *left) {
    static const double shares[] = {1.1, 0.8, 0.6, 0.45};
    const Site *site = cure->site;
    const Plan *model = patient->twin->model;
    const Observed *observed = &patient->observed[site - patient->twin->sites];
    double low, high, steps = dtype_info(site->dtype)->highest - dtype_info(site->dtype)->lowest;
    TRY(site_range(patient->cx, patient->twin, site, &low, &high));
    *possible = step_is(site->step, "QuantizeLinear") && isfinite(low) && site->encoding.zero >= 0 &&
                dtype_in(site->dtype, TYPES_INTEGER) && observed->high > observed->low &&
                !model->slots[site->name].is_output && model->slots[site->encoding.scale].constant;
    EACH_READER (reader, model, site->name)
        *possible &= step_is(&model->steps[*reader], "DequantizeLinear") && !*model->steps[*reader].path;
    double now = *possible ? range_error(observed, low, high, steps) : 0;
    for (size_t k = 0; *possible && k < COUNT_OF(shares); k++) {
        double from = observed->low * shares[k], to = observed->high * shares[k], largest = fmax(-from, to);
        bool symmetric = is_symmetric(patient, site);
        /* The sample may hold none of the largest values, so each of the two ends stands in for its tail. */
        double tail = pow(fmax(0, largest / shares[k] - largest), 2) / 16;
        double error =
            range_error(observed, symmetric ? -largest : from, symmetric ? largest : to, steps) + tail;
        if (error < *left * now)
            *left = error / now, cure->low = from, cure->high = to;
    }
    return OK;
}

void range_apply(const Patient *patient, const Cure *cure, Draft *draft) {
    const Site *site = cure->site;
    const Plan *model = patient->twin->model;
    const Slot *own = &model->slots[site->encoding.scale];
    double scale, zero;
    range_parameters(patient, site, cure->low, cure->high, &scale, &zero);
    const char *names[] = {
        draft_constant(draft, own->name, tensor_scalar(draft->cx, own->constant->dtype, scale)),
        draft_constant(draft, model->slots[site->encoding.zero].name,
                       tensor_scalar(draft->cx, site->dtype, zero))};
    for (int k = 0; k < 2; k++) {
        draft_set_input(draft, site->step, 1 + k, names[k]);
        EACH_READER (reader, model, site->name)
            draft_set_input(draft, &model->steps[*reader], 1 + k, names[k]);
    }
}

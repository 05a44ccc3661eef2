/* Tells a loss of precision from a fault of logic. */
#include "blame/inquiry.h"

/* The fewest bits that the stretches quantise to, or 0. */
static int quantised_bits(const Inquiry *inquiry) {
    const Search *search = inquiry->search;
    int bits = search->baseline.known[inquiry->swap->base].coarse ? 8 : 0;
    VEC_EACH (index, &inquiry->stretches->candidate.steps) {
        const Step *step = &search->plan->steps[*index];
        if (!(step_flags(step) & OP_QUANTISED))
            continue;
        const Attr *packed = op_effective_attr(step->def, step->node, "bits");
        int here = packed && packed->kind == ATTR_INT ? (int)MAX(1, MIN(packed->i, 8)) : 8;
        EACH_INPUT (input, step) {
            const DTypeInfo *info = dtype_info(search->links[input].dtype);
            if (info->bits && info->bits < 16 && search->links[input].dtype != DT_BOOL)
                here = MIN(here, info->mantissa ? info->mantissa + 2 : info->bits);
        }
        bits = bits ? MIN(bits, here) : here;
    }
    return bits;
}

static bool has_half_floats(const Inquiry *inquiry) {
    const Search *search = inquiry->search;
    VEC_EACH (index, &inquiry->stretches->candidate.steps)
        EACH_OUTPUT (slot, &search->plan->steps[*index])
            if (dtype_in(search->links[slot].dtype, TYPE(DT_F16) | TYPE(DT_BF16)))
                return true;
    return false;
}

/* Two experiments. Does the candidate's stretch agree once it runs in float32? Would the baseline's
 * be off as far if its operands were rounded that coarsely? */
Status precision_explains(Inquiry *inquiry, bool *explains) {
    Search *search = inquiry->search;
    double error = inquiry->culprit.local_error, distance;
    int bits = quantised_bits(inquiry);
    *explains = false;
    if (has_half_floats(inquiry)) {
        TRY(stretches_replay(search, inquiry->stretches, inquiry->swap, &(Replay){.widen = true}, &distance));
        *explains = distance <= MIN(stretches_tolerance(search, inquiry->stretches), error / 2);
    }
    if (*explains || !isfinite(error) || error == 0 || !inquiry->stretches->baseline.steps.count)
        return OK;
    DType base_dtype = search->baseline.sides[inquiry->swap->base]->dtype;
    double rounding = MAX(rounding_distance(DT_F32), rounding_distance(base_dtype));
    /* One step in full precision does not turn rounding into a gross error in a float. */
    if (!bits && rounding < TOLERANCE_FLOAT32 && dtype_is_float(base_dtype) && error > 0.01 &&
        inquiry->core.count == 1 && inquiry->base_core.count == 1)
        return OK;
    Replay noisy = {true, .dither = rounding, .dither_bits = bits};
    TRY(stretches_replay(search, inquiry->stretches, inquiry->swap, &noisy, &distance));
    *explains = isfinite(distance) && error <= (bits ? 2.5 : 4) * distance;
    return OK;
}

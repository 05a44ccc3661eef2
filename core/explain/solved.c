/* Rules that compute a number from the baseline's result, where the baseline does not spell it out. */
#include <math.h>
#include <stdio.h>

#include "explain/inquiry.h"
#include "graph/synthesis.h"
#include "tensor/reduce.h"

/* A float attribute, or a factor on a constant input. */
typedef struct Unknown {
    Inquiry *inquiry;
    const Step *step;
    const char *attribute;
    int input;
    Tensor *constant, *expected;
} Unknown;

static Status edit_for(const Unknown *unknown, double value, Edit *edit) {
    Ctx *cx = unknown->inquiry->cx;
    *edit = edit_of(unknown->attribute ? EDIT_ATTRIBUTE : EDIT_CONSTANT, unknown->step, NULL);
    edit->attribute = unknown->attribute;
    if (unknown->attribute)
        return step_set_attr(
            cx, &edit->edited,
            (Attr){unknown->attribute, ATTR_FLOAT, .f = (float)fmax(-1e38, fmin(1e38, value))});
    Tensor *scaled =
        unknown->constant->count > 1
            ? calc_affine(cx, unknown->constant, value, 0)
            : tensor_full(cx, tensor_scalar(cx, unknown->constant->dtype, value), &unknown->constant->shape);
    NEED(cx, scaled);
    return edit_set_input(cx, edit, unknown->input, scaled);
}

/* What is left between the edited region's end and the baseline's, in float64; NULL if they do not compare.
 */
static Status residual_of(Inquiry *inquiry, const Edit *edit, Tensor *expected, Tensor **residual) {
    TRY(inquiry_replay(inquiry, edit, residual));
    if (*residual && value_is_float(*residual) && shape_equal(&(*residual)->shape, &expected->shape))
        NEED(inquiry->cx,
             *residual = calc_sub(inquiry->cx, tensor_cast(inquiry->cx, *residual, DT_F64), expected));
    else
        *residual = NULL;
    return OK;
}

static Status residual_at(const Unknown *unknown, double value, Tensor **residual) {
    Edit edit;
    TRY(edit_for(unknown, value, &edit));
    return residual_of(unknown->inquiry, &edit, unknown->expected, residual);
}

/* The secant method, for a vector. Leaves NaN if the number does not account for most of the difference. */
static Status solve(const Unknown *unknown, double start, double *solution) {
    enum { MOST_ROUNDS = 10 };
    CTX_SCOPE(unknown->inquiry->cx);
    double before = start, now = start ? 0.9 * start : 0.5;
    Tensor *old, *new;
    *solution = NAN;
    TRY(residual_at(unknown, before, &old));
    for (int round = 0; old && round < MOST_ROUNDS; round++, old = new) {
        double slope = 0, joint = 0, left = 0;
        TRY(residual_at(unknown, now, &new));
        for (size_t k = 0; new &&k < new->count; k++) {
            double r = ((double *)new->data)[k], change = r - ((double *)old->data)[k];
            if (isfinite(change))
                slope += change * change, joint += change * r, left += r * r;
        }
        if (!(slope > 0) || (round == 0 && joint * joint < 0.25 * slope * left))
            return OK;
        double move = -joint / slope * (now - before);
        before = now;
        *solution = now += move;
        if (fabs(move) <= 1e-6 * fabs(now))
            break;
    }
    return OK;
}

static double with_digits(double value, int digits) {
    char text[32];
    snprintf(text, sizeof text, "%.*g", digits, value);
    return strtod(text, NULL);
}

/* The number with as few digits as still repair the region. */
static Status try_unknown(const Unknown *unknown, double start) {
    static const int digits[] = {2, 4, 9};
    bool factor = unknown->constant && unknown->constant->count > 1;
    double solution;
    TRY(solve(unknown, start, &solution));
    for (size_t k = 0; k < COUNT_OF(digits) && isfinite(solution) && inquiry_open(unknown->inquiry); k++) {
        Edit edit;
        double shown = with_digits(factor ? 1 / solution : solution, digits[k]);
        TRY(edit_for(unknown, factor ? 1 / shown : shown, &edit));
        if (factor && solution != 0)
            NEED(unknown->inquiry->cx,
                 edit.words = ctx_printf(unknown->inquiry->cx,
                                         "is %.4g times what would agree with the baseline", shown));
        TRY(inquiry_try(unknown->inquiry, &edit));
    }
    return OK;
}

static Status expected_of(Inquiry *inquiry, Tensor **expected) {
    TRY(align_expected(inquiry->al, &inquiry->region->to, expected));
    if (!value_is_float(*expected))
        *expected = NULL;
    return OK;
}

Status rule_number(Inquiry *inquiry, const Step *step) {
    Tensor *expected;
    TRY(expected_of(inquiry, &expected));
    for (const AttrSpec *spec = step->def->attrs; expected && spec && spec->fallback.name; spec++) {
        const Attr *ours = op_effective_attr(step->def, step->node, spec->fallback.name);
        /* A scale that is absent or 0 stands for a default, from which the search cannot start. */
        if (spec->fallback.kind == ATTR_FLOAT && inquiry_open(inquiry))
            TRY(try_unknown(&(Unknown){inquiry, step, spec->fallback.name, .expected = expected},
                            ours && ours->f != 0 ? ours->f : 0.5));
    }
    EACH_INPUT (slot, step) {
        Tensor *own = topology_constant(inquiry->al->ours, slot);
        if (expected && own && value_is_float(own) && own->count && inquiry_open(inquiry) &&
            (own->count == 1 || !align_link(inquiry->al, slot)->bond))
            TRY(try_unknown(&(Unknown){inquiry, step, NULL, slot_at, own, expected},
                            own->count > 1 ? 1 : tensor_get(own, 0)));
    }
    return OK;
}

/* Tries the bias that cancels the mean residual of each channel. A Relu after it takes a few rounds. */
static Status try_bias(Inquiry *inquiry, const Step *step, int input, Tensor *bias, Tensor *expected,
                       int axis) {
    enum { ROUNDS = 3 };
    Ctx *cx = inquiry->cx;
    for (int round = 0; round < ROUNDS && inquiry_open(inquiry); round++) {
        Edit edit = edit_of(EDIT_CONSTANT, step, NULL);
        Tensor *residual;
        TRY(edit_set_input(cx, &edit, input, bias));
        TRY(residual_of(inquiry, &edit, expected, &residual));
        if (!residual)
            break;
        Tensor *shift = tensor_reduce(cx, residual, REDUCE_MEAN,
                                      ~(1U << axis) & ((1U << residual->shape.rank) - 1), false);
        bias = calc_sub(cx, bias, tensor_reshape(cx, shift, &bias->shape));
        TRY(inquiry_try_constant(inquiry, step, input, bias, -1, NULL));
    }
    return OK;
}

Status rule_bias(Inquiry *inquiry, const Step *step) {
    enum { FEWEST_FOR_A_CHANNEL = 4 }; /* or else any error could be called a bias */
    Tensor *expected;
    TRY(expected_of(inquiry, &expected));
    if (!expected || expected->shape.rank < 2)
        return OK;
    bool convolves = strstr(step->node->op_type, "Conv"),
         takes_bias = convolves || step_is(step, "Gemm") || step_is(step, "LayerNormalization");
    int axis = convolves || step_is(step, "BatchNormalization") ? 1 : expected->shape.rank - 1;
    size_t channels = (size_t)expected->shape.dims[axis];
    if (expected->count < FEWEST_FOR_A_CHANNEL * channels || !channels)
        return OK;
    if (takes_bias && step_input(step, 2) < 0) {
        Tensor *zeros = tensor_zeros(inquiry->cx, expected->dtype, SHAPE((int64_t)channels));
        NEED(inquiry->cx, zeros);
        return try_bias(inquiry, step, 2, zeros, expected, axis);
    }
    EACH_INPUT (slot, step) {
        Tensor *own = topology_constant(inquiry->al->ours, slot);
        if (own && value_is_float(own) && own->count == channels && (slot_at > 1 || !takes_bias))
            TRY(try_bias(inquiry, step, slot_at, own, expected, axis));
    }
    return OK;
}

/* Looks for one edit to the candidate's stretch that makes it give the baseline's result. Such an edit
 * proves both the node and the cause, even where the two stretches have different forms. */
#include "blame/inquiry.h"

Status step_with_attribute(Ctx *cx, const Step *step, const char *name, const Attr *value, Step *edited) {
    Node *node = ctx_scratch(cx, 1, sizeof *node);
    Attr *attrs = ctx_scratch(cx, (size_t)step->node->attr_count + 1, sizeof *attrs);
    NEED(cx, node && attrs);
    *node = *step->node;
    node->attrs = attrs;
    node->attr_count = 0;
    for (int k = 0; k < step->node->attr_count; k++)
        if (strcmp(step->node->attrs[k].name, name) != 0)
            attrs[node->attr_count++] = step->node->attrs[k];
    if (value) {
        attrs[node->attr_count] = *value;
        attrs[node->attr_count++].name = name;
    }
    *edited = *step;
    edited->node = node;
    return OK;
}

/* Fewer experiments on larger tensors, so that a repair costs a bounded amount. */
static bool may_replay(const Inquiry *inquiry) {
    size_t elements =
        inquiry->search->links[inquiry->swap->slot].sketch.count * inquiry->stretches->candidate.steps.count;
    return !inquiry->solved && inquiry->replays < MIN(2000, MAX(24, 100000000 / (elements + 1)));
}

static Status edit_distance(Inquiry *inquiry, Replay replay, double *distance) {
    *distance = INFINITY;
    if (!may_replay(inquiry) ||
        op_check_node(replay.edited->def, replay.edited->node, &inquiry->search->cx->err) != OK)
        return OK;
    inquiry->replays++;
    return stretches_replay(inquiry->search, inquiry->stretches, inquiry->swap, &replay, distance);
}

static Status edit_heals(Inquiry *inquiry, Replay replay, bool *heals) {
    double distance;
    TRY(edit_distance(inquiry, replay, &distance));
    *heals = distance <= inquiry->healed && isfinite(distance);
    return OK;
}

typedef Status (*Repair)(Inquiry *inquiry, const Step *step);

static Status for_each_step(Inquiry *inquiry, Repair repair) {
    const Search *search = inquiry->search;
    const IntVec *steps = &inquiry->stretches->candidate.steps;
    for (size_t left = steps->count; left && inquiry->core.count; left--) {
        const int *index = &steps->items[left - 1];
        const Step *step = &search->plan->steps[*index];
        bool counts = list_holds(&inquiry->core, *index) ||
                      (step->outputs[0] >= 0 && search->roles[step->outputs[0]].live);
        if (counts && step->def && !step->body_count && may_replay(inquiry))
            TRY(repair(inquiry, step));
    }
    return OK;
}

static Status try_attribute(Inquiry *inquiry, const Step *step, const AttrSpec *spec, const Attr *value,
                            const Step *base_step) {
    CTX_SCOPE(inquiry->search->cx);
    const char *name = spec->fallback.name;
    const Attr *ours = op_effective_attr(step->def, step->node, name);
    if (inquiry->solved ||
        (value ? value->kind != spec->fallback.kind || (ours && attr_equal(ours, value)) : !ours))
        return OK;
    Step edited;
    bool heals;
    TRY(step_with_attribute(inquiry->search->cx, step, name, value, &edited));
    TRY(edit_heals(inquiry, (Replay){.original = step, .edited = &edited, .operand = -1}, &heals));
    if (!heals)
        return OK;
    inquiry_solve(inquiry, CAUSE_ATTRIBUTE, step, base_step);
    if (base_step) {
        explain_attribute(inquiry, name, ours, value);
        return OK;
    }
    inquiry->culprit.attribute = name;
    text_printf(&inquiry->message, " has %s ", name);
    attr_describe(ours, &inquiry->message);
    text_add(&inquiry->message, ", and would agree with the baseline if that were ");
    attr_describe(value, &inquiry->message);
    return OK;
}

/* A fused node's attribute is the unfused nodes' attribute, or one of their constants. */
static Status try_values_of(Inquiry *inquiry, const Step *step, const AttrSpec *spec, const Step *base_step) {
    const Baseline *baseline = &inquiry->search->baseline;
    if (op_attr_spec(base_step->def, spec->fallback.name))
        TRY(try_attribute(inquiry, step, spec,
                          op_effective_attr(base_step->def, base_step->node, spec->fallback.name),
                          base_step));
    EACH_INPUT (base, base_step)
        if (!baseline->roles[base].live && baseline->sketches[base].count == 1 &&
            dtype_is_float(baseline->sides[base]->dtype))
            TRY(try_attribute(inquiry, step, spec,
                              &(Attr){.kind = ATTR_FLOAT, .f = (float)baseline->sketches[base].sum},
                              base_step));
    return OK;
}

static Status repair_from_baseline(Inquiry *inquiry, const Step *step) {
    for (const AttrSpec *spec = step->def->attrs; spec && spec->fallback.name; spec++)
        VEC_EACH (index, &inquiry->base_core)
            TRY(try_values_of(inquiry, step, spec, &inquiry->search->baseline.plan->steps[*index]));
    return OK;
}

Status repair_attributes(Inquiry *inquiry) {
    return for_each_step(inquiry, repair_from_baseline);
}

/* Values that the baseline does not spell out: the default, or a flag's opposite. */
static Status repair_by_guessing(Inquiry *inquiry, const Step *step) {
    for (const AttrSpec *spec = step->def->attrs; spec && spec->fallback.name; spec++) {
        const Attr *ours = op_effective_attr(step->def, step->node, spec->fallback.name);
        if (spec->rule != SPEC_REQUIRED)
            TRY(try_attribute(inquiry, step, spec, spec->rule == SPEC_DEFAULT ? &spec->fallback : NULL,
                              NULL));
        if (ours && ours->kind == ATTR_INT && (ours->i == 0 || ours->i == 1))
            TRY(try_attribute(inquiry, step, spec, &(Attr){.kind = ATTR_INT, .i = !ours->i}, NULL));
    }
    return OK;
}

/* A fused node counts its heads or groups where the unfused nodes have an axis of that size. */
static Status repair_from_shapes(Inquiry *inquiry, const Step *step) {
    const Baseline *baseline = &inquiry->search->baseline;
    CLEANUP(vec_free) IntVec sizes = {0};
    VEC_EACH (index, &inquiry->stretches->baseline.steps)
        EACH_OUTPUT (base, &baseline->plan->steps[*index])
            for (int axis = 0; axis < baseline->sides[base]->shape.rank; axis++) {
                int size = (int)MIN(baseline->sides[base]->shape.dims[axis], INT32_MAX);
                TRY(list_add(inquiry->search->cx, &sizes, size));
            }
    for (const AttrSpec *spec = step->def->attrs; spec && spec->fallback.name; spec++)
        if (spec->rule == SPEC_REQUIRED)
            VEC_EACH (size, &sizes)
                TRY(try_attribute(inquiry, step, spec, &(Attr){.kind = ATTR_INT, .i = *size}, NULL));
    return OK;
}

static Status try_operand(Inquiry *inquiry, const Step *step, int position, const Step *base_step, int base) {
    Search *search = inquiry->search;
    int slot = step->inputs[position];
    const Link *link = &search->links[slot];
    const Side *side = search->baseline.sides[base];
    if (link_is_like(search, slot, base) || !can_stand_in(side, link) || link->quantisation.scale ||
        search->roles[slot].live != search->baseline.roles[base].live ||
        link->sketch.count != search->baseline.sketches[base].count)
        return OK;
    Swap swap = {slot, base, .shape = link->shape};
    for (int cursor = 0, more = true; more && !inquiry->solved;
         more = !cursor && !search->roles[slot].live &&
                layout_next(&side->shape, &link->shape, &cursor, &swap.layout)) {
        CTX_SCOPE(search->cx);
        Value *value;
        bool heals;
        TRY(swap_value(search, &swap, &value));
        if (value->kind == VALUE_TENSOR && value->dtype != link->dtype)
            NEED(search->cx, value = tensor_cast(search->cx, value, link->dtype));
        TRY(edit_heals(inquiry,
                       (Replay){.original = step, .edited = step, .operand = position, .value = value},
                       &heals));
        if (heals)
            TRY(explain_operand(inquiry, step, &swap, base_step));
    }
    return OK;
}

/* The baseline's weights, and the values that its stretch starts from. */
static Status repair_operands(Inquiry *inquiry, const Step *step) {
    const Baseline *baseline = &inquiry->search->baseline;
    VEC_EACH (index, &inquiry->base_core) {
        const Step *base_step = &baseline->plan->steps[*index];
        EACH_INPUT (base, base_step)
            if (!baseline->roles[base].live || inquiry->search->claims[baseline_root(baseline, base)])
                EACH_INPUT (slot, step)
                    TRY(try_operand(inquiry, step, slot_at, base_step, base));
    }
    return OK;
}

static Status repair_order(Inquiry *inquiry, const Step *step) {
    if (step->input_count < 2 || step->inputs[0] < 0 || step->inputs[1] < 0 ||
        (step_flags(step) & OP_COMMUTES) || step_moves(step))
        return OK;
    CTX_SCOPE(inquiry->search->cx);
    int *inputs = ctx_scratch(inquiry->search->cx, (size_t)step->input_count, sizeof(int));
    NEED(inquiry->search->cx, inputs);
    for (int k = 0; k < step->input_count; k++)
        inputs[k] = step->inputs[k < 2 ? 1 - k : k];
    Step edited = *step;
    edited.inputs = inputs;
    bool heals;
    TRY(edit_heals(inquiry, (Replay){.original = step, .edited = &edited, .operand = -1}, &heals));
    if (heals) {
        inquiry_solve(inquiry, CAUSE_WIRING, step, NULL);
        text_add(&inquiry->message, " has its first two inputs in the wrong order");
    }
    return OK;
}

/* A number that the baseline does not spell out, a float attribute or a constant operand, can still be
 * fitted. */
typedef struct Fit {
    Inquiry *inquiry;
    const Step *step;
    const AttrSpec *spec; /* NULL for the operand */
    int operand;
    double factor, distance; /* the best so far */
} Fit;

static Status fit_try(Fit *fit, double factor, double *distance) {
    Search *search = fit->inquiry->search;
    CTX_SCOPE(search->cx);
    Step edited = *fit->step;
    Replay replay = {.original = fit->step, .edited = &edited, .operand = fit->spec ? -1 : fit->operand};
    if (fit->spec) {
        const char *name = fit->spec->fallback.name;
        double value = fmax(-1e38, fmin(1e38, factor * op_effective_attr(edited.def, edited.node, name)->f));
        TRY(step_with_attribute(search->cx, fit->step, name, &(Attr){.kind = ATTR_FLOAT, .f = (float)value},
                                &edited));
    } else {
        TRY(store_get(search->store, edited.inputs[fit->operand], &replay.value));
        NEED(search->cx, replay.value = calc_affine(search->cx, replay.value, factor, 0));
    }
    TRY(edit_distance(fit->inquiry, replay, distance));
    if (*distance < fit->distance) {
        fit->distance = *distance;
        fit->factor = factor;
    }
    return OK;
}

/* Tries the factor by which the result is off and a coarse scale of others, then closes in on the best. */
static Status fit_run(Fit *fit) {
    const Inquiry *inquiry = fit->inquiry;
    const Search *search = inquiry->search;
    double ratio =
        search->baseline.sketches[inquiry->swap->base].norm / search->links[inquiry->swap->slot].sketch.norm;
    const double factors[] = {ratio, 1 / ratio, 0.5, 2, 0.7, 1.4, 0.25, 4};
    double distance, error = fit->distance = inquiry->culprit.local_error;
    for (size_t k = 0; k < COUNT_OF(factors) && fit->distance > inquiry->healed; k++)
        if (isnormal(factors[k]))
            TRY(fit_try(fit, factors[k], &distance));
    for (int halving = 2; halving < 20 && fit->distance < error / 2 && fit->distance > inquiry->healed / 8;
         halving++) {
        double from = fit->factor, step = exp2(ldexp(1, -halving));
        TRY(fit_try(fit, from * step, &distance));
        if (fit->factor == from)
            TRY(fit_try(fit, from / step, &distance));
    }
    return OK;
}

static Status repair_by_fitting(Inquiry *inquiry, const Step *step) {
    Search *search = inquiry->search;
    for (const AttrSpec *spec = step->def->attrs; spec && spec->fallback.name && !inquiry->solved; spec++) {
        const Attr *ours = op_effective_attr(step->def, step->node, spec->fallback.name);
        Fit fit = {inquiry, step, spec};
        if (!ours || ours->kind != ATTR_FLOAT)
            continue;
        TRY(fit_run(&fit));
        if (fit.distance > inquiry->healed)
            continue;
        inquiry_solve(inquiry, CAUSE_ATTRIBUTE, step, NULL);
        inquiry->culprit.attribute = spec->fallback.name;
        text_printf(&inquiry->message, " has %s %.4g, and the baseline's result calls for %.4g",
                    spec->fallback.name, ours->f, fit.factor * ours->f);
    }
    EACH_INPUT (slot, step) {
        const Link *link = &search->links[slot];
        Fit fit = {inquiry, step, NULL, slot_at};
        if (inquiry->solved || search->roles[slot].live || link->kind != VALUE_TENSOR ||
            !dtype_in(link->dtype, TYPES_FLOAT) || (link_matched(link) && link->sketch.count > 1))
            continue;
        TRY(fit_run(&fit));
        if (fit.distance > inquiry->healed)
            continue;
        inquiry_solve(inquiry, CAUSE_WEIGHT, step, NULL);
        inquiry->culprit.candidate.operand = search->plan->slots[slot].name;
        text_printf(&inquiry->message,
                    ": its constant '%s' is %.4g times what the baseline's result calls for",
                    search->plan->slots[slot].name, 1 / fit.factor);
    }
    return OK;
}

static Status try_operator(Inquiry *inquiry, const Step *step, const OpDef *def) {
    Node node = *step->node;
    Step edited = *step;
    edited.def = def;
    edited.node = &node;
    if (op_check_node(def, &node, &inquiry->search->cx->err) != OK)
        node.attr_count = 0;
    bool heals;
    TRY(edit_heals(inquiry, (Replay){.original = step, .edited = &edited, .operand = -1}, &heals));
    if (heals) {
        inquiry_solve(inquiry, CAUSE_OPERATOR, step, NULL);
        text_printf(&inquiry->message, " stands where the baseline's result calls for %s", def->name);
    }
    return OK;
}

/* Every other standard operator that takes the same operands. */
static Status repair_operator(Inquiry *inquiry, const Step *step) {
    CLEANUP(vec_free) OpList ops = {0};
    TRY(plan_list_ops(&ops, &inquiry->search->cx->err));
    int opset = opsets_version(&inquiry->search->plan->model->opsets, "");
    VEC_EACH (row, &ops) {
        const OpDef *def = *row;
        bool fits = !def->domain && def->since <= opset && strcmp(def->name, step->def->name) != 0 &&
                    !(def->flags & OP_RANDOM) &&
                    (strcmp(def->signature, step->def->signature) == 0 ||
                     (step->input_count == 1 && strcmp(def->signature, "T:T") == 0));
        for (size_t k = 0; fits && k < ops.count; k++)
            fits = !(ops.items[k]->since > def->since && ops.items[k]->since <= opset &&
                     !ops.items[k]->domain && strcmp(ops.items[k]->name, def->name) == 0);
        if (fits)
            TRY(try_operator(inquiry, step, def));
    }
    return OK;
}

Status repair_any(Inquiry *inquiry) {
    static const Repair repairs[] = {repair_from_baseline, repair_operands,    repair_order,
                                     repair_by_guessing,   repair_from_shapes, repair_operator,
                                     repair_by_fitting};
    for (size_t k = 0; k < COUNT_OF(repairs); k++)
        TRY(for_each_step(inquiry, repairs[k]));
    return OK;
}

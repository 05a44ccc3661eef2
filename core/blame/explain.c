/* Explains a culprit by comparing two steps. */
#include "blame/inquiry.h"
#include "eval/control.h"
#include "structure/structure.h"

Status inquiry_open(Inquiry *inquiry, Search *search, const Stretches *stretches, const Swap *swap,
                    double distance) {
    *inquiry = (Inquiry){search, stretches, swap, .culprit = {.local_error = distance, .harm = NAN}};
    inquiry->healed = fmin(stretches_tolerance(search, stretches), distance > 0 ? distance / 4 : INFINITY);
    TRY(stretch_core(search->cx, search->plan, search->roles, &stretches->candidate, &inquiry->core));
    return stretch_core(search->cx, search->baseline.plan, search->baseline.roles, &stretches->baseline,
                        &inquiry->base_core);
}

void inquiry_close(Inquiry *inquiry) {
    vec_free(&inquiry->core);
    vec_free(&inquiry->base_core);
    text_free(&inquiry->message);
}

/* Settles the cause, and starts the message with the node's name. */
void inquiry_solve(Inquiry *inquiry, Cause cause, const Step *focus, const Step *base_focus) {
    inquiry->solved = true;
    inquiry->culprit.cause = cause;
    inquiry->culprit.candidate.focus = focus;
    inquiry->culprit.baseline.focus = base_focus;
    text_clear(&inquiry->message);
    step_describe(focus, &inquiry->message);
}

static void describe_source(const Plan *plan, int slot, Text *text) {
    slot = slot_unmoved(plan, slot);
    if (slot_step(plan, slot)) {
        if (slot_step(plan, slot)->output_count > 1)
            text_printf(text, "result %d of ", slot_position(plan, slot));
        else
            text_add(text, "the result of ");
        step_describe(slot_step(plan, slot), text);
    } else {
        text_printf(text, "'%s'", plan->slots[slot].name);
    }
}

void explain_wiring(Inquiry *inquiry, int slot, int base) {
    const Search *search = inquiry->search;
    Text *text = &inquiry->message;
    text_add(text, " reads ");
    describe_source(search->plan, slot, text);
    if (link_matched(&search->links[slot]) && search->roles[slot].live) {
        LOCAL_TEXT(ours);
        LOCAL_TEXT(theirs);
        describe_source(search->plan, slot, &ours);
        describe_source(search->baseline.plan, search->links[slot].base, &theirs);
        if (strcmp(text_string(&ours), text_string(&theirs)) != 0)
            text_printf(text, " (in the baseline, %s)", text_string(&theirs));
    }
    text_add(text, ", but the baseline reads ");
    describe_source(search->baseline.plan, base, text);
}

Status explain_operand(Inquiry *inquiry, const Step *step, const Swap *swap, const Step *base_step) {
    int slot = swap->slot, base = swap->base;
    Search *search = inquiry->search;
    const Plan *plan = search->plan;
    bool live = search->roles[slot].live || search->baseline.roles[base].live;
    bool moved = live && link_root(search, slot) == baseline_root(&search->baseline, base);
    inquiry_solve(inquiry, live ? CAUSE_WIRING : CAUSE_WEIGHT, step, base_step);
    inquiry->culprit.candidate.operand = plan->slots[slot].name;
    inquiry->culprit.baseline.operand = search->baseline.plan->slots[base].name;
    if (live && !moved) {
        explain_wiring(inquiry, slot, base);
        return OK;
    }
    CTX_SCOPE(search->cx);
    Value *got, *expected;
    TRY(store_get(search->store, slot, &got));
    TRY(swap_value(search, swap, &expected));
    int weight = search->roles[slot].weight;
    const char *noun = live                                                          ? "input"
                       : weight >= 0 && got->count > 1 && dtype_is_float(got->dtype) ? "weight"
                                                                                     : "constant";
    text_printf(&inquiry->message, ": its %s '%s' ", noun, plan->slots[weight >= 0 ? weight : slot].name);
    TRY(difference_describe(search->cx, expected, got, &inquiry->message, &(bool){0}));
    if (weight >= 0 && search->baseline.roles[base].weight < 0 && !live)
        text_add(&inquiry->message, " (which the baseline computes rather than stores)");
    return OK;
}

/* Whether the baseline's attribute would change this step's result. Equal meanings are spelt in many ways. */
static Status attribute_matters(Inquiry *inquiry, const Step *step, const Attr *theirs, const char *name,
                                bool *matters) {
    Search *search = inquiry->search;
    CTX_SCOPE(search->cx);
    Step edited;
    Value **before, **after;
    TRY(step_with_attribute(search->cx, step, name, theirs, &edited));
    *matters = true;
    if (step->body_count || op_check_node(edited.def, edited.node, &search->cx->err) != OK)
        return OK;
    Status status = store_run(search->store, &edited, &after);
    if (status_is_refusal(status))
        return OK;
    TRY(status);
    TRY(store_run(search->store, step, &before));
    *matters = false;
    EACH_OUTPUT (slot, step)
        *matters |= !value_identical(before[slot_at], after[slot_at]);
    return OK;
}

static Attr attr_item(const Attr *list, size_t index) {
    if (list->kind == ATTR_FLOATS)
        return (Attr){.kind = ATTR_FLOAT, .f = list->floats[index]};
    return list->kind == ATTR_INTS ? (Attr){.kind = ATTR_INT, .i = list->ints[index]}
                                   : (Attr){.kind = ATTR_STRING, .s = list->strings[index]};
}

/* A long list is cut short when shown, which may hide the difference. */
static bool describe_list_items(const char *name, const Attr *ours, const Attr *theirs, Text *text) {
    if (!ours || !theirs || ours->kind != theirs->kind || ours->kind < ATTR_FLOATS ||
        ours->kind > ATTR_STRINGS || ours->count != theirs->count || ours->count <= 8)
        return false;
    size_t differing = 0;
    for (size_t k = 0; k < ours->count; k++) {
        Attr here = attr_item(ours, k), there = attr_item(theirs, k);
        if (attr_equal(&here, &there) || differing++)
            continue;
        text_printf(text, " has %s[%zu] ", name, k);
        attr_describe(&here, text);
        text_add(text, ", the baseline ");
        attr_describe(&there, text);
    }
    text_printf(text, " (%zu of %zu differ)", differing, ours->count);
    return true;
}

void explain_attribute(Inquiry *inquiry, const char *name, const Attr *ours, const Attr *theirs) {
    Text *text = &inquiry->message;
    inquiry->culprit.attribute = name;
    if (describe_list_items(name, ours, theirs, text))
        return;
    text_printf(text, " has %s ", name);
    attr_describe(ours, text);
    text_add(text, ", the baseline ");
    attr_describe(theirs, text);
}

static Status explain_bodies(Inquiry *inquiry, const Step *step, const Step *base_step) {
    for (int k = 0; k < step->body_count && !inquiry->solved; k++) {
        const char *name = step_body_name(step, k);
        Difference inside;
        TRY(step_body_differ(inquiry->search->cx, base_step, step, name, &inside));
        if (!inside.cause)
            continue;
        inquiry_solve(inquiry, inside.cause, step, base_step);
        inquiry->culprit.attribute = name;
        text_printf(&inquiry->message, " differs in its %s: %s", name, inside.words);
    }
    return OK;
}

static Status explain_attributes(Inquiry *inquiry, const Step *step, const Step *base_step) {
    int cursor = 0;
    for (const char *name;
         (name = op_next_differing_attr(base_step->def, base_step->node, step->def, step->node, &cursor));) {
        const Attr *ours = op_effective_attr(step->def, step->node, name),
                   *theirs = op_effective_attr(base_step->def, base_step->node, name);
        /* What is an attribute in one opset may be an input in the other. */
        bool matters = op_attr_spec(step->def, name) && op_attr_spec(base_step->def, name);
        if (matters)
            TRY(attribute_matters(inquiry, step, theirs, name, &matters));
        if (!matters)
            continue;
        bool by_default = !node_attr(step->node, name) && !node_attr(base_step->node, name);
        inquiry_solve(inquiry, by_default ? CAUSE_OPSET : CAUSE_ATTRIBUTE, step, base_step);
        explain_attribute(inquiry, name, ours, theirs);
        if (by_default)
            text_printf(&inquiry->message, ": the default changed at opset %d",
                        MAX(step->def->since, base_step->def->since));
        return OK;
    }
    return explain_bodies(inquiry, step, base_step);
}

static Status are_crossed(Search *search, const Step *step, const Step *base_step, int k, int *other) {
    for (*other = 0; *other < step->input_count; (*other)++) {
        bool here, there;
        TRY(match_operand(search, step->inputs[k], base_step->inputs[*other], &here));
        TRY(match_operand(search, step->inputs[*other], base_step->inputs[k], &there));
        if (*other != k && here && there)
            return OK;
    }
    *other = -1;
    return OK;
}

/* In a step that commutes, the operand that is not the baseline's may stand in either place. */
static Status odd_operand(Search *search, const Step *step, const Step *base_step, int *slot, int *base) {
    for (int k = 0; k < 2; k++) {
        bool agrees;
        TRY(match_operand(search, step->inputs[k], base_step->inputs[1 - k], &agrees));
        if (agrees) {
            *slot = step->inputs[1 - k];
            *base = base_step->inputs[k];
        }
    }
    return OK;
}

static int operand_at(const Step *step, int position) {
    return position < step->input_count ? step->inputs[position] : -1;
}

/* An optional input that only one of the two is given, such as a bias. */
static void explain_omission(Inquiry *inquiry, const Step *step, const Step *base_step) {
    const Search *search = inquiry->search;
    for (int k = 0; k < MAX(step->input_count, base_step->input_count) && step->def == base_step->def &&
                    !inquiry->solved;
         k++) {
        int slot = operand_at(step, k), base = operand_at(base_step, k);
        if ((slot < 0) == (base < 0))
            continue;
        bool live = slot >= 0 ? search->roles[slot].live : search->baseline.roles[base].live;
        inquiry_solve(inquiry, live ? CAUSE_WIRING : CAUSE_WEIGHT, step, base_step);
        if (slot >= 0)
            text_printf(&inquiry->message, " has '%s' as its input %d, which the baseline omits",
                        inquiry->culprit.candidate.operand = search->plan->slots[slot].name, k);
        else
            text_printf(&inquiry->message, " lacks its input %d, which in the baseline is '%s'", k,
                        inquiry->culprit.baseline.operand = search->baseline.plan->slots[base].name);
    }
}

static Status explain_operands(Inquiry *inquiry, const Step *step, const Step *base_step) {
    Search *search = inquiry->search;
    bool commutes = (step_flags(step) & OP_COMMUTES) && step->input_count == 2;
    for (int k = 0; k < step->input_count && step->input_count == base_step->input_count; k++) {
        int slot = step->inputs[k], base = base_step->inputs[k], other;
        bool agrees, other_agrees = false;
        TRY(match_operand(search, slot, base, &agrees));
        if (agrees || slot < 0 || base < 0)
            continue;
        TRY(are_crossed(search, step, base_step, k, &other));
        if (other >= 0 && commutes)
            return OK;
        if (other >= 0) {
            inquiry_solve(inquiry, CAUSE_WIRING, step, base_step);
            inquiry->culprit.candidate.operand = search->plan->slots[slot].name;
            text_printf(&inquiry->message, " has its inputs %d and %d in the other order than the baseline",
                        k, other);
            return OK;
        }
        if (commutes)
            TRY(match_operand(search, step->inputs[1 - k], base_step->inputs[1 - k], &other_agrees));
        if (commutes && !other_agrees)
            TRY(odd_operand(search, step, base_step, &slot, &base));
        return explain_operand(inquiry, step,
                               &(Swap){slot, base, .shape = search->baseline.sides[base]->shape}, base_step);
    }
    return OK;
}

static Status explain_other_operator(Inquiry *inquiry, const Step *step, const Step *base_step) {
    bool agree = step->input_count == base_step->input_count;
    for (int k = 0; k < step->input_count && agree; k++) {
        agree = false;
        for (int j = 0; j < step->input_count && !agree; j++)
            TRY(match_operand(inquiry->search, step->inputs[k], base_step->inputs[j], &agree));
    }
    if (agree && step->node->attr_count <= base_step->node->attr_count) {
        inquiry_solve(inquiry, CAUSE_OPERATOR, step, base_step);
        text_printf(&inquiry->message, " stands where the baseline has %s", base_step->node->op_type);
    }
    return OK;
}

Status explain_by_comparing(Inquiry *inquiry, const Step *step, const Step *base_step) {
    if (!step->def || !base_step->def)
        return OK;
    if (!step_same_operator(step, base_step))
        return explain_other_operator(inquiry, step, base_step);
    TRY(explain_attributes(inquiry, step, base_step));
    if (!inquiry->solved)
        TRY(explain_operands(inquiry, step, base_step));
    explain_omission(inquiry, step, base_step);
    return OK;
}

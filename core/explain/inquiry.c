#include "explain/inquiry.h"

#include <math.h>

#include "graph/synthesis.h"

enum {
    SPELT_OUT = 1,     /* it takes only what the baseline says in so many words */
    SOLVES = 2,        /* it fits a value to the result */
    OF_IDENTITIES = 4, /* it is also tried on an Identity, which may be what is left of a node */
};

typedef struct Rule {
    const char *name;
    Status (*propose)(Inquiry *inquiry, const Step *step);
    unsigned flags;
} Rule;

/* The likeliest and least inventive come first, since several edits may repair one region. */
static const Rule rules[] = {
    {"counterpart", rule_counterpart, SPELT_OUT},
    {"borrowed-attribute", rule_borrowed_attribute, SPELT_OUT},
    {"borrowed-constant", rule_borrowed_constant, SPELT_OUT},
    {"swap", rule_swap},
    {"wiring", rule_wiring},
    {"borrowed-operator", rule_borrowed_operator},
    {"joined-weights", rule_joined_weights},
    {"attribute-value", rule_attribute_value},
    {"off-by-one", rule_off_by_one},
    {"drop", rule_drop},
    {"transposed", rule_transposed},
    {"signs", rule_signs},
    {"sibling-operator", rule_sibling_operator},
    {"number", rule_number, SOLVES},
    {"bias", rule_bias, SOLVES},
    {"missing-step", rule_missing_step, OF_IDENTITIES},
};

const char *rule_name(size_t index) {
    return index < COUNT_OF(rules) ? rules[index].name : NULL;
}

static bool is_skipped(const Inquiry *inquiry, const Rule *rule) {
    size_t length = strlen(rule->name);
    for (const char *at = inquiry->skipped; at && (at = strstr(at, rule->name)); at++)
        if ((at == inquiry->skipped || at[-1] == ',') && (at[length] == ',' || !at[length]))
            return true;
    return inquiry->spelt_out && !(rule->flags & SPELT_OUT);
}

/* Fewer experiments on larger tensors, so that an inquiry costs a bounded amount. */
static int tries_for(const Region *region) {
    enum { FEWEST = 96, MOST = 4000 };
    const double budget = 2e8;
    double elements = 1;
    EACH_STEP (step, region, CANDIDATE)
        EACH_OUTPUT (slot, step) {
            if (step->body_count) /* its result's size says nothing of its work */
                return FEWEST;
            const Shape *shape = &align_link(region->al, slot)->to.outline.shape;
            elements += step_hands_on(step) ? 0 : 200 + (double)shape_product(shape, 0, shape->rank);
        }
    return (int)MAX(FEWEST, MIN(MOST, budget / elements));
}

static bool is_tried_on(const Inquiry *inquiry, const Rule *rule, const Step *step) {
    if (!step->def || (inquiry->only && step != inquiry->only))
        return false;
    return !step_hands_on(step) ||
           ((rule->flags & OF_IDENTITIES) &&
            step_is(twin_source(&inquiry->al->twins->sides[CANDIDATE], step), "Identity"));
}

Status inquiry_run(Inquiry *inquiry) {
    const IntVec *steps = &inquiry->region->steps[CANDIDATE];
    inquiry->al = inquiry->region->al;
    inquiry->cx = inquiry->al->cx;
    inquiry->tries_left = tries_for(inquiry->region);
    for (const Rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        inquiry->rule = rule->name;
        for (size_t left = steps->count; left && inquiry_open(inquiry) && !is_skipped(inquiry, rule);
             left--) {
            CTX_SCOPE(inquiry->cx);
            const Step *step = &inquiry->al->plan->steps[steps->items[left - 1]];
            if (is_tried_on(inquiry, rule, step))
                TRY(rule->propose(inquiry, step));
            inquiry->found.solved = inquiry->found.kind && (rule->flags & SOLVES);
        }
    }
    return OK;
}

Status edit_set_input(Ctx *cx, Edit *edit, int input, Value *value) {
    Step *step = &edit->edited;
    int count = MAX(step->input_count, input + 1), *inputs = CTX_NEW(cx, int, (size_t)count);
    Value **values = CTX_NEW(cx, Value *, (size_t)count);
    NEED(cx, inputs && values);
    for (int k = 0; k < count; k++) {
        inputs[k] = step_input(step, k);
        values[k] = edit->values && k < step->input_count ? edit->values[k] : NULL;
    }
    /* Any slot marks the input as given. */
    inputs[input] = !value ? -1 : inputs[input] >= 0 ? inputs[input] : 0;
    values[input] = value;
    edit->values = values;
    edit->input = edit->input < 0 ? input : edit->input;
    if (step->body_count) /* its last inputs are not the node's */
        return step->inputs = inputs, OK;
    return step_set_inputs(cx, step, inputs, count);
}

Status inquiry_replay(Inquiry *inquiry, const Edit *edit, Value **result) {
    *result = NULL;
    if (!inquiry_open(inquiry) ||
        (edit->edited.def && op_check_node(edit->edited.def, edit->edited.node, &inquiry->cx->err) != OK))
        return OK;
    inquiry->tries_left--;
    return region_replay(inquiry->region, CANDIDATE, &(Variation){edit->step, &edit->edited, edit->values},
                         result);
}

Status inquiry_try(Inquiry *inquiry, const Edit *edit) {
    CTX_SCOPE(inquiry->cx);
    Value *result;
    double distance;
    TRY(inquiry_replay(inquiry, edit, &result));
    TRY(align_distance(inquiry->al, &inquiry->region->to, result, &distance));
    if (!(distance <= inquiry->goal))
        return OK;
    inquiry->found = *edit;
    inquiry->found.rule = inquiry->rule;
    for (int k = 0; edit->values && k < edit->edited.input_count; k++)
        if (edit->values[k])
            NEED(inquiry->cx, ctx_keep(inquiry->cx, edit->values[k]));
    return OK;
}

Status inquiry_try_attribute(Inquiry *inquiry, const Step *step, const char *name, const Attr *attr,
                             const Step *base_step) {
    const AttrSpec *spec = op_attr_spec(step->def, name);
    const Attr *ours = op_effective_attr(step->def, step->node, name);
    if (!inquiry_open(inquiry) || !spec || spec->fallback.kind == ATTR_GRAPH ||
        (attr ? attr->kind != spec->fallback.kind || (ours && attr_equal(ours, attr))
              : !node_attr(step->node, name)))
        return OK;
    /* One number, printed with fewer digits, is no other number. */
    if (attr && ours && attr->kind == ATTR_FLOAT &&
        fabsf(attr->f - ours->f) <= MATCH_DISTANCE * fabsf(attr->f))
        return OK;
    Edit edit = edit_of(EDIT_ATTRIBUTE, step, base_step);
    Attr named = attr ? *attr : (Attr){0};
    edit.attribute = named.name = spec->fallback.name;
    TRY(step_set_attr(inquiry->cx, &edit.edited, named));
    return inquiry_try(inquiry, &edit);
}

Status inquiry_try_constant(Inquiry *inquiry, const Step *step, int input, Value *value, int base,
                            const char *words) {
    Edit edit = edit_of(EDIT_CONSTANT, step, NULL);
    NEED(inquiry->cx, value);
    if (!inquiry_open(inquiry))
        return OK;
    edit.base = base, edit.words = words;
    TRY(edit_set_input(inquiry->cx, &edit, input, value));
    return inquiry_try(inquiry, &edit);
}

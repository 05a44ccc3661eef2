#include "fix/mend.h"

#include <math.h>

#include "fix/convert.h"
#include "fix/nested.h"

typedef struct Mender {
    Draft *draft;
    const Graft *graft;
    const Twin *ours, *theirs;
    const char **names; /* by slot of the baseline's twin, once it is in the draft */
    const Edit *edit;
    const char *reason; /* why there is no graft */
} Mender;

/* The model's slot that has a twin's value, looking on through quantisers; -1 if the main graph has none. */
static int model_slot(const Twin *twin, int slot) {
    int named = twin->named[slot];
    bool own = twin->slot_of[named] >= 0 &&
               slot_unmoved(twin->plan, twin->slot_of[named]) == slot_unmoved(twin->plan, slot);
    const Step *after = twin->slot_of[named] >= 0 ? slot_step(twin->plan, twin->slot_of[named]) : NULL;
    return !*twin->model->slots[named].path && (own || (after && twin_step_is_bound(twin, after))) ? named
                                                                                                   : -1;
}

/* The candidate's own value for a baseline slot, if it has one in the same order. */
static const Anchor *anchor_of(const Mender *mender, int base) {
    const Pairing *pairing = &mender->graft->twins->pairing;
    for (const Anchor *anchor = mender->graft->anchors;
         anchor < mender->graft->anchors + mender->graft->anchor_count; anchor++)
        if (pairing->first[anchor->to.base] == pairing->first[base] && anchor->plain &&
            model_slot(mender->ours, anchor->slot) >= 0 &&
            !(twin_site(mender->ours, anchor->slot) && twin_site(mender->ours, anchor->slot)->stored))
            return anchor;
    return NULL;
}

static void graft_step(Mender *mender, const Step *step, int depth);

/* Where the candidate has no such value, the graft reaches further back. */
static const char *graft_value(Mender *mender, int base, int depth) {
    enum { DEEPEST = 400 };
    const Plan *plan = mender->theirs->plan;
    const Anchor *anchor = mender->names[base] ? NULL : anchor_of(mender, base);
    if (mender->names[base] || mender->reason)
        return mender->reason ? "" : mender->names[base];
    if (anchor)
        mender->names[base] = convert_to_twin(mender->draft, mender->ours,
                                              model_slot(mender->ours, anchor->slot), anchor->dtype);
    else if (plan->slots[base].constant)
        mender->names[base] =
            draft_constant(mender->draft, plan->slots[base].name, plan->slots[base].constant);
    else if (!slot_step(plan, base) || depth > DEEPEST)
        mender->reason = "the candidate does not have the values that the baseline computes it from";
    else
        graft_step(mender, slot_step(plan, base), depth + 1);
    return mender->reason ? "" : mender->names[base];
}

static void graft_step(Mender *mender, const Step *step, int depth) {
    Draft *draft = mender->draft;
    const char **inputs =
        CTX_NEW(draft->cx, const char *, (size_t)(step->input_count + step->output_count) + 1);
    if (!draft_ok(draft, inputs ? OK : ERR_MEMORY))
        return;
    if (!convert_admits(draft, step))
        mender->reason =
            ctx_printf(draft->cx,
                       step->body_count ? "the baseline's %s has subgraphs"
                                        : "the baseline's %s has no like form at the candidate's opset",
                       step->node->op_type);
    for (int k = 0; k < step->input_count; k++)
        inputs[k] = step->inputs[k] >= 0 ? graft_value(mender, step->inputs[k], depth) : "";
    if (mender->reason)
        return;
    convert_step(draft, mender->theirs->plan, step, inputs, inputs + step->input_count);
    EACH_OUTPUT (slot, step)
        mender->names[slot] = inputs[step->input_count + slot_at];
}

/* A region that ends in a quantiser's bound takes the place of that quantiser. */
static bool graft_region(Mender *mender) {
    const Anchor *end = &mender->graft->end;
    int slot = model_slot(mender->ours, end->slot);
    if (*mender->ours->model->slots[mender->ours->named[end->slot]].path)
        mender->reason = "it lies inside a function or a subgraph, where only a node's own edit can be made";
    else if (slot < 0 || !slot_step(mender->ours->model, slot))
        mender->reason = "the wrong value is not the result of any of the candidate's nodes";
    else if (!end->plain)
        mender->reason = "the candidate lays that result out otherwise than the baseline";
    const char *name = graft_value(mender, end->to.base, 0);
    if (mender->reason)
        return false;
    draft_define(mender->draft, mender->ours->model->slots[slot].name,
                 convert_to_model(mender->draft, mender->ours, slot, end->dtype, name));
    return true;
}

/* Under its own name, unless other nodes read it too. Within a loop or a function, each reader is a copy of
 * one. */
static bool replace_initializer(const Mender *mender, const Step *step, int position, Tensor *value) {
    const Plan *model = mender->ours->model;
    int slot = step_input(step, position);
    if (slot < 0 || !model->slots[slot].constant || *model->slots[slot].path || model->slots[slot].is_output)
        return false;
    EACH_READER (reader, model, slot)
        if (model->steps[*reader].origin != step->origin)
            return false;
    return draft_replace_constant(mender->draft->outer ? mender->draft->outer : mender->draft,
                                  model->slots[slot].name, value);
}

static bool edit_constants(Mender *mender, const Edit *edit, const Step *step) {
    Draft *draft = mender->draft;
    DType dtype = mender->graft->operand_dtype;
    for (int k = 0; k < edit->edited.input_count; k++) {
        Tensor *value = edit->values[k];
        if (value && value_is_float(value) && dtype_is_narrow(dtype))
            value = tensor_cast(draft->cx, value, dtype);
        if (value && replace_initializer(mender, step, k, value))
            continue;
        if (edit->values[k])
            draft_set_input(draft, step, k,
                            draft_constant(draft,
                                           step_input(step, k) >= 0
                                               ? mender->ours->model->slots[step->inputs[k]].name
                                               : step_label(step),
                                           value));
        else if (edit->edited.inputs[k] < 0)
            draft_set_input(draft, step, k, "");
    }
    return true;
}

/* The operand is computed as the baseline computes it. */
static bool edit_input(Mender *mender, const Edit *edit, const Step *step) {
    if (mender->draft->outer)
        return false;
    const char *name = graft_value(mender, edit->base, 0);
    const Anchor *anchor = anchor_of(mender, edit->base);
    int slot = step->inputs[edit->input];
    if (mender->reason || !mender->graft->operand_plain || mender->ours->encodings[slot].scale >= 0)
        return mender->reason = NULL, false;
    if (anchor && anchor->dtype == mender->graft->operand_dtype)
        name = mender->ours->model->slots[model_slot(mender->ours, anchor->slot)].name;
    else
        name = convert_to_model(mender->draft, mender->ours, slot, mender->graft->operand_dtype, name);
    draft_set_input(mender->draft, step, edit->input, name);
    return true;
}

static bool edit_node(Mender *mender, const Edit *edit, const Step *step) {
    Draft *draft = mender->draft;
    Node *node = draft_node_of(draft, step);
    const Node *edited = edit->edited.node;
    if (!draft_admits(draft, &edit->edited) || edit->values)
        return false;
    node->op_type = edited->op_type, node->domain = edited->domain;
    node->attrs = edited->attrs, node->attr_count = edited->attr_count;
    return true;
}

static bool apply_edit(Mender *mender, const Edit *edit) {
    Draft *draft = mender->draft;
    const Step *step = twin_source(mender->ours, edit->step);
    const Node *node = draft_node_of(draft, step);
    bool as_it_is =
        step->def == edit->step->def && step->input_count == edit->step->input_count && !step->body_count;
    if (!node)
        return false;
    if (edit->kind == EDIT_ATTRIBUTE && edit->attribute && edit->edited.def == edit->step->def &&
        op_attr_spec(step->def, edit->attribute)) {
        int cursor = 0;
        for (const char *name; (name = op_next_differing_attr(edit->step->def, edit->step->node,
                                                              edit->edited.def, edit->edited.node, &cursor));)
            draft_set_attr(draft, step,
                           node_attr(edit->edited.node, name) ? *node_attr(edit->edited.node, name)
                                                              : (Attr){name});
        return true;
    }
    /* A constant that the baseline computes as it runs holds only for these inputs. */
    bool varies = edit->base >= 0 && !mender->graft->twins->pairing.sides[BASELINE].fixed[edit->base];
    if (!as_it_is || (varies && step_input(step, edit->input) < 0))
        return false;
    if (edit->kind == EDIT_INPUT || edit->kind == EDIT_INSERT || (edit->kind == EDIT_CONSTANT && varies))
        return edit_input(mender, edit, step);
    if (edit->kind == EDIT_CONSTANT)
        return edit_constants(mender, edit, step);
    if (edit->kind == EDIT_DROP)
        draft_define(draft, node->outputs[0], node->inputs[edit->input]);
    for (int other = edit->input + 1; edit->kind == EDIT_SWAP && other < step->input_count; other++) {
        if (edit->step->inputs[other] == edit->edited.inputs[other])
            continue;
        draft_set_input(draft, step, edit->input, step->node->inputs[other]);
        draft_set_input(draft, step, other, step->node->inputs[edit->input]);
    }
    return edit->kind == EDIT_DROP || edit->kind == EDIT_SWAP || edit_node(mender, edit, step);
}

static bool apply_within(void *owner, Draft *inner) {
    Mender mender = *(Mender *)owner;
    const Node *origin = twin_source(mender.ours, mender.edit->step)->origin;
    for (int k = 0; k < origin->attr_count && mender.edit->kind != EDIT_CONSTANT; k++)
        if (origin->attrs[k].reference) /* each call has its own */
            return false;
    mender.draft = inner;
    return apply_edit(&mender, mender.edit);
}

static bool apply_anywhere(Mender *mender) {
    const Step *step = twin_source(mender->ours, mender->edit->step);
    return *step->path ? draft_edit_nested(mender->draft, step->origin, apply_within, mender)
                       : apply_edit(mender, mender->edit);
}

Status culprit_mend(Draft *draft, const Culprit *culprit, bool may_edit, Mend *mend, const char **reason) {
    CTX_SCOPE(draft->cx);
    *mend = MEND_NONE;
    *reason = "it lies in what the model takes or gives, and not in a node";
    if (!culprit->graft)
        return OK;
    const Twin *twins = culprit->graft->twins->sides;
    Mender mender = {draft,
                     culprit->graft,
                     &twins[CANDIDATE],
                     &twins[BASELINE],
                     CTX_NEW(draft->cx, const char *, (size_t)twins[BASELINE].plan->slot_count + 1),
                     &culprit->edit};
    NEED(draft->cx, mender.names);
    *mend = may_edit && culprit->edit.kind && apply_anywhere(&mender) ? MEND_EDIT
            : graft_region(&mender)                                   ? MEND_GRAFT
                                                                      : MEND_NONE;
    *reason = mender.reason;
    draft->reshapes |= *mend && culprit->graft->reshapes;
    return draft->status;
}

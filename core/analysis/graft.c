/* Notes what a culprit's region reads and gives, while the search still knows. */
#include "analysis/parts.h"

typedef VEC(Anchor) Anchors;

/* The type that the model has for a slot of the twin. */
static Status model_dtype(const Analysis *analysis, int slot, DType *dtype) {
    CTX_SCOPE(analysis->cx);
    const Twin *twin = &analysis->twins[CANDIDATE];
    Value *value;
    *dtype = align_link(&analysis->al, slot)->to.outline.dtype;
    if (twin->is_model ||
        twin->model->slots[twin->named[slot]].producer >= analysis->execution->steps_run[CANDIDATE])
        return OK;
    TRY(execution_value(analysis->execution, CANDIDATE, twin->named[slot], &value));
    *dtype = value->dtype;
    return OK;
}

static Status anchor_at(const Analysis *analysis, int slot, const Counterpart *to, Anchor *anchor) {
    const Outline *theirs = &analysis->oracle->outlines[to->base];
    *anchor = (Anchor){slot, *to,
                       !to->layout && to->outline.dtype == theirs->dtype &&
                           shape_equal(&to->outline.shape, &theirs->shape)};
    return model_dtype(analysis, slot, &anchor->dtype);
}

/* The linked slots that do not depend on the region, so that a graft may read them. */
static Status list_anchors(const Analysis *analysis, const Region *region, const Step *edited,
                           Anchors *anchors) {
    CTX_SCOPE(analysis->cx);
    const Alignment *al = &analysis->al;
    bool *after = ctx_scratch(analysis->cx, (size_t)al->plan->slot_count + 1, sizeof(bool));
    NEED(analysis->cx, after);
    for (int slot = 0; slot < al->plan->slot_count; slot++) {
        const Step *step = slot_step(al->plan, slot);
        const Link *link = &al->links[slot];
        Anchor anchor;
        after[slot] = slot == region->slot || (step && step == edited);
        for (int k = 0; step && k < step->input_count; k++)
            after[slot] |= step->inputs[k] >= 0 && after[step->inputs[k]];
        /* A few numbers may equal the baseline's only on these inputs. */
        if (after[slot] || !link->bond || link->to.base > region->to.base ||
            (link->bond == BOND_VALUE && !sketch_tells(&analysis->oracle->sketches[link->to.base])))
            continue;
        TRY(anchor_at(analysis, slot, &link->to, &anchor));
        TRY(vec_push(anchors, anchor, &analysis->cx->err));
    }
    return OK;
}

Status graft_build(const Analysis *analysis, const Region *region, Culprit *culprit) {
    Ctx *cx = analysis->cx;
    const Alignment *al = &analysis->al;
    const Edit *edit = &culprit->edit;
    CLEANUP(vec_free) Anchors anchors = {0};
    Graft *graft = CTX_NEW(cx, Graft, 1);
    NEED(cx, culprit->graft = graft);
    TRY(list_anchors(analysis, region, edit->step, &anchors));
    *graft = (Graft){al->twins, CTX_COPY(cx, &anchors), (int)anchors.count};
    NEED(cx, graft->anchors);
    TRY(anchor_at(analysis, region->slot, &region->to, &graft->end));
    const Link *own = align_link(al, region->slot);
    graft->reshapes = own->failed || !shape_equal(&own->to.outline.shape, &region->to.outline.shape);
    if (!edit->kind)
        return OK;
    int operand = step_input(edit->step, edit->input);
    if (operand >= 0 && edit->base >= 0 && edit->values[edit->input]) {
        CTX_SCOPE(cx);
        Value *theirs;
        TRY(store_get(analysis->oracle->store, edit->base, &theirs));
        graft->operand_plain = value_identical(theirs, edit->values[edit->input]);
    }
    return model_dtype(analysis, operand >= 0 ? operand : MAX(0, step_output(edit->step, 0)),
                       &graft->operand_dtype);
}

/* Rules that give a step something that the baseline's region has. */
#include <math.h>

#include "explain/inquiry.h"
#include "graph/synthesis.h"
#include "ops/nchwc.h"

static const Step *peer_step(const Alignment *al, const Step *step) {
    int peer = step_output(step, 0) >= 0 ? al->twins->pairing.peer[step->outputs[0]] : -1;
    return peer >= 0 ? slot_step(al->theirs->plan, peer) : NULL;
}

static size_t count_of(const Outline *outline) {
    return (size_t)shape_product(&outline->shape, 0, outline->shape.rank);
}

/* Whether an operand is the baseline's but for float32's own rounding. */
static Status operand_agrees(Inquiry *inquiry, int slot, int base, bool *agrees) {
    CTX_SCOPE(inquiry->cx);
    Alignment *al = inquiry->al;
    Value *value;
    double distance;
    *agrees = align_holds(al, slot, base);
    if (*agrees || slot < 0 || base < 0 || align_link(al, slot)->failed)
        return OK;
    TRY(store_get(al->store, slot, &value));
    TRY(align_distance(al, &(Counterpart){base, NULL, al->oracle->outlines[base]}, value, &distance));
    *agrees = distance <= MATCH_DISTANCE;
    return OK;
}

/* In a region of several steps that agrees, weights differ because a converter has reworked them. */
static bool is_beyond_audit(const Inquiry *inquiry, int slot) {
    return inquiry->spelt_out && (slot < 0 || count_of(&align_link(inquiry->al, slot)->to.outline) > 1) &&
           (region_width(inquiry->region, CANDIDATE) > 1 || region_width(inquiry->region, BASELINE) > 1);
}

/* Gives the edit the baseline's constant at one position, if ours differs. */
static Status take_constant(Inquiry *inquiry, Edit *edit, int position, bool crossed) {
    Alignment *al = inquiry->al;
    int slot = step_input(edit->step, position),
        base = step_input(edit->base_step, crossed ? 1 - position : position);
    Value *value = NULL;
    bool agrees;
    if ((slot >= 0 && al->ours->live[slot]) || (base >= 0 && al->theirs->live[base]))
        return OK;
    if (is_beyond_audit(inquiry, slot))
        return OK;
    TRY(operand_agrees(inquiry, slot, base, &agrees));
    if (agrees)
        return OK;
    if (base >= 0)
        TRY(store_get(al->oracle->store, base, &value));
    if (value && position == 1 && nchwc_block(edit->step->node) && step_is(edit->step, "Conv"))
        value = nchwc_weight_from_plain(inquiry->cx, edit->step->node, value);
    edit->base = edit->input < 0 ? base : edit->base;
    return edit_set_input(inquiry->cx, edit, position, value);
}

static Status try_constants_of(Inquiry *inquiry, const Step *step, const Step *base_step) {
    CTX_SCOPE(inquiry->cx);
    bool crossed = pairing_crosses(&inquiry->al->twins->pairing, step, base_step);
    Edit all = edit_of(EDIT_CONSTANT, step, base_step);
    int differing = 0;
    for (int k = 0; k < MAX(step->input_count, base_step->input_count) && inquiry_open(inquiry); k++) {
        Edit one = edit_of(EDIT_CONSTANT, step, base_step);
        TRY(take_constant(inquiry, &one, k, crossed));
        if (one.input < 0)
            continue;
        TRY(inquiry_try(inquiry, &one));
        TRY(take_constant(inquiry, &all, k, crossed));
        differing++;
    }
    return differing > 1 ? inquiry_try(inquiry, &all) : OK;
}

/* The baseline's node as it is, on our operands. */
static Status try_node_of(Inquiry *inquiry, const Step *step, const Step *base_step, EditKind kind,
                          const char *attribute) {
    Edit edit = edit_of(kind, step, base_step);
    edit.attribute = attribute;
    edit.edited = *base_step;
    if (step->body_count || base_step->body_count) {
        edit.edited.inputs = step->inputs, edit.edited.outputs = step->outputs;
        bool fits =
            step->input_count == base_step->input_count && step->output_count == base_step->output_count;
        return fits ? inquiry_try(inquiry, &edit) : OK;
    }
    TRY(step_set_inputs(inquiry->cx, &edit.edited, step->inputs, step->input_count));
    TRY(step_set_outputs(inquiry->cx, &edit.edited, step->outputs, step->output_count));
    return inquiry_try(inquiry, &edit);
}

/* An older form may take other inputs, so it gets the baseline's. */
static Status try_opset_of(Inquiry *inquiry, const Step *step, const Step *base_step) {
    CTX_SCOPE(inquiry->cx);
    Alignment *al = inquiry->al;
    Edit edit = edit_of(EDIT_OPSET, step, base_step);
    edit.edited = *base_step;
    TRY(step_set_outputs(inquiry->cx, &edit.edited, step->outputs, step->output_count));
    EACH_INPUT (base, base_step) {
        bool ours = false;
        Value *value;
        EACH_INPUT (slot, step)
            if (!ours)
                TRY(operand_agrees(inquiry, slot, base, &ours));
        if (!ours)
            return OK;
        TRY(store_get(al->oracle->store, base, &value));
        TRY(edit_set_input(inquiry->cx, &edit, base_at, value));
    }
    edit.input = -1;
    return inquiry_try(inquiry, &edit);
}

static Status try_differences(Inquiry *inquiry, const Step *step, const Step *base_step) {
    const char *first = NULL;
    int cursor = 0, differing = 0;
    for (const char *name;
         (name = op_next_differing_attr(base_step->def, base_step->node, step->def, step->node, &cursor));) {
        if (!op_attr_spec(base_step->def,
                          name)) /* what is an attribute in one opset may be an input in another */
            continue;
        TRY(inquiry_try_attribute(inquiry, step, name,
                                  op_effective_attr(base_step->def, base_step->node, name), base_step));
        first = first ? first : name;
        differing++;
    }
    TRY(try_constants_of(inquiry, step, base_step));
    if (step->def == base_step->def && (differing > 1 || !step_same_bodies(step, base_step)))
        TRY(try_node_of(inquiry, step, base_step, EDIT_ATTRIBUTE, first));
    bool versions =
        step->def != base_step->def && strcmp(op_domain(step->def), op_domain(base_step->def)) == 0;
    return versions && !step->body_count && !inquiry->spelt_out ? try_opset_of(inquiry, step, base_step) : OK;
}

Status rule_counterpart(Inquiry *inquiry, const Step *step) {
    const Step *peer = peer_step(inquiry->al, step);
    if (peer && peer->def && step_same_operator(step, peer))
        TRY(try_differences(inquiry, step, peer));
    EACH_STEP (base_step, inquiry->region, BASELINE)
        if (base_step != peer && base_step->def && step_same_operator(step, base_step) &&
            inquiry_open(inquiry) &&
            (!peer || !step_same_operator(step, peer) || base_step->outputs[0] == inquiry->region->to.base))
            TRY(try_differences(inquiry, step, base_step));
    return OK;
}

/* A fused node's attribute is an attribute of one of the parts, or one of their constants. */
Status rule_borrowed_attribute(Inquiry *inquiry, const Step *step) {
    const Alignment *al = inquiry->al;
    for (const AttrSpec *spec = step->def->attrs; spec && spec->fallback.name; spec++) {
        const char *name = spec->fallback.name;
        EACH_STEP (base_step, inquiry->region, BASELINE) {
            if (!base_step->def || step_same_operator(step, base_step))
                continue;
            if (op_attr_spec(base_step->def, name))
                TRY(inquiry_try_attribute(inquiry, step, name,
                                          op_effective_attr(base_step->def, base_step->node, name),
                                          base_step));
            EACH_INPUT (base, base_step)
                if (!al->theirs->live[base] && al->oracle->sketches[base].count == 1 &&
                    dtype_is_float(al->oracle->outlines[base].dtype))
                    TRY(inquiry_try_attribute(
                        inquiry, step, name,
                        &(Attr){.kind = ATTR_FLOAT, .f = (float)al->oracle->sketches[base].sum}, base_step));
        }
    }
    return OK;
}

/* Offers an operand a baseline value of as many elements, in each layout that has the operand's shape. */
static Status try_value(Inquiry *inquiry, Edit edit, int position, int base) {
    enum { MOST_LAYOUTS = 4 };
    Alignment *al = inquiry->al;
    const Link *link = align_link(al, edit.step->inputs[position]);
    const Outline *theirs = &al->oracle->outlines[base];
    Counterpart to = {base, NULL, link->to.outline};
    Layout layout;
    if (link->failed || theirs->kind != VALUE_TENSOR || to.outline.kind != VALUE_TENSOR ||
        count_of(theirs) != count_of(&to.outline) ||
        dtype_is_float(theirs->dtype) != dtype_is_float(to.outline.dtype) ||
        !dtype_in(theirs->dtype, TYPES_REAL) || !dtype_in(to.outline.dtype, TYPES_REAL))
        return OK;
    edit.base = base;
    for (int cursor = 0, more = true; more && cursor <= MOST_LAYOUTS && inquiry_open(inquiry);
         more = layout_next(&theirs->shape, &to.outline.shape, &cursor, &layout), to.layout = &layout) {
        CTX_SCOPE(inquiry->cx);
        Value *value, *own;
        double distance;
        TRY(align_expected(al, &to, &value));
        TRY(store_get(al->store, edit.step->inputs[position], &own));
        TRY(agreement_distance(inquiry->cx, value, own, &distance));
        Edit tried = edit;
        TRY(edit_set_input(inquiry->cx, &tried, position, value));
        if (distance > MATCH_DISTANCE)
            TRY(inquiry_try(inquiry, &tried));
    }
    return OK;
}

Status rule_borrowed_constant(Inquiry *inquiry, const Step *step) {
    const Alignment *al = inquiry->al;
    EACH_INPUT (slot, step) {
        /* Where the region is large, a constant that the baseline has elsewhere is seldom the wrong one. */
        const Outline *outline = &align_link(al, slot)->to.outline;
        if (al->ours->live[slot] ||
            (inquiry->spelt_out &&
             (count_of(outline) > 1 || !al->ours->fixed[slot] || !dtype_is_float(outline->dtype))) ||
            (align_link(al, slot)->bond && count_of(outline) > 1 &&
             region_width(inquiry->region, BASELINE) > 8))
            continue;
        EACH_STEP (base_step, inquiry->region, BASELINE)
            EACH_INPUT (base, base_step)
                if (!al->theirs->live[base] && !step_hands_on(base_step))
                    TRY(try_value(inquiry, edit_of(EDIT_CONSTANT, step, base_step), slot_at, base));
    }
    return OK;
}

Status rule_borrowed_operator(Inquiry *inquiry, const Step *step) {
    EACH_STEP (base_step, inquiry->region, BASELINE)
        if (base_step->def && !step_same_operator(step, base_step) && !step_hands_on(base_step) &&
            base_step->input_count == step->input_count && inquiry_open(inquiry))
            TRY(try_node_of(inquiry, step, base_step, EDIT_OPERATOR, NULL));
    /* With other operands too, as a Relu for a Clip. */
    const Step *last =
        slot_step(inquiry->al->theirs->plan, inquiry->al->theirs->root[inquiry->region->to.base]);
    if (!last || !last->def || last->body_count || step_same_operator(step, last) ||
        last->input_count == step->input_count)
        return OK;
    Edit edit = edit_of(EDIT_OPERATOR, step, last);
    edit.edited = *last;
    TRY(step_set_outputs(inquiry->cx, &edit.edited, step->outputs, 1));
    int live = 0;
    EACH_INPUT (base, last) {
        Value *value;
        bool own = inquiry->al->theirs->live[base];
        if (own && (live++ || step->input_count > 1 || step->inputs[0] < 0 ||
                    align_link(inquiry->al, step->inputs[0])->failed))
            return OK;
        TRY(store_get(own ? inquiry->al->store : inquiry->al->oracle->store, own ? step->inputs[0] : base,
                      &value));
        TRY(edit_set_input(inquiry->cx, &edit, base_at, value));
    }
    edit.input = -1;
    return inquiry_try(inquiry, &edit);
}

/* Whether the region reads this operand from outside, as a result or in a result's place. */
static bool is_start(const Inquiry *inquiry, int slot) {
    const Alignment *al = inquiry->al;
    return !al->ours->live[slot] || align_link(al, slot)->bond ||
           !slot_step(al->plan, al->ours->root[slot]) || topology_user_count(al->ours, slot) > 1;
}

/* Codes that are read with the wrong scale do come from the right place. */
static bool is_misread(const Inquiry *inquiry, int slot) {
    return step_is(slot_step(inquiry->al->plan, inquiry->al->ours->root[slot]), "Recode");
}

Status rule_wiring(Inquiry *inquiry, const Step *step) {
    const Step *peer = peer_step(inquiry->al, step);
    EACH_INPUT (slot, step)
        if (is_start(inquiry, slot) || (peer && step_same_function(step, peer) && !is_misread(inquiry, slot)))
            VEC_EACH (base, &inquiry->region->starts[BASELINE])
                TRY(try_value(inquiry, edit_of(EDIT_INPUT, step, peer), slot_at, *base));
    return OK;
}

Status rule_missing_step(Inquiry *inquiry, const Step *step) {
    const Alignment *al = inquiry->al;
    EACH_STEP (base_step, inquiry->region, BASELINE)
        EACH_INPUT (base, base_step)
            if (al->theirs->live[base] &&
                !indices_hold(&inquiry->region->starts[BASELINE], al->theirs->root[base]) &&
                !step_hands_on(base_step))
                EACH_INPUT (slot, step)
                    if (is_start(inquiry, slot))
                        TRY(try_value(inquiry, edit_of(EDIT_INSERT, step, base_step), slot_at,
                                      al->theirs->root[base]));
    return OK;
}

/* The baseline region's float constants that have this rank, and fewer elements than `count`. */
static Status list_parts(const Inquiry *inquiry, const Tensor *whole, IntVec *parts) {
    const Alignment *al = inquiry->al;
    EACH_STEP (base_step, inquiry->region, BASELINE)
        EACH_INPUT (base, base_step) {
            const Outline *part = &al->oracle->outlines[base];
            if (al->theirs->fixed[base] && !step_moves(base_step) && part->kind == VALUE_TENSOR &&
                part->dtype == whole->dtype && part->shape.rank == whole->shape.rank && count_of(part) > 1 &&
                count_of(part) < whole->count)
                TRY(vec_push(parts, base, &inquiry->cx->err));
        }
    return OK;
}

/* The part that is nearest to the stretch of `whole` from `start` on, or else any that is left. */
static Status nearest_part(Inquiry *inquiry, Tensor *whole, int axis, int64_t start, const IntVec *parts,
                           Tensor **nearest, double *least) {
    Ctx *cx = inquiry->cx;
    *nearest = NULL, *least = INFINITY;
    VEC_EACH (base, parts) {
        Tensor *part;
        double distance;
        TRY(store_get(inquiry->al->oracle->store, *base, &part));
        for (int turned = 0; turned <= (whole->shape.rank == 2); turned++) {
            NEED(cx, part = turned ? tensor_transpose(cx, part, (int[]){1, 0}) : part);
            int64_t length = part->shape.dims[axis];
            if (start + length > whole->shape.dims[axis] ||
                part->count / (size_t)length != whole->count / (size_t)whole->shape.dims[axis])
                continue;
            Tensor *own = tensor_narrow(cx, whole, axis, start, length);
            Sketch sketch;
            NEED(cx, own);
            TRY(sketch_take(cx, part, &sketch));
            TRY(likeness_distance(cx, part, &sketch, own, INFINITY, &distance));
            /* A part that is only transposed by mistake is still that part, the right way round. */
            bool mistaken = turned && distance <= MATCH_DISTANCE &&
                            part->shape.dims[0] == part->shape.dims[1] && *least > 0 && axis == 1;
            if (distance < *least && mistaken)
                NEED(cx, *nearest = tensor_transpose(cx, part, (int[]){1, 0}));
            else if (distance < *least)
                *nearest = part;
            *least = fmin(*least, distance);
        }
    }
    return OK;
}

/* Packed projections: the baseline's weights side by side. */
Status rule_joined_weights(Inquiry *inquiry, const Step *step) {
    enum { MOST_PARTS = 8 };
    EACH_INPUT (slot, step) {
        CLEANUP(vec_free) IntVec parts = {0};
        Tensor *whole = topology_constant(inquiry->al->ours, slot), *chosen[MOST_PARTS];
        if (!whole || !value_is_float(whole) || align_link(inquiry->al, slot)->bond)
            continue;
        TRY(list_parts(inquiry, whole, &parts));
        for (int axis = MIN(whole->shape.rank, 2) - 1;
             axis >= 0 && parts.count > 1 && parts.count <= 2 * (size_t)MOST_PARTS; axis--) {
            size_t count = 0;
            int64_t start = 0;
            for (double distance; count < MOST_PARTS && start < whole->shape.dims[axis];
                 start += chosen[count++]->shape.dims[axis]) {
                TRY(nearest_part(inquiry, whole, axis, start, &parts, &chosen[count], &distance));
                if (!chosen[count])
                    break;
            }
            if (start == whole->shape.dims[axis] && count > 1)
                TRY(inquiry_try_constant(inquiry, step, slot_at,
                                         tensor_concat(inquiry->cx, chosen, count, axis), -1, NULL));
        }
    }
    return OK;
}

/* A weight into which something was folded has other sizes than the baseline's, but as a rule the same signs.
 */
Status rule_signs(Inquiry *inquiry, const Step *step) {
    Alignment *al = inquiry->al;
    EACH_INPUT (slot, step) {
        Tensor *own = topology_constant(al->ours, slot), *theirs;
        if (!own || own->dtype != DT_F32 || own->kind != VALUE_TENSOR || own->count < 2 ||
            align_link(al, slot)->bond)
            continue;
        EACH_STEP (base_step, inquiry->region, BASELINE) {
            theirs = topology_constant(al->theirs, step_input(base_step, slot_at));
            if (!theirs || !value_is_float(theirs) || !shape_equal(&theirs->shape, &own->shape) ||
                !inquiry_open(inquiry))
                continue;
            CTX_SCOPE(inquiry->cx);
            Tensor *restored = tensor_from(inquiry->cx, DT_F32, &own->shape, own->data);
            size_t changed = 0;
            NEED(inquiry->cx, restored);
            for (size_t k = 0; k < own->count; k++) {
                float *value = (float *)restored->data + k;
                bool wrong = *value * tensor_get(theirs, k) < 0;
                *value = wrong ? -*value : *value;
                changed += wrong;
            }
            if (changed && 3 * changed < own->count)
                TRY(inquiry_try_constant(inquiry, step, slot_at, restored, -1, NULL));
        }
    }
    return OK;
}

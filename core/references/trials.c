#include "references/trials.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "references/parts.h"
#include "tensor/move.h"

enum {
    HORIZON = 200,      /* steps in which a trial must show its effect */
    TRIED_BY_ORDER = 3, /* references for each result */
    BUDGET_RUNS = 6,    /* all trials together cost at most this many inferences... */
    BUDGET_STEPS = 6000 /* ...and this many steps */
};

static Status value_replace(const Hunt *hunt, Stepper *stepper, int slot, int reference,
                            const Layout *layout) {
    Ctx *cx = stepper->cx;
    CTX_SCOPE(cx);
    const Value *own = stepper_value(stepper, slot);
    Tensor *held = hunt->references->items[reference].tensor;
    if (own->kind != VALUE_TENSOR || own->count != held->count)
        return INVALID(cx, "a result changed its size");
    held = layout_apply(cx, layout, held, &own->shape);
    if (held && dtype_in(held->dtype, TYPES_REAL) && dtype_in(own->dtype, TYPES_REAL))
        held = tensor_cast(cx, held, own->dtype);
    NEED(cx, held = tensor_aligned(cx, held));
    if (held->dtype == own->dtype)
        stepper_replace(stepper, slot, held);
    return OK;
}

static Status slot_pass(Hunt *hunt, Stepper *stepper, int slot, bool mended, HuntVisit visit) {
    if (slot < 0 || !stepper_value(stepper, slot))
        return OK;
    int mend = mended ? hunt->mends[slot] : -1;
    if (mend >= 0)
        TRY(value_replace(hunt, stepper, slot, mend, &hunt->references->placements[mend].likeness.layout));
    return visit(hunt, stepper, slot);
}

Status hunt_run(Hunt *hunt, bool mended, HuntVisit visit) {
    const Plan *plan = hunt->plan;
    LOCAL_STEPPER(stepper);
    TRY(stepper_open(&stepper, hunt->references->cx, plan, hunt->inputs));
    hunt->end = hunt->end ? hunt->end : plan->slot_count;
    for (int k = 0; k < plan->input_count; k++)
        TRY(slot_pass(hunt, &stepper, plan->inputs[k], mended, visit));
    for (int slot = 0; !stepper_done(&stepper) && slot < hunt->end;) {
        const Step *step = &plan->steps[stepper.next];
        TRY(stepper_step(&stepper));
        for (int k = 0; k < step->output_count; k++) {
            TRY(slot_pass(hunt, &stepper, step->outputs[k], mended, visit));
            slot = MAX(slot, step->outputs[k]);
        }
    }
    hunt->end = 0;
    return OK;
}

/* Whether the value agrees with a reference that nothing has agreed with yet. */
static Status value_heals(const Hunt *hunt, int tried, Value *value, bool *heals) {
    References *references = hunt->references;
    if (!references_may_match(references, value))
        return OK;
    Sketch sketch;
    TRY(sketch_take(references->cx, value, &sketch));
    for (int r = 0; r < references->count && !*heals; r++) {
        const Sketch *held = &references->sketches[r];
        double limit = reference_limit(references, r);
        if (references->placements[r].standing != STANDING_UNMATCHED || held->lowest >= held->highest ||
            sketch_distance(held, &sketch) > limit ||
            sketch_distance(held, &references->sketches[tried]) <= limit)
            continue;
        Likeness likeness;
        TRY(likeness_measure(references->cx, references->items[r].tensor, held, value, limit, &likeness));
        *heals = likeness.distance <= limit;
    }
    return OK;
}

/* Any activation's input makes its output agree, whichever layer it is tried in. A trial proves
 * something only once the value has met weights or other results, or can go no further. */
typedef enum Reach { UNTOUCHED, TOUCHED, MIXED } Reach;

static Reach step_reach(const Stepper *stepper, const Step *step, const uint8_t *reach) {
    Reach most = UNTOUCHED;
    bool meets = false;
    for (int k = 0; k < step->input_count; k++) {
        const Value *input = step->inputs[k] < 0 ? NULL : stepper_value(stepper, step->inputs[k]);
        if (!input)
            continue;
        most = MAX(most, (Reach)reach[step->inputs[k]]);
        meets |= !reach[step->inputs[k]] && input->count > 1 && !dtype_in(input->dtype, TYPE(DT_I64));
    }
    return most && meets ? MIXED : most;
}

static Status trial_run(Hunt *hunt, const Stepper *from, int slot, int reference, const Layout *layout,
                        bool *heals) {
    Ctx *cx = from->cx;
    CTX_SCOPE(cx);
    LOCAL_STEPPER(fork);
    uint8_t *reach = ctx_scratch(cx, (size_t)hunt->plan->slot_count, 1);
    NEED(cx, reach);
    memset(reach, UNTOUCHED, (size_t)hunt->plan->slot_count);
    reach[slot] = TOUCHED;
    TRY(stepper_fork(from, &fork));
    TRY(value_replace(hunt, &fork, slot, reference, layout));
    for (; !stepper_done(&fork) && fork.next < from->next + HORIZON && !*heals; hunt->trial_steps++) {
        const Step *step = &hunt->plan->steps[fork.next];
        Status status = stepper_step(&fork);
        if (status != OK)
            return status == ERR_INVALID ? OK : status;
        Reach got = step_reach(&fork, step, reach);
        for (int k = 0; k < step->output_count; k++) {
            if (step->outputs[k] < 0)
                continue;
            reach[step->outputs[k]] = (uint8_t)got;
            if (got == MIXED || (got && hunt->plan->slots[step->outputs[k]].is_output))
                TRY(value_heals(hunt, reference, stepper_value(&fork, step->outputs[k]), heals));
        }
    }
    return OK;
}

static bool may_stand_in(const References *references, int r, const Value *value) {
    const Tensor *held = references->items[r].tensor;
    return references->placements[r].standing == STANDING_UNMATCHED &&
           shape_equal(&held->shape, &value->shape) && dtype_is_float(held->dtype) &&
           dtype_is_float(value->dtype);
}

/* The references that follow the latest settled one before this slot are the likeliest to be next. */
static int order_start(const Hunt *hunt, int slot) {
    while (slot >= 0 && hunt->holders[slot] < 0)
        slot--;
    return slot < 0 ? 0 : hunt->holders[slot];
}

static Status trial_make(Hunt *hunt, const Stepper *stepper, int slot, int reference) {
    Placement *placement = &hunt->references->placements[reference];
    Placement tried = placement->slot == slot ? *placement : placement_at(slot);
    bool heals = false;
    if (hunt->trial_steps <= (int64_t)BUDGET_RUNS * hunt->plan->step_count + BUDGET_STEPS)
        TRY(trial_run(hunt, stepper, slot, reference, &tried.likeness.layout, &heals));
    if (heals) {
        *placement = tried;
        hunt->healer = reference;
        hunt->end = slot;
    }
    return OK;
}

static int miss_slot(const Hunt *hunt) {
    return hunt->miss < 0 ? hunt->plan->slot_count : hunt->references->placements[hunt->miss].slot;
}

static Status trial_visit(Hunt *hunt, Stepper *stepper, int slot) {
    References *references = hunt->references;
    Value *value = stepper_value(stepper, slot);
    if (hunt->healer >= 0 || isfinite(hunt->vindication[slot]) || !references_may_match(references, value))
        return OK;
    /* Along a residual path, a result before the fault may be nearer to the reference than its own. */
    if (slot >= miss_slot(hunt))
        return slot == miss_slot(hunt) || may_stand_in(references, hunt->miss, value)
                   ? trial_make(hunt, stepper, slot, hunt->miss)
                   : OK;
    int start = order_start(hunt, slot), tried = 0;
    for (int i = 0; i < 2 * references->count && tried < TRIED_BY_ORDER && hunt->healer < 0; i++) {
        int r = i % 2 ? start + 1 + i / 2 : start - i / 2;
        if (r < 0 || r >= references->count || !may_stand_in(references, r, value))
            continue;
        tried++;
        TRY(trial_make(hunt, stepper, slot, r));
    }
    return OK;
}

/* Nothing follows an output that could heal. It is the next reference, if no other has its form. */
static Status output_visit(Hunt *hunt, Stepper *stepper, int slot) {
    References *references = hunt->references;
    TRY(trial_visit(hunt, stepper, slot));
    const Value *value = stepper_value(stepper, slot);
    if (hunt->healer >= 0 || !hunt->plan->slots[slot].is_output || hunt->holders[slot] >= 0 ||
        value->kind != VALUE_TENSOR)
        return OK;
    int next = -1;
    for (int r = order_start(hunt, slot); r < references->count; r++) {
        const Tensor *held = references->items[r].tensor;
        if (references->placements[r].standing != STANDING_UNMATCHED)
            continue;
        bool fits = shape_equal(&held->shape, &value->shape) &&
                    dtype_is_float(held->dtype) == dtype_is_float(value->dtype);
        if (next < 0 ? !fits : fits && !tensor_same_bits(held, references->items[next].tensor))
            return OK;
        next = next < 0 ? r : next;
    }
    if (next >= 0 && slot < miss_slot(hunt)) {
        references->placements[next] = placement_at(slot);
        hunt->healer = next;
    }
    return OK;
}

Status trials_search(Hunt *hunt, int *wrong) {
    hunt->miss = *wrong;
    hunt->healer = -1;
    hunt->end = MIN(miss_slot(hunt) + HORIZON, hunt->plan->slot_count);
    TRY(hunt_run(hunt, true, output_visit));
    *wrong = hunt->healer >= 0 ? hunt->healer : *wrong;
    return OK;
}

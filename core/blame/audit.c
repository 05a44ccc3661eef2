/* Finds the faults that hide within a match. */
#include "blame/inquiry.h"

/* Whether both are stored as they are used. A computed or quantised one may round by any amount. */
static bool are_plain_weights(const Search *search, int slot, int base) {
    return search->roles[slot].weight >= 0 && search->baseline.roles[base].weight >= 0 &&
           !weight_step(search, slot, base) &&
           dtype_is_float(search->links[slot].dtype) == dtype_is_float(search->baseline.sides[base]->dtype);
}

/* Stretches of one form that differ in a single place: a fault too small, or too well masked, to break the
 * match. */
static Status audit_departure(Search *search, const Departure *departure) {
    const Step *step = slot_step(search->plan, departure->slot),
               *base_step = slot_step(search->baseline.plan, departure->base);
    const Swap swap = {departure->slot, departure->base, .shape = search->links[departure->slot].shape};
    LOCAL_STRETCHES(stretches);
    LOCAL_INQUIRY(inquiry);
    double distance;
    TRY(stretches_collect(search, swap.slot, swap.base, false, &stretches));
    TRY(stretches_replay(search, &stretches, &swap, &(Replay){0}, &distance));
    TRY(inquiry_open(&inquiry, search, &stretches, &swap, distance));
    if (distance == 0 || !step_same_operator(step, base_step) || step->body_count)
        return OK;
    TRY(explain_by_comparing(&inquiry, step, base_step));
    bool stored = false;
    EACH_INPUT (input, step) {
        int base = base_step->inputs[input_at];
        if (base >= 0 && search->plan->slots[input].name == inquiry.culprit.candidate.operand)
            stored = are_plain_weights(search, input, base);
    }
    Cause cause = inquiry.culprit.cause;
    bool certain = cause == CAUSE_ATTRIBUTE || cause == CAUSE_OPSET || (cause == CAUSE_WEIGHT && stored);
    return inquiry.solved && certain ? culprit_record(&inquiry) : OK;
}

/* A fusion that took the wrong epsilon is off by little more than rounding, but the right one does much
 * better. */
static Status audit_fusion(Search *search, int slot) {
    const Swap swap = link_swap(search, slot);
    LOCAL_STRETCHES(stretches);
    LOCAL_INQUIRY(inquiry);
    TRY(stretches_collect(search, slot, swap.base, false, &stretches));
    TRY(inquiry_open(&inquiry, search, &stretches, &swap, search->links[slot].distance));
    if (inquiry.core.count < inquiry.base_core.count)
        TRY(repair_attributes(&inquiry));
    return inquiry.solved ? culprit_record(&inquiry) : OK;
}

/* Whether the two are one operator on the same operands, and still not the same function. */
static Status differ_in_attributes(Search *search, const Step *step, const Step *base_step, bool *differ) {
    int slot = step->outputs[0], base = base_step->outputs[0];
    *differ = step->def && step->def == base_step->def && !step_moves(step) &&
              !step_same_function(step, base_step) && step->input_count == base_step->input_count &&
              slot >= 0 && base >= 0 && search->roles[slot].live && !link_matched(&search->links[slot]) &&

              shape_equal(&search->links[slot].shape, &search->baseline.sides[base]->shape);
    return *differ ? operands_agree(search, step, base_step, false, differ) : OK;
}

Status audit_insides(Search *search, const Stretches *stretches, bool *faulty) {
    size_t known = search->findings->culprits.count;
    VEC_EACH (index, &stretches->candidate.steps)
        VEC_EACH (base_index, &stretches->baseline.steps) {
            const Step *step = &search->plan->steps[*index],
                       *base_step = &search->baseline.plan->steps[*base_index];
            bool differ;
            if (step->forwards || base_step->forwards)
                continue;
            TRY(differ_in_attributes(search, step, base_step, &differ));
            if (differ)
                TRY(audit_departure(search, &(Departure){1, step->outputs[0], base_step->outputs[0]}));
        }
    *faulty = search->findings->culprits.count > known;
    return OK;
}

static Status audit_loose_match(Search *search, int slot) {
    LOCAL_STRETCHES(stretches);
    TRY(stretches_collect(search, slot, search->links[slot].base, false, &stretches));
    bool faulty;
    TRY(audit_insides(search, &stretches, &faulty));
    if (faulty) /* its error must not be ranked as a loss of precision too */
        search->links[slot].match = MATCH_SUBSTITUTE;
    return OK;
}

Status audit_doubt(Search *search, int slot, int depth, bool *doubtful) {
    const Link *link = &search->links[slot];
    *doubtful = false;
    if (link->match != MATCH_VALUE || depth < 4 || link->distance < TOLERANCE_QUANTISED / 4)
        return OK;
    const Swap swap = link_swap(search, slot);
    LOCAL_STRETCHES(stretches);
    LOCAL_INQUIRY(inquiry);
    bool explained;
    TRY(stretches_collect(search, slot, swap.base, false, &stretches));
    TRY(inquiry_open(&inquiry, search, &stretches, &swap, link->distance));
    TRY(precision_explains(&inquiry, &explained));
    *doubtful = !explained && inquiry.base_core.count >= 4;
    return OK;
}

Status audit_match(Search *search, int slot) {
    const Link *link = &search->links[slot];
    const Step *step = slot_step(search->plan, slot);
    if (link->match == MATCH_VALUE && link->distance > 2 * TOLERANCE_FLOAT32)
        TRY(audit_loose_match(search, slot));
    if (link->match != MATCH_VALUE || link->like < 0 || step_moves(step))
        return OK;
    Departure departure;
    int base = link->base;
    while (slot_moved_from(search->baseline.plan, base) >= 0 &&
           shape_equal(&search->baseline.sides[slot_moved_from(search->baseline.plan, base)]->shape,
                       &link->shape))
        base = slot_moved_from(search->baseline.plan, base);
    TRY(stretches_departure(search, slot, base, &departure));
    if (departure.count == 1 && (departure.slot != slot || link->distance > 0))
        TRY(audit_departure(search, &departure));
    bool suspicious = link->distance > TOLERANCE_FLOAT32 / 10 && link->tolerance <= 2 * TOLERANCE_FLOAT32 &&
                      step->def && step->def->attrs;
    return suspicious ? audit_fusion(search, slot) : OK;
}

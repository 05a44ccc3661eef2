#include "align/oracle.h"

Status oracle_open(Ctx *cx, const Plan *plan, Store *store, Oracle *oracle) {
    size_t count = (size_t)plan->slot_count;
    *oracle = (Oracle){plan, store, CTX_NEW(cx, Outline, count + 1), CTX_NEW(cx, Sketch, count + 1),
                       .reach = MATCH_DISTANCE};
    NEED(cx, oracle->outlines && oracle->sketches);
    return OK;
}

Status oracle_survey(Ctx *cx, Oracle *oracle, int end) {
    const Plan *plan = oracle->plan;
    for (int slot = oracle->surveyed; slot < end; oracle->surveyed = ++slot) {
        CTX_SCOPE(cx);
        const Step *step = slot_step(plan, slot);
        Value *value;
        TRY(ctx_check_time(cx));
        TRY(store_get(oracle->store, slot, &value));
        oracle->outlines[slot] = outline_of(value);
        if (step && step_hands_on(step))
            oracle->sketches[slot] = oracle->sketches[step->inputs[slot_position(plan, slot)]];
        else
            TRY(sketch_take(cx, value, &oracle->sketches[slot]));
    }
    return OK;
}

Status oracle_finish(Ctx *cx, Oracle *oracle) {
    if (oracle->finished)
        return OK;
    TRY(oracle_survey(cx, oracle, oracle->plan->slot_count));
    TRY(sketch_index_build(cx, oracle->sketches, oracle->plan->slot_count, &oracle->index));
    oracle->finished = true;
    return OK;
}

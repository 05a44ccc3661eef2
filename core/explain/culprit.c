#include "explain/culprit.h"

enum { MOST_NODES_SHOWN = 48 };

static Status add_source(const Twin *twin, int index, IntVec *sources, Error *err) {
    const Step *step = &twin->plan->steps[index];
    TRY(vec_push(sources, twin->lowered[index], err));
    /* One step of the twin may stand for several: those that decode its weight, and that rescale its result.
     */
    EACH_INPUT (input, step) {
        const Step *maker = slot_step(twin->plan, input);
        const Site *site = twin_site(twin, maker && maker->forwards ? maker->inputs[0] : input);
        if (site && site->stored && site->step)
            TRY(vec_push(sources, (int)(site->step - twin->model->steps), err));
    }
    EACH_OUTPUT (slot, step) {
        const Step *last = slot_step(twin->model, twin->named[slot]);
        TRY(vec_push(sources, (int)(last - twin->model->steps), err));
        /* An Identity may be what is left of a node that belongs here. */
        EACH_READER (reader, twin->model, twin->named[slot])
            if (step_is(&twin->model->steps[*reader], "Identity"))
                TRY(vec_push(sources, *reader, err));
        if (last == twin_source(twin, step))
            continue;
        /* An integer product that ends in a Cast has not been rescaled, which the next node should do. */
        const Slot *result = &twin->model->slots[twin->named[slot]];
        if (step_is(last, "Cast") && (step_flags(twin_source(twin, step)) & OP_QUANTISED) &&
            result->reader_count == 1) {
            last = &twin->model->steps[result->readers[0]];
            TRY(vec_push(sources, result->readers[0], err));
        }
        EACH_INPUT (input, last)
            if (slot_step(twin->model, input))
                TRY(vec_push(sources, twin->model->slots[input].producer, err));
    }
    return OK;
}

Status blamed_fill(Ctx *cx, const Twin *twin, const IntVec *steps, Blamed *blamed) {
    CLEANUP(vec_free) IntVec sources = {0};
    VEC_EACH (index, steps)
        TRY(add_source(twin, *index, &sources, &cx->err));
    indices_sort(&sources);
    size_t count = MIN(sources.count, (size_t)MOST_NODES_SHOWN);
    NEED(cx, blamed->steps = CTX_NEW(cx, const Step *, count + 1));
    blamed->step_count = (int)count;
    for (size_t k = 0; k < count; k++)
        blamed->steps[k] = &twin->model->steps[sources.items[sources.count - count + k]];
    return OK;
}

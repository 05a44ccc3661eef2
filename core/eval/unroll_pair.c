/* Unrolls two models so that they are flat only as far as they take the same way. */
#include "eval/unroll.h"

static size_t bodies_count(const Plan *plan) {
    size_t count = 0;
    for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        for (int k = 0; k < step->body_count; k++)
            count += 1 + bodies_count(step->bodies[k]);
    return count;
}

/* How much of two control nodes to lay flat; -1 for all. */
static int decisions_cut(const Decision *a, const Decision *b) {
    if (a->form != b->form)
        return 0;
    if (a->count == b->count && a->which == b->which)
        return -1;
    return MAX(0, MIN(a->count, b->count) - 1);
}

Status plan_unroll_pair(Ctx *cx, const Plan *const plans[2], Value *const *const inputs[2],
                        Unrolled unrolled[2]) {
    CLEANUP(vec_free) Decisions first = {0};
    CLEANUP(vec_free) Decisions second = {0};
    LOCAL_TABLE(places);
    LOCAL_TABLE(cuts);
    TRY(unroll_with_cuts(cx, plans[0], inputs[0], &cuts, &first, &unrolled[0]));
    TRY(unroll_with_cuts(cx, plans[1], inputs[1], &cuts, &second, &unrolled[1]));
    /* Places are counted, so they mean nothing if one model has had an If folded away. */
    if (bodies_count(plans[0]) != bodies_count(plans[1]))
        return OK;
    for (size_t k = 0; k < first.count; k++)
        TRY(table_set(&places, first.items[k].key, (int)k, &cx->err));
    VEC_EACH (decision, &second) {
        int other = table_get(&places, decision->key);
        int cut = other >= 0 ? decisions_cut(&first.items[other], decision) : -1;
        if (cut >= 0)
            TRY(table_set(&cuts, decision->key, cut, &cx->err));
    }
    for (int side = 0; side < 2 && cuts.count; side++)
        TRY(unroll_with_cuts(cx, plans[side], inputs[side], &cuts, &first, &unrolled[side]));
    return OK;
}

#include "align/alignment.h"

#include <math.h>

#include "base/queue.h"

enum { MOST_USERS = 64, MOST_LOOK_ALIKES = 8 };

Status align_expected(Alignment *al, const Counterpart *to, Value **value) {
    TRY(store_get(al->oracle->store, to->base, value));
    if ((*value)->kind != VALUE_TENSOR)
        return OK;
    NEED(al->cx,
         *value = layout_apply(al->cx, to->layout ? to->layout : &(Layout){0}, *value, &to->outline.shape));
    if ((*value)->dtype != to->outline.dtype)
        NEED(al->cx, *value = tensor_cast(al->cx, *value, to->outline.dtype));
    return OK;
}

static Status supply(void *owner, int slot, Value **value) {
    Alignment *al = owner;
    const Link *link = &al->links[slot];
    if (al->ours->root[slot] != slot)
        return store_get(al->store, al->ours->root[slot], value);
    if (link->bond)
        return align_expected(al, &link->to, value);
    return link->pure ? store_get(al->free, slot, value) : OK;
}

static Status link_set(Alignment *al, int slot, Link link) {
    Link *own = &al->links[slot];
    if (al->trying)
        TRY(vec_push(&al->journal, ((Change){slot, *own}), &al->cx->err));
    if (own->bond)
        al->claims[align_first(al, own->to.base)]--;
    if (link.bond)
        al->claims[align_first(al, link.to.base)]++;
    *own = link;
    return OK;
}

static Link link_same(const Alignment *al, int base, bool pure) {
    return (Link){BOND_SAME, {base, NULL, al->oracle->outlines[base]}, .pure = pure};
}

Status align_open(Alignment *al, Value *const *inputs, size_t budget) {
    Ctx *cx = al->cx;
    const Pairing *pairing = &al->twins->pairing;
    al->ours = &pairing->sides[CANDIDATE], al->theirs = &pairing->sides[BASELINE];
    const Plan *plan = al->plan = al->ours->plan;
    al->links = CTX_NEW(cx, Link, (size_t)plan->slot_count + 1);
    al->claims = CTX_NEW(cx, int, (size_t)al->theirs->plan->slot_count + 1);
    NEED(cx, al->links && al->claims);
    TRY(store_open(cx, plan, inputs, budget, &al->store));
    store_set_supplier(al->store, supply, al);
    for (int slot = 0; slot < plan->slot_count; slot++) {
        CTX_SCOPE(cx);
        Value *value;
        al->links[slot].to.base = -1;
        if (plan->slots[slot].producer >= 0)
            continue;
        TRY(store_get(al->free, slot, &value));
        int base = pairing->same[slot];
        TRY(link_set(al, slot,
                     base >= 0 ? link_same(al, base, true)
                               : (Link){.to = {-1, NULL, outline_of(value)}, .pure = true}));
    }
    for (int index = 0; index < plan->step_count; index++)
        if (!step_hands_on(&plan->steps[index]))
            TRY(queue_push(&al->pending, index, &cx->err));
    return OK;
}

void align_close(Alignment *al) {
    store_close(&al->store);
    vec_free(&al->pending);
    vec_free(&al->journal);
}

bool align_holds(const Alignment *al, int slot, int base) {
    if (slot < 0 || base < 0)
        return slot < 0 && base < 0;
    const Link *link = align_link(al, slot);
    const Outline *theirs = &al->oracle->outlines[base];
    return link->bond && !link->to.layout && align_first(al, link->to.base) == align_first(al, base) &&
           link->to.outline.dtype == theirs->dtype && shape_equal(&link->to.outline.shape, &theirs->shape);
}

bool align_is_own_weight(const Alignment *al, int slot) {
    const Value *weight = topology_constant(al->ours, slot);
    return weight && value_is_float(weight) && weight->count > 1 && !align_link(al, slot)->bond;
}

bool align_is_vindicated(const Alignment *al, int slot) {
    enum { DEEPEST = 8 };
    int slots[DEEPEST] = {slot}, count = 1;
    for (int next = 0; next < count; next++) {
        EACH_USER (user, al->ours, slots[next]) {
            const Step *step = &al->plan->steps[*user];
            int result = step_output(step, 0);
            if (result < 0 || (step_flags(step) & OP_SHAPE_ONLY))
                continue;
            if (al->links[result].bond == BOND_VALUE &&
                sketch_tells(&al->oracle->sketches[al->links[result].to.base]))
                return true;
            if (!al->links[result].bond && count < DEEPEST)
                slots[count++] = result;
        }
    }
    return false;
}

static bool is_same_step(const Alignment *al, const Step *step, const Step *base_step) {
    if (!base_step || step->def != base_step->def)
        return false;
    bool straight = true,
         crossed = (step_flags(step) & OP_COMMUTES) && step->input_count == 2 && base_step->input_count == 2;
    for (int k = 0; straight && k < MAX(step->input_count, base_step->input_count); k++)
        straight = align_holds(al, step_input(step, k), step_input(base_step, k));
    for (int k = 0; !straight && crossed && k < 2; k++)
        crossed = align_holds(al, step->inputs[k], base_step->inputs[1 - k]);
    EACH_OUTPUT (slot, step)
        if (step_output(base_step, slot_at) < 0)
            return false;
    return (straight || crossed) && step_same_function(step, base_step);
}

/* The baseline's step that does the same to the same values, or NULL. */
static const Step *same_step(const Alignment *al, const Step *step) {
    const Pairing *pairing = &al->twins->pairing;
    const Plan *base_plan = al->theirs->plan;
    int rarest = -1;
    EACH_OUTPUT (slot, step) {
        const int guesses[] = {pairing->peer[slot], pairing->same[slot]};
        for (size_t k = 0; k < COUNT_OF(guesses); k++)
            if (guesses[k] >= 0 && is_same_step(al, step, slot_step(base_plan, guesses[k])))
                return slot_step(base_plan, guesses[k]);
    }
    EACH_INPUT (input, step) {
        int base = align_link(al, input)->to.base;
        if (base < 0)
            return NULL;
        if (rarest < 0 || topology_user_count(al->theirs, base) < topology_user_count(al->theirs, rarest))
            rarest = base;
    }
    if (rarest >= 0 && topology_user_count(al->theirs, rarest) <= MOST_USERS)
        EACH_USER (user, al->theirs, rarest)
            if (is_same_step(al, step, &base_plan->steps[*user]))
                return &base_plan->steps[*user];
    return NULL;
}

static Status distance_of(Alignment *al, Value *expected, Value *got, double *distance) {
    Tensor *patched = NULL;
    TRY(agreement_distance(al->cx, expected, got, distance));
    if (*distance > MATCH_DISTANCE && al->mask)
        TRY(agreement_skip_padding(al->cx, al->mask, expected, got, &patched));
    if (patched)
        TRY(agreement_distance(al->cx, expected, patched, distance));
    al->skipped_padding |= patched && *distance <= MATCH_DISTANCE && !al->trying;
    return OK;
}

Status align_distance(Alignment *al, const Counterpart *to, Value *got, double *distance) {
    CTX_SCOPE(al->cx);
    Value *expected;
    *distance = INFINITY;
    if (!got || got->kind != to->outline.kind || !shape_equal(&got->shape, &to->outline.shape) ||
        (dtype_is_float(got->dtype) != dtype_is_float(to->outline.dtype)))
        return OK;
    TRY(align_expected(al, to, &expected));
    return distance_of(al, expected, got, distance);
}

static bool can_stand_in(const Outline *theirs, const Value *value) {
    if (theirs->kind != value->kind || theirs->dtype == value->dtype)
        return theirs->kind == value->kind;
    return value_is_real(value) && dtype_in(theirs->dtype, TYPES_REAL);
}

static Status counterpart_at(Alignment *al, Value *value, int base, double limit, Counterpart *to,
                             double *distance) {
    CTX_SCOPE(al->cx);
    Value *expected;
    Likeness likeness = {INFINITY};
    *to = (Counterpart){base, NULL, outline_of(value)};
    *distance = INFINITY;
    if (!can_stand_in(&al->oracle->outlines[base], value))
        return OK;
    TRY(store_get(al->oracle->store, base, &expected));
    TRY(agreement_find(al->cx, expected, &al->oracle->sketches[base], value, limit, &likeness));
    *distance = likeness.distance;
    if (likeness.layout.shape.rank)
        NEED(al->cx, to->layout = ctx_copy(al->cx, &likeness.layout, 1, sizeof(Layout)));
    return OK;
}

static bool is_counterpart_step(const Alignment *al, int slot, int base) {
    const Step *step = slot_step(al->plan, al->ours->root[slot]),
               *base_step = slot_step(al->theirs->plan, base);
    return step && base_step && step_same_function(step, base_step);
}

static bool reads_reordered(const Alignment *al, int slot) {
    const Step *step = slot_step(al->plan, al->ours->root[slot]);
    return step && step_input(step, 0) >= 0 && align_link(al, step->inputs[0])->to.layout;
}

Status align_counterpart(Alignment *al, int slot, int base, Counterpart *to, double *distance) {
    CTX_SCOPE(al->cx);
    Value *value = NULL;
    const Outline *theirs = &al->oracle->outlines[base];
    if (!align_link(al, slot)->failed)
        TRY(align_own_value(al, slot, &value));
    if (!value || !can_stand_in(theirs, value) || value->kind != VALUE_TENSOR ||
        value->count != (size_t)shape_product(&theirs->shape, 0, theirs->shape.rank)) {
        *to = (Counterpart){base, NULL, *theirs};
    } else {
        TRY(counterpart_at(al, value, base, 1, to, distance));
        if (to->layout && !(*distance < 1) && shape_equal(&value->shape, &theirs->shape) &&
            !reads_reordered(al, slot))
            to->layout = NULL; /* it is closer only by chance */
        /* A value that is no closer in any order may have the wrong shape, which is then the fault. */
        if (!to->layout && value->shape.rank == theirs->shape.rank &&
            (!(*distance < 1) || is_counterpart_step(al, slot, base)))
            to->outline.shape = theirs->shape;
    }
    return align_distance(al, to, value, distance);
}

static Status try_link(Alignment *al, Value *value, int base, Link *link) {
    Link found = {BOND_VALUE};
    double limit = oracle_limit(al->oracle, base);
    TRY(counterpart_at(al, value, base, limit, &found.to, &found.distance));
    if (found.distance > limit && al->mask && shape_equal(&value->shape, &al->oracle->outlines[base].shape) &&
        value->dtype == al->oracle->outlines[base].dtype) {
        found.to.layout = NULL;
        TRY(align_distance(al, &found.to, value, &found.distance));
    }
    if (found.distance <= limit)
        *link = found;
    return OK;
}

/* With padding left out, no sketch finds a result. It then lies shortly after what its operands are linked
 * to. */
static Status seek_after_operands(Alignment *al, const Step *step, Value *value, Link *link) {
    enum { WINDOW = 256 };
    int start = -1, tried = 0;
    EACH_INPUT (input, step)
        if (al->ours->live[input])
            start = MAX(start, align_link(al, input)->to.base);
    for (int base = start + 1; start >= 0 && base < MIN(start + WINDOW, al->theirs->plan->slot_count); base++)
        if (!link->bond && shape_equal(&value->shape, &al->oracle->outlines[base].shape) &&
            tried++ < MOST_LOOK_ALIKES)
            TRY(try_link(al, value, base, link));
    return OK;
}

/* A wrong operator may happen to leave its operand as it is, or to give some earlier result. */
static bool is_coincidence(const Alignment *al, const Step *step, int peer, int base) {
    if (al->oracle->limits && (al->twins->pairing.peer_of[base] >= 0 || al->claims[base]))
        return true;                                    /* a wide limit would let a neighbour take it too */
    if (step_moves(step) && step_input(step, 0) >= 0) { /* moving such a result makes it no more right */
        int source = slot_unmoved(al->plan, step->inputs[0]);
        step = align_link(al, source)->bond ? NULL : slot_step(al->plan, source), peer = -1;
    }
    if (!step || step_carries(step) || step_moves(step))
        return false;
    if (peer >= 0 && al->claims[align_first(al, base)])
        return true;
    EACH_INPUT (input, step)
        if (align_holds(al, input, base))
            return true;
    return false;
}

static Status seek_link(Alignment *al, const Step *step, int slot, Value *value, Link *link) {
    int peer = al->twins->pairing.peer[slot], found[MOST_LOOK_ALIKES];
    Sketch sketch;
    *link = (Link){.to = {-1, NULL, outline_of(value)}};
    if (peer >= 0)
        TRY(try_link(al, value, peer, link));
    if (link->bond)
        return OK;
    TRY(sketch_take(al->cx, value, &sketch));
    if (peer >= 0 &&
        !sketch_tells(&sketch)) /* it would only be chance, and hide where the value went wrong */
        return OK;
    int count = sketch_index_find(&al->oracle->index, &sketch, al->oracle->reach, found, MOST_LOOK_ALIKES);
    for (int plain = 1; plain >= 0; plain--)
        for (int k = 0; k < count && !link->bond; k++)
            if (shape_equal(&value->shape, &al->oracle->outlines[found[k]].shape) == plain &&
                !is_coincidence(al, step, peer, found[k]))
                TRY(try_link(al, value, al->theirs->root[found[k]], link));
    return al->mask && peer < 0 && step->output_count > 1 ? seek_after_operands(al, step, value, link) : OK;
}

static bool operands_are(const Alignment *al, const Step *step, bool *failed) {
    bool pure = true;
    *failed = false;
    EACH_INPUT (input, step) {
        pure &= align_link(al, input)->pure;
        *failed |= align_link(al, input)->failed;
    }
    return pure;
}

static Status step_values(Alignment *al, const Step *step, bool pure, Value ***values) {
    if (!pure)
        return store_run(al->store, step, values);
    NEED(al->cx, *values = values_new(al->cx, step->output_count));
    EACH_OUTPUT (slot, step)
        TRY(store_get(al->free, slot, &(*values)[slot_at]));
    return OK;
}

Status align_own_value(Alignment *al, int slot, Value **value) {
    slot = al->ours->root[slot];
    const Step *step = slot_step(al->plan, slot);
    Value **values;
    bool failed;
    if (!step || al->links[slot].bond <= BOND_SAME)
        return store_get(step ? al->store : al->free, slot, value);
    TRY(step_values(al, step, operands_are(al, step, &failed), &values));
    *value = values[slot_position(al->plan, slot)];
    return OK;
}

static Status link_computed(Alignment *al, const Step *step, int slot, Value *value, bool pure) {
    Link link;
    TRY(seek_link(al, step, slot, value, &link));
    link.pure = pure && !link.bond;
    if (link.bond && !al->trying) {
        CTX_SCOPE(al->cx);
        Value *expected;
        Metrics *metrics = CTX_NEW(al->cx, Metrics, 1);
        NEED(al->cx, metrics);
        TRY(align_expected(al, &link.to, &expected));
        link.pure = pure && link.distance == 0 && value_identical(expected, value);
        link.metrics = metrics_possible(expected, value) ? metrics : NULL;
        if (link.metrics)
            TRY(metrics_measure(al->cx, expected, value, metrics));
    }
    if (!link.bond && !pure)
        store_put(al->store, slot, value);
    return link_set(al, slot, link);
}

static Status align_step(Alignment *al, const Step *step) {
    CTX_SCOPE(al->cx);
    bool failed, pure = operands_are(al, step, &failed);
    const Step *base_step = failed || al->oracle->limits ? NULL : same_step(al, step);
    Value **values = NULL;
    failed |= !base_step && step->body_count && al->trying; /* a whole loop is too much for one trial */
    if (!base_step && !failed) {
        Status status = step_values(al, step, pure, &values);
        failed = status_is_refusal(status);
        TRY(failed ? OK : status);
    }
    EACH_OUTPUT (slot, step) {
        if (al->links[slot].bond == BOND_TRUSTED)
            continue;
        store_forget(al->store, slot);
        TRY(base_step ? link_set(al, slot, link_same(al, base_step->outputs[slot_at], pure))
            : failed  ? link_set(al, slot, (Link){.to.base = -1, .failed = true})
                      : link_computed(al, step, slot, values[slot_at], pure));
    }
    return OK;
}

static Status wake_readers(Alignment *al, int slot, IntVec *queue) {
    EACH_USER (user, al->ours, slot)
        TRY(queue_push(queue, *user, &al->cx->err));
    return OK;
}

static bool link_kept_value(const Link *before, const Link *after) {
    return before->bond && after->bond && before->to.base == after->to.base && !before->to.layout &&
           !after->to.layout && before->pure == after->pure &&
           shape_equal(&before->to.outline.shape, &after->to.outline.shape);
}

/* Walks the first step of a queue. The readers of what changed join the queue, and those slots `fresh`. */
static Status align_queued(Alignment *al, IntVec *queue, Table *fresh, const Step **walked) {
    CTX_SCOPE(al->cx);
    const Step *step = *walked = &al->plan->steps[queue_pop(queue)];
    Link *before = ctx_scratch(al->cx, (size_t)step->output_count + 1, sizeof *before);
    NEED(al->cx, before);
    EACH_OUTPUT (slot, step)
        before[slot_at] = al->links[slot];
    TRY(align_step(al, step));
    EACH_OUTPUT (slot, step) {
        if (link_kept_value(&before[slot_at], &al->links[slot]) || al->links[slot].bond == BOND_TRUSTED)
            continue;
        TRY(wake_readers(al, slot, queue));
        if (fresh)
            TRY(table_set(fresh, (uint64_t)slot, 1, &al->cx->err));
    }
    return OK;
}

Status align_settle(Alignment *al, int until) {
    const Step *step;
    while (al->pending.count && al->pending.items[0] <= until)
        TRY(align_queued(al, &al->pending, NULL, &step));
    return OK;
}

static Status substitute(Alignment *al, int slot, const Counterpart *to, double distance, IntVec *queue) {
    TRY(link_set(al, slot, (Link){BOND_TRUSTED, *to, distance}));
    return wake_readers(al, slot, queue);
}

Status align_trust(Alignment *al, int slot, const Counterpart *to, double distance) {
    return substitute(al, al->ours->root[slot], to, distance, &al->pending);
}

static Status run_trial(Alignment *al, int slot, const Counterpart *to, int most, Verdict *verdict,
                        void *owner, int *settled) {
    CLEANUP(vec_free) IntVec queue = {0};
    LOCAL_TABLE(fresh);
    TRY(table_set(&fresh, (uint64_t)slot, 1, &al->cx->err));
    TRY(substitute(al, slot, to, 0, &queue));
    for (const Step *step; queue.count && most > 0 && *settled < 0; most--) {
        TRY(align_queued(al, &queue, &fresh, &step));
        bool settles = false;
        TRY(verdict(owner, step, &fresh, &settles));
        if (settles)
            *settled = (int)(step - al->plan->steps);
    }
    return OK;
}

Status align_try(Alignment *al, int slot, const Counterpart *to, int most, Verdict *verdict, void *owner,
                 int *settled) {
    *settled = -1;
    al->trying = true;
    Status status = run_trial(al, al->ours->root[slot], to, most, verdict, owner, settled);
    al->trying = false;
    while (al->journal.count) {
        Change change = al->journal.items[--al->journal.count];
        if (change.slot != al->ours->root[slot])
            store_forget(al->store, change.slot);
        TRY(link_set(al, change.slot, change.before));
    }
    return status;
}

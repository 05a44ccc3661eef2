/* Finding the result that each reference is. */
#include "references/parts.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/checked.h"

/* Rounding builds up along a model, so a narrow float gets a few times one operation's share. */
#define ROUNDING_ALLOWANCE 4

/* Sums in another order differ by this much; such distances are ties. */
#define TIE 1e-6

/* Within atol of a reference is agreement only for a result that is recognisably the same tensor. */
#define RECOGNISABLE 0.1

KeyParts key_split(const char *key) {
    enum { MOST_DIGITS = 9 };
    const char *colon = strrchr(key, ':'), *digits = colon;
    while (digits && digits > key && isdigit((unsigned char)digits[-1]))
        digits--;
    if (digits == colon || colon - digits > MOST_DIGITS || digits == key || digits[-1] != ':')
        return (KeyParts){.index = -1};
    return (KeyParts){(int)(digits - 1 - key), strtol(digits, NULL, 10), colon + 1};
}

/* A dump from a float16 or bfloat16 run is often saved as float32, which leaves the low bits clear. */
static DType original_dtype(const Tensor *x) {
    enum { LEAST = 16, MOST = 4096 };
    if (x->dtype != DT_F32 || x->count < LEAST)
        return x->dtype;
    uint32_t used = 0, bits;
    for (size_t i = 0; i < x->count; i += x->count / MOST + 1) {
        memcpy(&bits, (const char *)x->data + i * sizeof bits, sizeof bits);
        used |= bits;
    }
    /* The type's last bit must be in use too, or these are just round numbers. */
    return (used & 0x1FFFF) == 0x10000 ? DT_BF16 : (used & 0x3FFF) == 0x2000 ? DT_F16 : DT_F32;
}

double reference_limit(const References *references, int reference) {
    if (references->rounding[reference] == 0)
        return 0;
    double rounding = MAX(references->rounding[reference], references->model_rounding);
    return MAX(references->items[reference].rtol, ROUNDING_ALLOWANCE * rounding);
}

Status references_open(References *references, Ctx *cx, const Reference *items, int count, bool all_pairs) {
    *references = (References){cx, items, count, .all_pairs = all_pairs};
    references->placements = CTX_NEW(cx, Placement, (size_t)count);
    references->sketches = CTX_NEW(cx, Sketch, (size_t)count);
    references->rounding = CTX_NEW(cx, double, (size_t)count);
    references->found = CTX_NEW(cx, int, (size_t)count);
    NEED(cx, references->placements && references->sketches && references->rounding && references->found);
    for (int r = 0; r < count; r++) {
        TRY(ctx_check_time(cx));
        references->placements[r] = placement_at(-1);
        references->rounding[r] = rounding_distance(original_dtype(items[r].tensor));
        references->widest = MAX(references->widest, reference_limit(references, r));
        TRY(sketch_take(cx, items[r].tensor, &references->sketches[r]));
        TRY(table_set(&references->counts, hash_mix(0, items[r].tensor->count), r, &cx->err));
        TRY(table_set_name(&references->names, items[r].key, r, &cx->err));
    }
    TRY(sketch_index_build(cx, references->sketches, count, &references->index));
    return all_pairs ? pairs_index(references) : OK;
}

void references_close(References *references) {
    vec_free(&references->matches);
    vec_free(&references->brackets);
    table_free(&references->counts);
    table_free(&references->names);
    table_free(&references->forms);
}

bool references_may_match(const References *references, const Value *value) {
    return value && value->kind == VALUE_TENSOR &&
           table_get(&references->counts, hash_mix(0, value->count)) >= 0;
}

Status placement_measure(const References *references, int reference, Value *value, Placement *placement) {
    Ctx *cx = references->cx;
    CTX_SCOPE(cx);
    Tensor *expected =
        layout_apply(cx, &placement->likeness.layout, references->items[reference].tensor, &value->shape);
    NEED(cx, expected);
    return metrics_measure(cx, expected, value, &placement->metrics);
}

/* One value often stands in several results, reshaped or cast. The one in the reference's form is meant. */
static int merit_of(const Reference *reference, const char *name, const Value *value, const Layout *layout) {
    return 8 * (strcmp(reference->key, name) == 0) +
           4 * shape_equal(&reference->tensor->shape, &value->shape) + 2 * (layout->shape.rank == 0) +
           (reference->tensor->dtype == value->dtype);
}

Status placement_offer(References *references, int reference, int slot, const char *name, Value *value,
                       double reach) {
    const Reference *item = &references->items[reference];
    Placement *best = &references->placements[reference], offer = {.slot = slot};
    double known = best->likeness.distance, limit = MIN(reach, known * (1 + TIE));
    if (!metrics_possible(item->tensor, value))
        return OK;
    TRY(likeness_measure(references->cx, item->tensor, &references->sketches[reference], value, limit,
                         &offer.likeness));
    if (offer.likeness.distance > limit)
        return OK;
    offer.merit = merit_of(item, name, value, &offer.likeness.layout);
    if (best->slot >= 0 && offer.likeness.distance >= known * (1 - TIE) && offer.merit <= best->merit)
        return OK;
    TRY(placement_measure(references, reference, value, &offer));
    *best = offer;
    return OK;
}

Status placements_offer(References *references, int slot, const char *name, Value *value, double reach) {
    if (!references_may_match(references, value))
        return OK;
    Sketch sketch;
    TRY(sketch_take(references->cx, value, &sketch));
    double widest = MAX(references->widest, ROUNDING_ALLOWANCE * references->model_rounding);
    int count = sketch_index_find(&references->index, &sketch, MAX(reach, widest), references->found,
                                  references->count);
    for (int i = 0; i < count; i++) {
        int r = references->found[i];
        const Placement *best = &references->placements[r];
        double limit = MAX(reach, reference_limit(references, r));
        if (best->standing == STANDING_UNMATCHED && sketch_distance(&references->sketches[r], &sketch) <=
                                                        MIN(limit, best->likeness.distance * (1 + TIE)))
            TRY(placement_offer(references, r, slot, name, value, limit));
    }
    return OK;
}

bool placement_agrees(const References *references, int reference, const Placement *placement) {
    const Sketch *sketch = &references->sketches[reference];
    double distance = placement->likeness.distance, limit = reference_limit(references, reference);
    double atol = limit > 0 ? references->items[reference].atol : 0;
    if (placement->slot < 0 || placement->metrics.dnan)
        return false;
    if (distance > limit)
        return distance <= RECOGNISABLE && placement->metrics.abs <= atol;
    /* A norm over the whole tensor would hide a few ruined elements. */
    double peak = MAX(fabs(sketch->lowest), fabs(sketch->highest));
    return distance == 0 || sketch->masked || placement->metrics.abs <= atol + 2 * limit * peak;
}

Status references_observe(void *observer, const Side *side, Value *value) {
    References *references = observer;
    if (side->kind == ROW_OUTPUT || value->kind != VALUE_TENSOR)
        return OK;
    if (side->kind == ROW_RESULT && dtype_in(value->dtype, TYPES_FLOAT))
        references->model_rounding = MAX(references->model_rounding, rounding_distance(value->dtype));
    if (side->kind == ROW_RESULT && references->all_pairs)
        TRY(pairs_measure(references, side->slot, value));
    return placements_offer(references, side->slot, side->name, value, 0);
}

Status references_conclude(References *references, const Plan *plan, Value *const *inputs) {
    bool all_agree = true;
    for (int r = 0; r < references->count; r++) {
        Placement *placement = &references->placements[r];
        if (placement_agrees(references, r, placement))
            placement->standing = STANDING_AGREES;
        all_agree &= placement->standing == STANDING_AGREES;
    }
    if (!all_agree)
        TRY(faults_bracket(references, plan, inputs));
    for (int r = 0; r < references->count; r++)
        if (references->placements[r].standing == STANDING_UNMATCHED)
            references->placements[r] = placement_at(-1);
    return OK;
}

int references_count(const References *references, Standing standing) {
    int count = 0;
    for (int r = 0; r < references->count; r++)
        count += references->placements[r].standing == standing;
    return count;
}

bool references_fail(const References *references, bool outputs_expected) {
    int agreeing = references_count(references, STANDING_AGREES);
    if (!agreeing || references_count(references, STANDING_DIFFERS))
        return true;
    /* An exporter folds some layers away. That is harmless if what comes out in the end is right. */
    return agreeing < references->count && !references->outputs_placed && !outputs_expected;
}

#include "eval/store.h"

/* Kept values form a ring in order of use. The entry past the last slot is the ring's anchor. */
typedef struct Entry {
    Value *value;
    bool permanent; /* an initializer or input */
    int pins;       /* steps that wait to read it */
    int older, newer;
} Entry;

struct Store {
    Ctx *cx;
    const Plan *plan;
    size_t budget, bytes;
    StoreSupplier supplier;
    void *owner;
    Entry entries[];
};

Status store_open(Ctx *cx, const Plan *plan, Value *const *inputs, size_t budget, Store **result) {
    int anchor = plan->slot_count;
    Store *store = *result = calloc(1, sizeof *store + ((size_t)anchor + 1) * sizeof(Entry));
    if (!store)
        return FAIL_MEMORY(&cx->err);
    *store = (Store){cx, plan, budget ? budget : SIZE_MAX};
    for (int slot = 0; slot < anchor; slot++)
        store->entries[slot] = (Entry){plan->slots[slot].constant, plan->slots[slot].producer < 0};
    for (int k = 0; k < plan->input_count; k++)
        store->entries[plan->inputs[k]].value = inputs[k];
    store->entries[anchor] = (Entry){.older = anchor, .newer = anchor};
    return OK;
}

void store_close(Store **store) {
    for (int slot = 0; *store && slot < (*store)->plan->slot_count; slot++)
        store_forget(*store, slot);
    free(*store);
    *store = NULL;
}

void store_set_supplier(Store *store, StoreSupplier supplier, void *owner) {
    store->supplier = supplier;
    store->owner = owner;
}

static void ring_remove(Store *store, int slot) {
    const Entry *entry = &store->entries[slot];
    store->entries[entry->older].newer = entry->newer;
    store->entries[entry->newer].older = entry->older;
}

static void ring_add_newest(Store *store, int slot) {
    int anchor = store->plan->slot_count, newest = store->entries[anchor].older;
    store->entries[slot].older = newest;
    store->entries[slot].newer = anchor;
    store->entries[newest].newer = store->entries[anchor].older = slot;
}

void store_forget(Store *store, int slot) {
    Entry *entry = &store->entries[slot];
    if (entry->permanent || !entry->value)
        return;
    ring_remove(store, slot);
    store->bytes -= value_footprint(entry->value);
    value_release(entry->value);
    entry->value = NULL;
}

/* Small values stay: they free little, and a shape may take the whole model to recompute. */
static void store_trim(Store *store, size_t wanted) {
    enum { SMALL_BYTES = 1024 };
    int anchor = store->plan->slot_count, last = store->entries[anchor].older;
    for (int slot = -1; slot != last && store->bytes > wanted;) {
        slot = store->entries[anchor].newer;
        if (store->entries[slot].pins || value_footprint(store->entries[slot].value) <= SMALL_BYTES) {
            ring_remove(store, slot);
            ring_add_newest(store, slot);
        } else {
            store_forget(store, slot);
        }
    }
}

void store_put(Store *store, int slot, Value *value) {
    Entry *entry = &store->entries[slot];
    if (entry->permanent)
        return;
    size_t bytes = value_footprint(value);
    value_retain(value);
    store_forget(store, slot);
    if (store->bytes + bytes > store->budget)
        store_trim(store, store->budget - MIN(bytes, store->budget));
    entry->value = value;
    store->bytes += bytes;
    ring_add_newest(store, slot);
}

Status store_kept(Store *store, int slot, Value **value) {
    *value = NULL;
    if (store->supplier)
        TRY(store->supplier(store->owner, slot, value));
    Entry *entry = &store->entries[slot];
    if (*value || !entry->value)
        return OK;
    if (!entry->permanent) {
        ring_remove(store, slot);
        ring_add_newest(store, slot);
    }
    NEED(store->cx, *value = ctx_hold(store->cx, value_retain(entry->value)));
    return OK;
}

/* A step that waits for its inputs. The first `ready` of them are at hand and pinned. */
typedef struct Pending {
    const Step *step;
    int ready;
} Pending;

typedef VEC(Pending) PendingStack;

static void pending_pop(Store *store, PendingStack *stack) {
    const Pending *top = &stack->items[--stack->count];
    for (int k = 0; k < top->ready; k++)
        if (top->step->inputs[k] >= 0)
            store->entries[top->step->inputs[k]].pins--;
}

/* Takes the top step one input further, or runs it. Chains can be as long as the model, so the stack is our
 * own. */
static Status pending_advance(Store *store, PendingStack *stack) {
    CTX_SCOPE(store->cx);
    Pending *top = &stack->items[stack->count - 1];
    const Step *step = top->step;
    if (top->ready < step->input_count) {
        int slot = step->inputs[top->ready++];
        Value *value;
        if (slot < 0)
            return OK;
        store->entries[slot].pins++;
        TRY(store_kept(store, slot, &value));
        return value ? OK
                     : vec_push(stack, ((Pending){&store->plan->steps[store->plan->slots[slot].producer]}),
                                &store->cx->err);
    }
    Value **outputs;
    TRY(store_run(store, step, &outputs));
    pending_pop(store, stack);
    for (int k = 0; k < step->output_count; k++)
        if (step->outputs[k] >= 0)
            store_put(store, step->outputs[k], outputs[k]);
    return OK;
}

Status store_get(Store *store, int slot, Value **value) {
    TRY(store_kept(store, slot, value));
    if (*value)
        return OK;
    CLEANUP(vec_free) PendingStack stack = {0};
    store->entries[slot].pins++;
    Status status = vec_push(&stack, ((Pending){&store->plan->steps[store->plan->slots[slot].producer]}),
                             &store->cx->err);
    while (status == OK && stack.count)
        status = pending_advance(store, &stack);
    while (stack.count)
        pending_pop(store, &stack);
    store->entries[slot].pins--;
    TRY(status);
    return store_kept(store, slot, value);
}

Status store_run(Store *store, const Step *step, Value ***outputs) {
    Value **inputs = values_new(store->cx, step->input_count + step->output_count);
    NEED(store->cx, inputs);
    for (int k = 0; k < step->input_count; k++) {
        inputs[k] = NULL;
        if (step->inputs[k] >= 0)
            TRY(store_get(store, step->inputs[k], &inputs[k]));
    }
    *outputs = inputs + step->input_count;
    return step_run(store->cx, step, inputs, *outputs);
}

Status store_step(Store *store, Stepper *stepper) {
    CTX_SCOPE(store->cx);
    const Step *step = &stepper->plan->steps[stepper->next];
    for (int k = 0; k < step->input_count; k++) {
        Value *value;
        if (step->inputs[k] < 0 || stepper_value(stepper, step->inputs[k]))
            continue;
        TRY(store_get(store, step->inputs[k], &value));
        stepper_replace(stepper, step->inputs[k], value);
    }
    return stepper_step(stepper);
}

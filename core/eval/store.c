#include "eval/store.h"

#include <unistd.h>

/* A value is light if a few light steps make it again from dear ones. */
enum { DEAR, LIGHT, RINGS };
enum { LONGEST_CHAIN = 6, SMALL_BYTES = 1024 };

/* Kept values form a ring for each kind, in order of use. The entries past the last slot are the anchors. */
typedef struct Entry {
    Value *value;
    bool permanent; /* an initializer or input */
    int pins;       /* steps that wait to read it */
    int chain;      /* light steps since a dear value; 0 for one of those */
    int older, newer;
} Entry;

struct Store {
    Ctx *cx;
    const Plan *plan;
    size_t budget, bytes[RINGS], largest;
    StoreSupplier supplier;
    void *owner;
    Entry entries[];
};

size_t store_budget(const Ctx *cx) {
    size_t memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    return (cx->heap.limit ? MIN(cx->heap.limit, memory) : memory / 2) / 6 + 1;
}

Status store_open(Ctx *cx, const Plan *plan, Value *const *inputs, size_t budget, Store **result) {
    int anchor = plan->slot_count;
    Store *store = *result = calloc(1, sizeof *store + ((size_t)anchor + RINGS) * sizeof(Entry));
    if (!store)
        return FAIL_MEMORY(&cx->err);
    *store = (Store){cx, plan, budget ? budget : SIZE_MAX};
    for (int slot = 0; slot < anchor; slot++)
        store->entries[slot] = (Entry){plan->slots[slot].constant, plan->slots[slot].producer < 0};
    for (int k = 0; k < plan->input_count; k++)
        store->entries[plan->inputs[k]].value = inputs[k];
    for (int k = anchor; k < anchor + RINGS; k++)
        store->entries[k] = (Entry){.older = k, .newer = k};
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

static int ring_of(const Entry *entry) {
    return entry->chain ? LIGHT : DEAR;
}

static void ring_remove(Store *store, int slot) {
    const Entry *entry = &store->entries[slot];
    store->entries[entry->older].newer = entry->newer;
    store->entries[entry->newer].older = entry->older;
}

static void ring_add_newest(Store *store, int slot) {
    int anchor = store->plan->slot_count + ring_of(&store->entries[slot]),
        newest = store->entries[anchor].older;
    store->entries[slot].older = newest;
    store->entries[slot].newer = anchor;
    store->entries[newest].newer = store->entries[anchor].older = slot;
}

void store_forget(Store *store, int slot) {
    Entry *entry = &store->entries[slot];
    if (entry->permanent || !entry->value)
        return;
    ring_remove(store, slot);
    store->bytes[ring_of(entry)] -= value_footprint(entry->value);
    value_release(entry->value);
    entry->value = NULL;
}

static bool is_small(const Value *value) {
    return value_footprint(value) <= SMALL_BYTES;
}

void store_release(Store *store, int slot) {
    if (store->entries[slot].value && !is_small(store->entries[slot].value))
        store_forget(store, slot);
}

/* Whether a run that has come to this step would still hold the value, which takes more than one step to make
 * again. Dropping a residual, for one, would start the model afresh in every block. */
static bool is_awaited(const Store *store, int slot, int position) {
    const Slot *own = &store->plan->slots[slot];
    const Step *step = &store->plan->steps[own->producer];
    bool deep = false;
    for (int k = 0; k < step->input_count; k++)
        deep |= step->inputs[k] >= 0 && !store->entries[step->inputs[k]].permanent;
    bool ahead =
        own->producer <= position && own->reader_count && own->readers[own->reader_count - 1] > position;
    return deep && position >= 0 && (ahead || own->is_output);
}

/* Spares what is awaited at `position`, which is -1 for nothing. */
static void ring_trim(Store *store, int ring, size_t wanted, int position) {
    int anchor = store->plan->slot_count + ring, last = store->entries[anchor].older;
    for (int slot = -1; slot != last && store->bytes[ring] > wanted;) {
        slot = store->entries[anchor].newer;
        if (store->entries[slot].pins || is_small(store->entries[slot].value) ||
            is_awaited(store, slot, position)) {
            ring_remove(store, slot);
            ring_add_newest(store, slot);
        } else {
            store_forget(store, slot);
        }
    }
}

/* Light values go first, but for the few that the next steps will read. */
static void store_trim(Store *store, size_t room, int position) {
    size_t few = MIN(room / 2, LONGEST_CHAIN * store->largest);
    size_t spare = room - MIN(store->bytes[DEAR], room);
    ring_trim(store, LIGHT, MAX(few, spare), position);
    ring_trim(store, DEAR, room - MIN(store->bytes[LIGHT], room), position);
}

/* Awaited values may take it over its budget by half. */
static void store_make_room(Store *store, size_t bytes, int position) {
    size_t budget = store->budget, most = budget + MIN(budget / 2, SIZE_MAX - budget);
    store->largest = MAX(store->largest, bytes);
    store_trim(store, budget - MIN(bytes, budget), position);
    store_trim(store, most - MIN(bytes, most), -1);
}

static int chain_of(const Store *store, int slot, size_t bytes) {
    const Step *step = &store->plan->steps[store->plan->slots[slot].producer];
    if (bytes <= SMALL_BYTES || !(step->forwards || step_flags(step) & (OP_MOVES | OP_LIGHT)))
        return 0;
    int longest = 0;
    for (int k = 0; k < step->input_count; k++)
        longest = step->inputs[k] < 0 ? longest : MAX(longest, store->entries[step->inputs[k]].chain);
    return longest < LONGEST_CHAIN ? longest + 1 : 0;
}

void store_put(Store *store, int slot, Value *value) {
    Entry *entry = &store->entries[slot];
    if (entry->permanent)
        return;
    size_t bytes = value_footprint(value);
    value_retain(value);
    store_forget(store, slot);
    store_make_room(store, bytes, store->plan->slots[slot].producer);
    entry->chain = chain_of(store, slot, bytes);
    entry->value = value;
    store->bytes[ring_of(entry)] += bytes;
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

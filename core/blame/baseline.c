#include "blame/baseline.h"

#include "compare/elements.h"

/* Lists of look-alikes are searched only so far, which keeps matching linear. */
enum { LONGEST_CHAIN = 16, QUANTISATION_REACH = 4 };

/* Samples the bytes: weights are large, and a hit is checked in full anyway. */
static uint64_t content_key(const Value *value) {
    enum { SAMPLES = 16, SAMPLE_BYTES = 64 };
    uint64_t key = hash_bytes(value->shape.dims, (size_t)value->shape.rank * sizeof(int64_t),
                              value->dtype + 64 * value->kind);
    if (value->kind != VALUE_TENSOR || value->dtype == DT_STRING)
        return key;
    size_t bytes = tensor_bytes(value);
    if (bytes <= (size_t)SAMPLES * SAMPLE_BYTES)
        return hash_bytes(value->data, bytes, key);
    for (size_t k = 0; k < SAMPLES; k++)
        key = hash_bytes((const char *)value->data + (bytes - SAMPLE_BYTES) / (SAMPLES - 1) * k, SAMPLE_BYTES,
                         key);
    return key;
}

static Status find_by_key(Baseline *baseline, Value *value, uint64_t key, int *slot) {
    *slot = table_get(&baseline->by_content, key);
    for (int tried = 0; *slot >= 0 && tried < LONGEST_CHAIN;
         tried++, *slot = baseline->known[*slot].next_key) {
        CTX_SCOPE(baseline->cx);
        Value *held;
        if (baseline->known[*slot].dropped)
            continue;
        TRY(store_get(baseline->store, *slot, &held));
        if (elements_identical(baseline->cx, held, value))
            return OK;
    }
    *slot = -1;
    return OK;
}

Status baseline_find_identical(Baseline *baseline, Value *value, int *slot) {
    return find_by_key(baseline, value, content_key(value), slot);
}

static int root_of(const Baseline *baseline, int slot) {
    int same = baseline->known[slot].same, source = slot_moved_from(baseline->plan, slot);
    if (same != slot)
        return baseline_root(baseline, same);
    if (source < 0)
        return slot;
    /* A cast to integers moves its input only if no value changes. */
    bool kept = (step_flags(slot_step(baseline->plan, slot)) & OP_QUANTISED) ||
                sketch_distance(&baseline->sketches[source], &baseline->sketches[slot]) <=
                    MAX(1e-6, rounding_distance(baseline->sides[slot]->dtype));
    return kept ? baseline_root(baseline, source) : slot;
}

static Status baseline_record(Baseline *baseline, int slot, Value *value, int coarse) {
    Ctx *cx = baseline->cx;
    Known *known = &baseline->known[slot];
    uint64_t key = content_key(value);
    int same;
    TRY(find_by_key(baseline, value, key, &same));
    if (same >= 0) {
        *known = (Known){same, baseline->known[same].next_same, -1, .coarse = coarse, .spare = known->spare};
        baseline->known[same].spare &= known->spare;
        baseline->known[same].next_same = slot;
        baseline->sketches[slot] = baseline->sketches[same];
    } else {
        *known =
            (Known){slot, -1, table_get(&baseline->by_content, key), .coarse = coarse, .spare = known->spare};
        TRY(table_set(&baseline->by_content, key, slot, &cx->err));
        TRY(sketch_take(cx, value, &baseline->sketches[slot]));
    }
    NEED(cx, baseline->sides[slot] =
                 side_of_slot(cx, baseline->plan, slot, value, baseline->sketches[slot].summary));
    known->root = root_of(baseline, slot);
    store_put(baseline->store, slot, value);
    return OK;
}

Status baseline_open(Baseline *baseline, Ctx *cx, const Plan *plan, Value *const *inputs, size_t budget) {
    size_t slots = (size_t)plan->slot_count;
    *baseline = (Baseline){cx,
                           plan,
                           roles_assign(cx, plan),
                           .known = CTX_NEW(cx, Known, slots),
                           .sketches = CTX_NEW(cx, Sketch, slots),
                           .sides = CTX_NEW(cx, const Side *, slots),
                           .next_twin = CTX_NEW(cx, int, (size_t)plan->step_count),
                           .visited = CTX_NEW(cx, int, slots)};
    NEED(cx, baseline->roles && baseline->known && baseline->sketches && baseline->sides &&
                 baseline->next_twin && baseline->visited);
    TRY(store_open(cx, plan, inputs, budget, &baseline->store));
    for (int slot = 0; slot < plan->slot_count; slot++) {
        CTX_SCOPE(cx);
        Value *value;
        if (plan->slots[slot].producer >= 0)
            continue;
        TRY(store_get(baseline->store, slot, &value));
        TRY(baseline_record(baseline, slot, value, 0));
    }
    return OK;
}

void baseline_close(Baseline *baseline) {
    store_close(&baseline->store);
    table_free(&baseline->by_content);
    table_free(&baseline->by_step);
}

/* With more than two operands, their order changes the rounding. */
static bool order_is_free(const Step *step) {
    return (step_flags(step) & OP_COMMUTES) && step->input_count == 2;
}

static uint64_t step_key(const Step *step, const int *inputs) {
    uint64_t key = hash_text(step->node->op_type, 0);
    if (order_is_free(step))
        return hash_mix(hash_mix(key, (uint64_t)MIN(inputs[0], inputs[1])),
                        (uint64_t)MAX(inputs[0], inputs[1]));
    return hash_bytes(inputs, (size_t)step->input_count * sizeof(int), key);
}

/* Small values stay, since equal ones are common and must be told to be so. */
static void drop_spare_inputs(Baseline *baseline, int index) {
    enum { SMALL_COUNT = 4096 };
    EACH_INPUT (input, &baseline->plan->steps[index]) {
        const Slot *slot = &baseline->plan->slots[input];
        Known *known = &baseline->known[input];
        if (known->spare && slot->readers[slot->reader_count - 1] == index &&
            baseline->sketches[input].count > SMALL_COUNT) {
            known->dropped = true;
            store_forget(baseline->store, input);
        }
    }
}

Status baseline_step(Baseline *baseline, int index) {
    Ctx *cx = baseline->cx;
    CTX_SCOPE(cx);
    const Step *step = &baseline->plan->steps[index];
    int *inputs = ctx_scratch(cx, (size_t)step->input_count, sizeof(int));
    int coarse = step_flags(step) & OP_QUANTISED ? QUANTISATION_REACH : 0;
    NEED(cx, inputs);
    for (int k = 0; k < step->input_count; k++) {
        inputs[k] = step->inputs[k] < 0 ? -1 : baseline->known[step->inputs[k]].same;
        if (inputs[k] >= 0)
            coarse = MAX(coarse, baseline->known[step->inputs[k]].coarse - !step_moves(step));
    }
    Value **outputs;
    TRY(store_run(baseline->store, step, &outputs));
    EACH_OUTPUT (slot, step)
        TRY(baseline_record(baseline, slot, outputs[slot_at], coarse));
    drop_spare_inputs(baseline, index);
    uint64_t key = step_key(step, inputs);
    baseline->next_twin[index] = table_get(&baseline->by_step, key);
    return table_set(&baseline->by_step, key, index, &cx->err);
}

Status baseline_index(Baseline *baseline) {
    return sketch_index_build(baseline->cx, baseline->sketches, baseline->plan->slot_count, &baseline->index);
}

static bool has_outputs_of(const Step *ours, const Step *theirs) {
    if (ours->output_count != theirs->output_count)
        return false;
    for (int k = 0; k < ours->output_count; k++)
        if ((ours->outputs[k] < 0) != (theirs->outputs[k] < 0))
            return false;
    return true;
}

const Step *baseline_find_twin(const Baseline *baseline, const Step *step, const int *inputs) {
    int index = step->input_count ? table_get(&baseline->by_step, step_key(step, inputs)) : -1;
    for (int tried = 0; index >= 0 && tried < LONGEST_CHAIN; tried++, index = baseline->next_twin[index]) {
        const Step *ours = &baseline->plan->steps[index];
        if (ours->opset == step->opset && step_same_function(ours, step) && has_outputs_of(ours, step))
            return ours;
    }
    return NULL;
}

typedef struct Visit {
    Baseline *baseline;
    int *near, count, most;
} Visit;

static void visit_slot(Visit *visit, int slot) {
    Baseline *baseline = visit->baseline;
    if (visit->count == visit->most || baseline->visited[slot] == baseline->visit)
        return;
    baseline->visited[slot] = baseline->visit;
    visit->near[visit->count++] = slot;
}

int baseline_near(Baseline *baseline, int slot, int *near, int most) {
    const Plan *plan = baseline->plan;
    Visit visit = {baseline, NULL, 0, most};
    visit.near = near;
    baseline->visit++;
    visit_slot(&visit, slot);
    int copy = baseline->known[slot].same;
    for (int tried = 0; copy >= 0 && tried < LONGEST_CHAIN; tried++, copy = baseline->known[copy].next_same)
        visit_slot(&visit, copy);
    visit_slot(&visit, baseline_root(baseline, slot));
    for (int next = 0; next < visit.count && visit.count < most; next++) {
        const Slot *from = &plan->slots[near[next]];
        for (int k = 0; k < MIN(from->reader_count, most); k++)
            EACH_OUTPUT (output, &plan->steps[from->readers[k]])
                if (baseline->roles[output].live)
                    visit_slot(&visit, output);
    }
    return visit.count;
}

#include "align/region.h"

static bool is_boundary(const Region *region, int side, int slot) {
    const Alignment *al = region->al;
    if (side == BASELINE)
        return al->claims[align_first(al, slot)] > 0;
    return al->ours->root[slot] == slot && al->links[slot].bond;
}

static Status collect_side(Region *region, int side, int end) {
    const Topology *topology = region_side(region, side);
    Error *err = &region->al->cx->err;
    CLEANUP(vec_free) IntVec stack = {0};
    LOCAL_TABLE(seen);
    TRY(vec_push(&stack, end, err));
    while (stack.count) {
        int slot = stack.items[--stack.count], index = topology->plan->slots[slot].producer;
        if (index < 0 || (topology->root[slot] != topology->root[end] && is_boundary(region, side, slot))) {
            if (topology->live[slot])
                TRY(vec_push(&region->starts[side], topology->root[slot], err));
        } else if (table_get(&seen, (uint64_t)index) < 0) {
            TRY(table_set(&seen, (uint64_t)index, 1, err));
            TRY(vec_push(&region->steps[side], index, err));
            EACH_INPUT (input, &topology->plan->steps[index])
                TRY(vec_push(&stack, input, err));
        }
    }
    indices_sort(&region->steps[side]);
    indices_sort(&region->starts[side]);
    return OK;
}

Status region_collect(Alignment *al, int slot, const Counterpart *to, Region *region) {
    CTX_SCOPE(al->cx);
    Value *own = NULL;
    region_close(region);
    *region = (Region){al, slot, *to};
    const Link *link = align_link(al, slot);
    region->distance = link->distance;
    if (to != &link->to && !link->failed)
        TRY(align_own_value(al, slot, &own));
    if (to != &link->to)
        TRY(align_distance(al, to, own, &region->distance));
    TRY(collect_side(region, CANDIDATE, slot));
    return collect_side(region, BASELINE, to->base);
}

void region_close(Region *region) {
    for (int side = BASELINE; side <= CANDIDATE; side++) {
        vec_free(&region->steps[side]);
        vec_free(&region->starts[side]);
    }
}

bool step_is_arithmetic(const Topology *topology, const Step *step) {
    EACH_OUTPUT (slot, step)
        if (topology->live[slot] && !step_moves(step))
            return true;
    return false;
}

int region_width(const Region *region, int side) {
    int width = 0;
    EACH_STEP (step, region, side)
        width += step_is_arithmetic(region_side(region, side), step);
    return width;
}

/* Only what the variation changes is computed. The rest comes from the stores. */
typedef struct Replay {
    const Region *region;
    int side;
    const Variation *variation;
    Table places; /* by slot, in `values` */
    VEC(Value *) values;
} Replay;

static void replay_close(Replay *replay) {
    table_free(&replay->places);
    vec_free(&replay->values);
}

static const Site *dithered_site(const Replay *replay, int slot) {
    const Site *site = twin_site(&replay->region->al->twins->sides[replay->side], slot);
    return replay->variation->dither && site_unverified(site) ? site : NULL;
}

static bool is_varied(const Replay *replay, const Step *step) {
    EACH_INPUT (input, step)
        if (table_get(&replay->places, (uint64_t)input) >= 0 || dithered_site(replay, input) ||
            (replay->side == CANDIDATE && align_link(replay->region->al, input)->failed))
            return true;
    return replay->variation->float64 || step == replay->variation->step;
}

static Status cast_inputs(Ctx *cx, const Step *step, Value **inputs, DType from, DType to) {
    for (int k = 0; k < step->input_count; k++)
        if (inputs[k] && inputs[k]->kind == VALUE_TENSOR && inputs[k]->dtype == from)
            NEED(cx, inputs[k] = tensor_cast(cx, inputs[k], to));
    return OK;
}

static Status replay_operand(Replay *replay, int slot, Value **value) {
    Alignment *al = replay->region->al;
    int place = table_get(&replay->places, (uint64_t)slot);
    if (place >= 0)
        *value = replay->values.items[place];
    else if (dithered_site(replay, slot))
        TRY(site_dither(al->cx, &al->twins->sides[replay->side], dithered_site(replay, slot),
                        replay->variation->dither, value));
    else if (replay->side == CANDIDATE && align_link(al, slot)->failed)
        return INVALID(al->cx, "an operand could not be computed");
    else
        TRY(store_get(replay->side == BASELINE ? al->oracle->store : al->store, slot, value));
    return OK;
}

/* An operator that takes only float32 runs in that. */
static Status run_in_float64(Ctx *cx, const Step *step, Value **inputs, Value **outputs) {
    TRY(cast_inputs(cx, step, inputs, DT_F32, DT_F64));
    if (step_is(step, "Cast") && node_attr(step->node, "to")->i == DT_F32) {
        NEED(cx, outputs[0] = value_is_real(inputs[0]) ? tensor_cast(cx, inputs[0], DT_F64) : inputs[0]);
        return OK;
    }
    Status status = step_run(cx, step, inputs, outputs);
    if (!status_is_refusal(status))
        return status;
    TRY(cast_inputs(cx, step, inputs, DT_F64, DT_F32));
    return step_run(cx, step, inputs, outputs);
}

static Status replay_step(Replay *replay, const Step *step) {
    Ctx *cx = replay->region->al->cx;
    const Variation *variation = replay->variation;
    const Step *run = step == variation->step ? variation->edited : step;
    Value **inputs = values_new(cx, run->input_count + run->output_count);
    NEED(cx, inputs);
    Value **outputs = inputs + run->input_count;
    for (int k = 0; k < run->input_count; k++) {
        inputs[k] = step == variation->step && variation->values ? variation->values[k] : NULL;
        if (!inputs[k] && run->inputs[k] >= 0)
            TRY(replay_operand(replay, run->inputs[k], &inputs[k]));
    }
    TRY(variation->float64 ? run_in_float64(cx, run, inputs, outputs) : step_run(cx, run, inputs, outputs));
    EACH_OUTPUT (slot, run) {
        TRY(table_set(&replay->places, (uint64_t)slot, (int)replay->values.count, &cx->err));
        TRY(vec_push(&replay->values, outputs[slot_at], &cx->err));
    }
    return OK;
}

static Status replay_all(Replay *replay, Value **result) {
    const Region *region = replay->region;
    int end = replay->side == BASELINE ? region->to.base : region->slot;
    EACH_STEP (step, region, replay->side)
        if (is_varied(replay, step))
            TRY(replay_step(replay, step));
    if (replay->side == CANDIDATE && table_get(&replay->places, (uint64_t)end) < 0 &&
        !align_link(region->al, end)->failed)
        return align_own_value(region->al, end, result);
    return replay_operand(replay, end, result);
}

Status region_replay(const Region *region, int side, const Variation *variation, Value **result) {
    CLEANUP(replay_close) Replay replay = {region, side, variation};
    Status status = replay_all(&replay, result);
    if (status == OK || status == ERR_MEMORY)
        return status;
    *result = NULL; /* an edit may well ask for a tensor that is too large */
    return ctx_check_time(region->al->cx);
}

/* Experiments: a stretch run again with a change. */
#include "base/rng.h"
#include "blame/stretch.h"

static bool is_float_tensor(const Value *value) {
    return value && value->kind == VALUE_TENSOR && dtype_in(value->dtype, TYPES_FLOAT);
}

/* Quantising really rounds, since its errors are not random where many values fall within one step. */
static Tensor *dithered(Ctx *cx, Tensor *x, const Replay *replay, bool live, uint64_t seed) {
    Sketch sketch;
    Tensor *y = tensor_new(cx, x->dtype, &x->shape);
    if (!y || sketch_take(cx, x, &sketch) != OK)
        return NULL;
    double range =
        live ? fmax(sketch.highest, 0) - fmin(sketch.lowest, 0) : 2 * fmax(-sketch.lowest, sketch.highest);
    range = sketch.masked ? -2 * MASK_LEVEL * 256 : range; /* quantising a mask leaves nothing of the rest */
    double step = replay->dither_bits && x->count > 1 ? range / (ldexp(1, replay->dither_bits) - 1) : 0;
    Rng rng = {seed};
    for (size_t start = 0; start < x->count; start += LANE_BLOCK) {
        double block[LANE_BLOCK];
        size_t count = MIN(LANE_BLOCK, x->count - start), offset = start * dtype_size(x->dtype);
        lane_load(LANE_F64, block, x->dtype, (const char *)x->data + offset, 1, count);
        for (size_t k = 0; k < count; k++) {
            if (!isfinite(block[k]) || block[k] <= MASK_LEVEL)
                continue;
            if (step > 0)
                block[k] = rint(block[k] / step) * step;
            else if (block[k] != rint(block[k]))
                block[k] *= 1 + (2 * rng_uniform(&rng) - 1) * replay->dither;
        }
        lane_store(LANE_F64, block, x->dtype, (char *)y->data + offset, count);
    }
    return y;
}

typedef struct Player {
    Search *search;
    const Replay *replay;
    const Plan *plan;
    Store *store;
    Table places;
    VEC(Value *) values;
} Player;

static void player_close(Player *player) {
    table_free(&player->places);
    vec_free(&player->values);
}

static Status player_get(Player *player, int slot, Value **value) {
    const Replay *replay = player->replay;
    int place = table_get(&player->places, (uint64_t)slot);
    if (replay->value && !replay->edited && slot == replay->slot)
        *value = replay->value;
    else if (place >= 0)
        *value = player->values.items[place];
    else if (replay->widen && player->search->links[slot].like >= 0 &&
             dtype_is_float(player->search->links[slot].dtype))
        TRY(link_expected(player->search, &player->search->links[slot], value));
    else
        TRY(store_get(player->store, slot, value));
    if (replay->widen && is_float_tensor(*value) && (*value)->dtype != DT_F64)
        *value = tensor_cast(player->search->cx, *value, DT_F32);
    else if ((replay->dither || replay->dither_bits) && is_float_tensor(*value) &&
             (*value)->count >= (player->search->baseline.roles[slot].live ? 1 : 16))
        *value = dithered(player->search->cx, *value, replay, player->search->baseline.roles[slot].live,
                          (uint64_t)slot);
    NEED(player->search->cx, *value);
    return OK;
}

static Status player_step(Player *player, const Step *step) {
    Ctx *cx = player->search->cx;
    const Replay *replay = player->replay;
    bool edited = step == replay->original;
    step = edited ? replay->edited : step;
    Value **inputs = values_new(cx, step->input_count + step->output_count);
    NEED(cx, inputs);
    Value **outputs = inputs + step->input_count;
    for (int k = 0; k < step->input_count; k++) {
        inputs[k] = edited && k == replay->operand ? replay->value : NULL;
        if (!inputs[k] && step->inputs[k] >= 0)
            TRY(player_get(player, step->inputs[k], &inputs[k]));
    }
    TRY(step_run(cx, step, inputs, outputs));
    if (replay->widen && step_moves(step) && !step->forwards && is_float_tensor(inputs[0]) &&
        is_float_tensor(outputs[0]) && inputs[0]->dtype != outputs[0]->dtype)
        outputs[0] = inputs[0];
    EACH_OUTPUT (slot, step) {
        TRY(table_set(&player->places, (uint64_t)slot, (int)player->values.count, &cx->err));
        TRY(vec_push(&player->values, outputs[slot_at], &cx->err));
    }
    return OK;
}

Status stretches_replay(Search *search, const Stretches *stretches, const Swap *swap, const Replay *replay,
                        double *distance) {
    Ctx *cx = search->cx;
    CTX_SCOPE(cx);
    bool of_baseline = replay->of_baseline;
    const Stretch *stretch = of_baseline ? &stretches->baseline : &stretches->candidate;
    CLEANUP(player_close)
    Player player = {search, replay, of_baseline ? search->baseline.plan : search->plan,
                     of_baseline ? search->baseline.store : search->store};
    *distance = INFINITY;
    /* With nothing changed, an unmatched end is still in the store. */
    bool stored = !of_baseline && !replay->edited && !replay->value && !replay->widen &&
                  !link_matched(&search->links[stretch->end]);
    for (size_t k = 0; k < stretch->steps.count && !stored; k++) {
        Status status = player_step(&player, &player.plan->steps[stretch->steps.items[k]]);
        if (status_is_refusal(status))
            return OK;
        TRY(status);
    }
    Value *got, *expected;
    TRY(player_get(&player, stretch->end, &got));
    TRY(of_baseline ? store_get(search->baseline.store, swap->base, &expected)
                    : swap_value(search, swap, &expected));
    if (!of_baseline)
        NEED(cx, got = link_real_value(cx, &search->links[stretch->end], got));
    /* Where the shape was the fault, only the right shape is a repair. */
    if (!of_baseline && !shape_equal(&swap->shape, &search->links[stretch->end].shape) &&
        !shape_equal(&swap->shape, &got->shape))
        return OK;
    return likeness_distance(cx, expected, &search->baseline.sketches[swap->base], got, INFINITY, distance);
}

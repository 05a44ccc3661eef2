/* Losses of precision: naming their kind, and ranking them by harm. */
#include "blame/inquiry.h"
#include "blame/results.h"

enum { MOST_LISTED = 10 };

static bool overflows(const Search *search, int slot) {
    const Link *link = &search->links[slot];
    const Sketch *base = &search->baseline.sketches[link->base];
    const DTypeInfo *info = dtype_info(link->dtype);
    return dtype_is_float(link->dtype) && (base->highest > info->highest || base->lowest < info->lowest);
}

static bool flushes(const Search *search, int slot) {
    const Link *link = &search->links[slot];
    return dtype_is_float(link->dtype) && dtype_size(link->dtype) < 4 &&
           link->sketch.zeros > search->baseline.sketches[link->base].zeros;
}

/* The unmatched inside of a stretch in which an infinity first appears, or -1. */
static int inner_overflow(const Search *search, int slot, int depth) {
    const Step *step = slot_step(search->plan, slot);
    int found = -1;
    EACH_INPUT (input, step) {
        const Link *link = &search->links[input];
        if (found < 0 && depth && !link_matched(link) && search->roles[input].live &&
            slot_step(search->plan, input)) {
            found = inner_overflow(search, input, depth - 1);
            found = found < 0 && link->sketch.special ? input : found;
        }
    }
    return found;
}

/* A value that its dtype cannot hold spoils what follows even after resynchronising, so a large
 * error goes back to the first such value behind it. */
static int origin_of(const Search *search, int slot, Cause *cause) {
    *cause = overflows(search, slot) ? CAUSE_OVERFLOW : CAUSE_ROUNDING;
    for (bool moved = true; moved && slot_step(search->plan, slot);) {
        const Link *link = &search->links[slot];
        int from = slot;
        moved = false;
        if (link->distance <= link->tolerance && *cause == CAUSE_ROUNDING)
            break;
        EACH_INPUT (input, slot_step(search->plan, from)) {
            if (moved || !link_matched(&search->links[input]) || !search->roles[input].live)
                continue;
            bool over = overflows(search, input);
            moved = over || (*cause == CAUSE_ROUNDING && flushes(search, input) && !isfinite(link->distance));
            if (moved) {
                *cause = over ? CAUSE_OVERFLOW : CAUSE_UNDERFLOW;
                slot = input;
            }
        }
    }
    return slot;
}

typedef struct Loss {
    int slot;
    Cause cause;
    double error, harm;
} Loss;

typedef VEC(Loss) Losses;

static Cause own_cause(const Search *search, int slot) {
    const Link *link = &search->links[slot];
    const Sketch *base = &search->baseline.sketches[link->base];
    if (link->distance > link->tolerance && dtype_is_float(link->dtype) && dtype_size(link->dtype) < 4) {
        if (link->sketch.special > base->special || inner_overflow(search, slot, 8) >= 0)
            return CAUSE_OVERFLOW;
        if (flushes(search, slot))
            return CAUSE_UNDERFLOW;
    }
    /* Rounding moves the ends of the range by half a step at most. */
    double margin = 0.05 * (base->highest - base->lowest);
    bool clipped =
        link->sketch.highest < base->highest - margin || link->sketch.lowest > base->lowest + margin;
    bool quantises = step_flags(slot_step(search->plan, slot)) & OP_QUANTISED;
    return quantises && clipped ? CAUSE_SATURATION : CAUSE_ROUNDING;
}

static bool an_output_fails(const Search *search, const Actual *actual) {
    for (int k = 0; k < search->plan->output_count; k++) {
        int slot = search->plan->outputs[k].slot;
        if (search->goals[slot] >= 0 && actual[slot].side && !actual[slot].agrees)
            return true;
    }
    return false;
}

/* Full-precision rounding is listed only when it is all there is to blame for a failing output. */
static Status gather_losses(const Search *search, bool any_rounding, Losses *losses) {
    LOCAL_TABLE(by_origin);
    for (int slot = 0; slot < search->plan->slot_count; slot++) {
        const Link *link = &search->links[slot];
        bool lossy = (link->match == MATCH_VALUE || link->match == MATCH_SIBLING) && link->distance > 0 &&
                     search->roles[slot].live;
        if (!lossy || !slot_step(search->plan, slot) ||
            (!any_rounding && link->distance <= 2 * TOLERANCE_FLOAT32))
            continue;
        Loss loss = {.error = link->distance, .harm = NAN};
        loss.slot = origin_of(search, slot, &loss.cause);
        if (!slot_step(search->plan, loss.slot))
            loss.slot = slot;
        if (loss.cause == CAUSE_ROUNDING)
            loss.cause = own_cause(search, slot);
        uint64_t key = hash_mix(0, (uintptr_t)slot_step(search->plan, loss.slot)->origin);
        int place = table_get(&by_origin, key);
        if (place < 0) {
            TRY(table_set(&by_origin, key, (int)losses->count, &search->cx->err));
            TRY(vec_push(losses, loss, &search->cx->err));
        } else if (loss.error > losses->items[place].error) {
            losses->items[place] = loss;
        }
    }
    return OK;
}

/* The measured ones by harm, then the others by their own error. */
static int loss_order(const void *first, const void *second) {
    const Loss *a = first, *b = second;
    if (isnan(a->harm) != isnan(b->harm))
        return isnan(a->harm) ? 1 : -1;
    if (a->harm < b->harm || a->harm > b->harm)
        return a->harm > b->harm ? -1 : 1;
    if (a->error != b->error)
        return a->error > b->error ? -1 : 1;
    return a->slot - b->slot;
}

/* Each measurement costs up to one inference, so small models get more of them than were asked for. */
static size_t trials_for(const Search *search) {
    size_t elements = 1, asked = (size_t)search->comparison->harm_trials;
    for (int base = 0; base < search->baseline.plan->slot_count; base++)
        elements += search->baseline.sketches[base].count + 1000;
    return asked ? MAX(asked, MIN(200, 30000000 / elements)) : 0;
}

/* Follows the damage in the free-running pass: to the first result that is ruined by it. */
static void describe_ruin(const Search *search, const Actual *actual, int slot, Text *text) {
    const Plan *plan = search->plan;
    for (int steps = 1; plan->slots[slot].reader_count && steps < 64; steps++) {
        int next = -1;
        EACH_READER (reader, plan, slot)
            EACH_OUTPUT (output, &plan->steps[*reader])
                if (actual[output].side && search->roles[output].live &&
                    (next < 0 || actual[output].ruin > actual[next].ruin))
                    next = output;
        if (next < 0)
            return;
        slot = next;
        if (actual[slot].ruin >= RUIN_ZERO) {
            text_printf(text, "; the result turns to %s %d node%s later",
                        actual[slot].ruin == RUIN_ZERO ? "zero" : "NaN", steps, steps == 1 ? "" : "s");
            return;
        }
    }
}

static void describe_loss(const Search *search, const Loss *loss, const Actual *actual, Text *text) {
    const Link *link = &search->links[loss->slot];
    const Sketch *base = &search->baseline.sketches[link->base];
    const DTypeInfo *info = dtype_info(link->dtype);
    int inner = inner_overflow(search, loss->slot, 8);
    if (loss->cause == CAUSE_OVERFLOW && overflows(search, loss->slot)) {
        text_printf(text, " overflows %s: its result reaches %.6g, and the largest %s is %.6g", info->name,
                    fmax(base->highest, -base->lowest), info->name, info->highest);
    } else if (loss->cause == CAUSE_OVERFLOW) {
        text_printf(text, " overflows %s on the way", info->name);
        if (inner >= 0) {
            text_add(text, ", in ");
            step_describe(slot_step(search->plan, inner), text);
        }
    } else if (loss->cause == CAUSE_UNDERFLOW) {
        text_printf(text, " underflows %s: %zu of its %zu values turn to zero", info->name,
                    link->sketch.zeros - base->zeros, base->count);
    } else if (loss->cause == CAUSE_SATURATION) {
        text_printf(text, " saturates: it gives %.4g to %.4g, and the baseline %.4g to %.4g",
                    link->sketch.lowest, link->sketch.highest, base->lowest, base->highest);
    } else {
        bool quantised = link->tolerance >= TOLERANCE_QUANTISED && dtype_size(link->dtype) != 2;
        text_printf(text, " is off by %.2g%% from %s%s", 100 * link->distance,
                    quantised ? "quantisation" : "rounding in ", quantised ? "" : info->name);
    }
    if (loss->cause == CAUSE_OVERFLOW || loss->cause == CAUSE_UNDERFLOW)
        describe_ruin(search, actual, loss->slot, text);
}

static Status describe_channel(Search *search, int slot, Inquiry *inquiry) {
    CTX_SCOPE(search->cx);
    Value *got, *expected;
    Channel *channel = &inquiry->culprit.channel;
    TRY(link_own_value(search, slot, &got));
    TRY(link_expected(search, &search->links[slot], &expected));
    NEED(search->cx, got = link_real_value(search->cx, &search->links[slot], got));
    TRY(difference_worst_channel(search->cx, expected, got, channel));
    if (channel->found)
        text_printf(&inquiry->message, "; channel %lld of axis %d is off by %.0f%%",
                    (long long)channel->index, channel->axis, 100 * channel->error);
    return OK;
}

static Status keep_name(Ctx *cx, NameList *names, const Step *step) {
    bool listed = !step || !*step->node->name;
    VEC_EACH (kept, names)
        listed = listed || strcmp(*kept, step->node->name) == 0;
    return listed ? OK : vec_push(names, step->node->name, &cx->err);
}

/* The nodes to leave in float32: a stretch's arithmetic, or else the nodes whose results it rounds. */
static Status keep_in_float32(Ctx *cx, const Plan *plan, const Stretch *stretch, const IntVec *core,
                              NameList *names) {
    bool has_arithmetic = core->count && !step_moves(&plan->steps[core->items[0]]);
    if (has_arithmetic)
        VEC_EACH (index, core)
            TRY(keep_name(cx, names, &plan->steps[*index]));
    else
        VEC_EACH (start, &stretch->starts)
            TRY(keep_name(cx, names, slot_step(plan, *start)));
    return OK;
}

/* Of a quantised stretch, the step that works on the integers says most. */
static const Step *lossy_step(const Inquiry *inquiry) {
    const Plan *plan = inquiry->search->plan;
    const Step *lossy = slot_step(plan, inquiry->swap->slot);
    VEC_EACH (index, &inquiry->core) {
        const Step *step = &plan->steps[*index];
        if ((step_flags(step) & OP_QUANTISED) && !step_moves(step))
            lossy = step;
    }
    return lossy;
}

static Status record_loss(Search *search, const Loss *loss, const Actual *actual, bool worth_keeping) {
    const Swap swap = link_swap(search, loss->slot);
    LOCAL_STRETCHES(stretches);
    LOCAL_INQUIRY(inquiry);
    TRY(stretches_collect(search, swap.slot, swap.base, false, &stretches));
    TRY(inquiry_open(&inquiry, search, &stretches, &swap, search->links[loss->slot].distance));
    inquiry_solve(&inquiry, loss->cause, lossy_step(&inquiry), slot_step(search->baseline.plan, swap.base));
    inquiry.culprit.harm = loss->harm;
    describe_loss(search, loss, actual, &inquiry.message);
    if (loss->cause == CAUSE_ROUNDING || loss->cause == CAUSE_SATURATION) {
        TRY(describe_channel(search, loss->slot, &inquiry));
        if (isfinite(loss->harm))
            text_printf(&inquiry.message, "; that alone moves the outputs by %.2g%%", 100 * loss->harm);
    }
    if (loss->harm > 1000 * loss->error && loss->error <= 2 * TOLERANCE_FLOAT32)
        text_add(&inquiry.message, ", as a later node amplifies it");
    if (worth_keeping && search->links[loss->slot].tolerance > 2 * TOLERANCE_FLOAT32) {
        Findings *findings = search->findings;
        TRY(keep_in_float32(search->cx, search->plan, &stretches.candidate, &inquiry.core,
                            &findings->keep_float32));
        TRY(keep_in_float32(search->cx, search->baseline.plan, &stretches.baseline, &inquiry.base_core,
                            &findings->keep_float32_baseline));
    }
    return culprit_record(&inquiry);
}

Status losses_rank(Search *search, const Actual *actual) {
    CLEANUP(vec_free) Losses losses = {0};
    TRY(gather_losses(search, an_output_fails(search, actual) && !search->findings->culprits.count, &losses));
    if (!losses.count)
        return OK;
    qsort(losses.items, losses.count, sizeof(Loss), loss_order);
    size_t trials = MIN(losses.count, trials_for(search));
    for (size_t k = 0; k < trials; k++) {
        search->comparison->tell(search->comparison->listener, "harm", (double)k / (double)trials);
        TRY(harm_measure(search, losses.items[k].slot, &losses.items[k].harm));
    }
    qsort(losses.items, losses.count, sizeof(Loss), loss_order);
    for (size_t k = 0; k < MIN(losses.count, MAX(MOST_LISTED, (size_t)search->comparison->harm_trials));
         k++) {
        const Loss *loss = &losses.items[k];
        if (loss->harm != 0 || loss->cause != CAUSE_ROUNDING)
            TRY(record_loss(search, loss, actual, !(loss->harm < fmin(0.01, losses.items[0].harm / 4))));
    }
    return OK;
}

/* Lists the rows of a graph alignment, with the models' own values. They follow the baseline's order, and
 * what only the candidate has stands before the first pair that it leads to. */
#include <math.h>

#include "analysis/parts.h"

enum { ITERATIONS_SHOWN = 2 };

typedef struct Lister {
    Ctx *cx;
    Analysis *analysis;
    const Pairs *pairs;
    const Plan *models[2];
    const Side **sides[2]; /* by slot, once they are made */
    int *culprits;         /* by candidate slot, as Row has it */
    Table shown;           /* how many rows each node of a loop has had */
} Lister;

static void lister_close(Lister *lister) {
    table_free(&lister->shown);
}

static bool was_computed(const Lister *lister, int side, int slot) {
    return slot >= 0 &&
           lister->models[side]->slots[slot].producer < lister->analysis->execution->steps_run[side];
}

/* The baseline twin's slot that is known to have this value, or -1. */
static int surveyed_as(const Lister *lister, int side, int slot) {
    const Analysis *analysis = lister->analysis;
    int own = analysis->execution->real[side] ? -1 : analysis->twins[side].slot_of[slot];
    return side == BASELINE || own < 0 ? own : analysis->execution->same[own];
}

static Status note_quantisation(const Lister *lister, int side, Side *made) {
    Encoding encoding = lister->analysis->twins[side].encodings[made->slot];
    const Slot *slots = lister->models[side]->slots;
    const Tensor *scale = encoding.scale >= 0 && encoding.times < 0 ? slots[encoding.scale].constant : NULL;
    const Tensor *zero = encoding.zero >= 0 ? slots[encoding.zero].constant : NULL;
    if (!scale || scale->count != 1 || (encoding.zero >= 0 && (!zero || zero->count != 1)))
        return OK;
    Quantisation own = {tensor_get(scale, 0), zero ? tensor_get(zero, 0) : 0};
    own.low = (dtype_info(made->dtype)->lowest - own.zero) * own.scale,
    own.high = (dtype_info(made->dtype)->highest - own.zero) * own.scale;
    NEED(lister->cx, made->quantisation = ctx_copy(lister->cx, &own, 1, sizeof own));
    return OK;
}

static Status side_of(Lister *lister, int side, int slot, const Side **made) {
    CTX_SCOPE(lister->cx);
    const Oracle *oracle = lister->analysis->oracle;
    int known = surveyed_as(lister, side, slot);
    Value *value;
    if (!lister->sides[side][slot] && known >= 0) {
        const Outline *outline = &oracle->outlines[known];
        lister->sides[side][slot] = side_of_slot(lister->cx, lister->models[side], slot,
                                                 &(Value){outline->kind, outline->dtype, outline->shape},
                                                 oracle->sketches[known].summary);
    } else if (!lister->sides[side][slot]) {
        TRY(execution_value(lister->analysis->execution, side, slot, &value));
        Side *own = side_of_value(lister->cx, lister->models[side], slot, value);
        NEED(lister->cx, lister->sides[side][slot] = own);
        TRY(note_quantisation(lister, side, own));
    }
    NEED(lister->cx, *made = lister->sides[side][slot]);
    return OK;
}

/* Codes are compared as the real values that they stand for. NULL if those are not known. */
static Status real_value(const Lister *lister, int side, int slot, Value **value) {
    const Twin *twin = &lister->analysis->twins[side];
    TRY(execution_value(lister->analysis->execution, side, slot, value));
    if (twin->encodings[slot].scale >= 0 && value_is_real(*value))
        return twin_decode(lister->cx, twin, twin->encodings[slot], *value, value);
    return OK;
}

static const Metrics *metrics_of_equals(Ctx *cx, size_t count) {
    return ctx_copy(cx, &(Metrics){.n = count, .cosine = 1, .snr_db = INFINITY}, 1, sizeof(Metrics));
}

static Status measure(Ctx *cx, Value *expected, Value *got, const Metrics **measured) {
    if (!expected || !got || !metrics_possible(expected, got))
        return OK;
    Metrics *metrics = CTX_NEW(cx, Metrics, 1);
    NEED(cx, *measured = metrics);
    return metrics_measure(cx, expected, got, metrics);
}

static Status mark_by_tolerance(const Lister *lister, Value *expected, Value *got, Row *row) {
    const Metrics *metrics = row->metrics;
    Tolerance tolerance = tolerance_for(lister->analysis->execution->comparison->tolerance, expected);
    bool floats = got->kind != VALUE_TENSOR || dtype_is_float(got->dtype);
    bool within = !metrics->dnan && metrics->abs <= (floats ? tolerance.atol : 0);
    if (!within && !metrics->dnan && floats && metrics->l2 <= 8 * (tolerance.rtol + tolerance.atol)) {
        TRY(judge_within(lister->cx, expected, got, tolerance.atol, tolerance.rtol, &within));
    }
    row->mark = within ? '=' : '~';
    return OK;
}

/* The difference between the twins at this result, from the baseline's values before it. */
static Status measure_locally(const Lister *lister, int slot, Row *row) {
    Alignment *al = &lister->analysis->al;
    const Link *link = analysis_link(lister->analysis, slot);
    int own = lister->analysis->twins[CANDIDATE].slot_of[slot];
    Value *expected, *got;
    if (!link || !link->bond)
        return OK;
    if (link->bond == BOND_SAME || al->ours->root[own] != own) {
        NEED(lister->cx,
             row->local_metrics = metrics_of_equals(lister->cx, al->oracle->sketches[link->to.base].count));
        return OK;
    }
    if ((row->local_metrics = link->metrics))
        return OK;
    TRY(align_expected(al, &link->to, &expected));
    Status status = align_own_value(al, own, &got);
    return status == OK                ? measure(lister->cx, expected, got, &row->local_metrics)
           : status_is_refusal(status) ? OK
                                       : status;
}

static Status measure_pair(const Lister *lister, int slot, int base, Row *row) {
    Ctx *cx = lister->cx;
    CTX_SCOPE(cx);
    const Analysis *analysis = lister->analysis;
    const Link *link = analysis_link(analysis, slot);
    int known = surveyed_as(lister, CANDIDATE, slot), base_known = surveyed_as(lister, BASELINE, base);
    Value *expected, *got;
    TRY(measure_locally(lister, slot, row));
    if (known >= 0 && base_known >= 0 && known == align_first(&analysis->al, base_known)) {
        NEED(cx, row->metrics = metrics_of_equals(cx, analysis->oracle->sketches[known].count));
        row->mark = '=';
        return OK;
    }
    if (lister->pairs->marks[slot] &&
        (!dtype_is_float(row->candidate->dtype) || !dtype_is_float(row->baseline->dtype) ||
         !shape_equal(&row->candidate->shape, &row->baseline->shape)))
        return OK;
    TRY(real_value(lister, BASELINE, base, &expected));
    TRY(real_value(lister, CANDIDATE, slot, &got));
    row->layout = link && link->bond ? link->to.layout : NULL;
    if (expected && got && values_comparable(expected, got))
        NEED(cx,
             expected = layout_apply(cx, row->layout ? row->layout : &(Layout){0}, expected, &got->shape));
    TRY(measure(cx, expected, got, &row->metrics));
    return row->metrics ? mark_by_tolerance(lister, expected, got, row) : OK;
}

/* Of a loop, the first iterations show, and after them each node's first departure. */
static Status add_row(Lister *lister, Row row) {
    Findings *findings = lister->analysis->findings;
    const Side *side = row.baseline ? row.baseline : row.candidate;
    if (side->step && strchr(side->path, '[') && !row.culprit) {
        uint64_t key = hash_mix(hash_text(side->name, (uintptr_t)side->step->origin), (uint64_t)row.mark);
        int shown = MAX(0, table_get(&lister->shown, key));
        TRY(table_set(&lister->shown, key, shown + 1, &lister->cx->err));
        if (shown >= (row.mark == '=' ? ITERATIONS_SHOWN : 1))
            return findings->folded_rows++, OK;
    }
    return vec_push(&findings->rows, row, &lister->cx->err);
}

/* Either slot may be -1. */
static Status measure_row(Lister *lister, int base, int slot, Row *row) {
    const Row *early =
        slot >= 0 && lister->analysis->execution->rows ? &lister->analysis->execution->rows[slot] : NULL;
    if (early && early->mark && (early->baseline ? early->baseline->slot : -1) == base)
        return *row = *early, OK;
    Row own = {base < 0 ? '+' : slot < 0 ? '-' : '~'};
    TRY(ctx_check_time(lister->cx));
    if (base >= 0)
        TRY(side_of(lister, BASELINE, base, &own.baseline));
    if (slot >= 0)
        TRY(side_of(lister, CANDIDATE, slot, &own.candidate));
    if (base >= 0 && slot >= 0)
        TRY(measure_pair(lister, slot, base, &own));
    *row = own;
    return OK;
}

static Status add_slots(Lister *lister, int base, int slot) {
    const Analysis *analysis = lister->analysis;
    Row row;
    TRY(measure_row(lister, base, slot, &row));
    row.culprit = slot >= 0 ? lister->culprits[slot] : 0;
    if (base < 0 || slot < 0)
        return add_row(lister, row);
    const Link *link = analysis_link(analysis, slot);
    row.note = row.candidate->step && (step_flags(row.candidate->step) & OP_RANDOM)
                   ? "random, so not comparable"
                   : lister->pairs->notes[slot];
    if (lister->pairs->marks[slot])
        row.mark = lister->pairs->marks[slot];
    if (row.culprit && cause_is_logic(analysis->findings->culprits.items[row.culprit - 1].cause))
        row.mark = '~';
    if (!row.candidate->step)
        row.local_metrics = row.metrics;
    row.charted = row.metrics && row.candidate->step && link && link->bond &&
                  (row.culprit || (analysis->al.theirs->live[link->to.base] &&
                                   !analysis->oracle->sketches[link->to.base].masked));
    return add_row(lister, row);
}

static Status output_side(Lister *lister, int side, int index, const Side **made) {
    const Side *result;
    TRY(side_of(lister, side, lister->models[side]->outputs[index].slot, &result));
    NEED(lister->cx, *made = side_of_output(lister->cx, lister->models[side], index, result));
    return OK;
}

static Status add_outputs(Lister *lister) {
    const Plan *model = lister->models[CANDIDATE];
    const int *pairs = lister->analysis->execution->comparison->output_pairs;
    RowVec *rows = &lister->analysis->findings->rows;
    bool ran = lister->analysis->execution->steps_run[CANDIDATE] == model->step_count;
    bool *paired = CTX_NEW(lister->cx, bool, (size_t)model->output_count + 1);
    NEED(lister->cx, paired);
    for (int k = 0; k < lister->models[BASELINE]->output_count; k++) {
        CTX_SCOPE(lister->cx);
        Row row = {ran && pairs[k] >= 0 ? '~' : '-'};
        TRY(output_side(lister, BASELINE, k, &row.baseline));
        if (row.mark == '~') {
            paired[pairs[k]] = true;
            TRY(output_side(lister, CANDIDATE, pairs[k], &row.candidate));
            TRY(measure_locally(lister, model->outputs[pairs[k]].slot, &row));
        }
        TRY(vec_push(rows, row, &lister->cx->err));
    }
    for (int k = 0; ran && k < model->output_count; k++) {
        Row row = {'+'};
        if (paired[k])
            continue;
        TRY(output_side(lister, CANDIDATE, k, &row.candidate));
        TRY(vec_push(rows, row, &lister->cx->err));
    }
    return OK;
}

typedef struct Placed {
    int place, slot;
} Placed;

static int placed_order(const void *first, const void *second) {
    const Placed *a = first, *b = second;
    return a->place != b->place ? a->place - b->place : a->slot - b->slot;
}

/* Lists the unpaired slots, each with the baseline slot before which it stands. Initializers and inputs stand
 * with their own kind. */
static size_t place_unpaired(const Lister *lister, int *places, Placed *placed) {
    const Plan *model = lister->models[CANDIDATE], *base_model = lister->models[BASELINE];
    const int *partner = lister->pairs->partner[CANDIDATE];
    int inputs_end = base_model->input_count ? base_model->inputs[base_model->input_count - 1] + 1
                                             : base_model->model->graph.initializer_count;
    size_t count = 0;
    for (int slot = model->slot_count - 1; slot >= 0; slot--) {
        const Slot *own = &model->slots[slot];
        places[slot] = partner[slot] >= 0 ? partner[slot] : base_model->slot_count;
        if (partner[slot] >= 0)
            continue;
        EACH_READER (reader, model, slot)
            EACH_OUTPUT (output, &model->steps[*reader])
                places[slot] = MIN(places[slot], places[output]);
        int place = own->kind == SLOT_RESULT || *own->path ? MAX(inputs_end, places[slot])
                    : own->kind == SLOT_INPUT              ? inputs_end
                                                           : inputs_end - base_model->input_count;
        if (was_computed(lister, CANDIDATE, slot))
            placed[count++] = (Placed){place, slot};
    }
    qsort(placed, count, sizeof *placed, placed_order);
    return count;
}

static void count_coverage(const Lister *lister) {
    const Alignment *al = &lister->analysis->al;
    for (int side = BASELINE; side <= CANDIDATE; side++) {
        const Topology *topology = &al->twins->pairing.sides[side];
        const Twin *twin = &lister->analysis->twins[side];
        Coverage *coverage = &lister->analysis->findings->coverage[side];
        coverage->counted = true;
        for (int slot = 0; slot < twin->model->slot_count; slot++) {
            int own = twin->slot_of[slot];
            if (own < 0 || !topology->live[own] || !slot_step(twin->model, slot))
                continue;
            coverage->results++;
            coverage->matched += side == BASELINE
                                     ? al->claims[align_first(al, own)] > 0
                                     : align_link(al, own)->bond && was_computed(lister, side, slot);
        }
    }
}

static Status lister_open(Lister *lister, Analysis *analysis, const Pairs *pairs) {
    *lister = (Lister){analysis->cx, analysis, pairs};
    for (int side = BASELINE; side <= CANDIDATE; side++) {
        lister->models[side] = analysis->twins[side].model;
        NEED(lister->cx, lister->sides[side] =
                             CTX_NEW(lister->cx, const Side *, (size_t)lister->models[side]->slot_count + 1));
    }
    NEED(lister->cx,
         lister->culprits = CTX_NEW(lister->cx, int, (size_t)lister->models[CANDIDATE]->slot_count + 1));
    return OK;
}

Status rows_stream(Analysis *analysis, const Pairs *pairs) {
    Execution *execution = analysis->execution;
    const Plan *model = analysis->twins[CANDIDATE].model;
    CLEANUP(lister_close) Lister lister = {0};
    bool *checked;
    TRY(lister_open(&lister, analysis, pairs));
    TRY(lowerings_near(analysis->cx, model, &checked));
    NEED(analysis->cx, execution->rows = CTX_NEW(analysis->cx, Row, (size_t)model->slot_count + 1));
    for (const Step *step = model->steps; step < model->steps + model->step_count; step++) {
        TRY(execution_step(execution, CANDIDATE));
        EACH_OUTPUT (slot, step)
            TRY(measure_row(&lister, pairs->partner[CANDIDATE][slot], slot, &execution->rows[slot]));
        if (!checked[step - model->steps])
            execution_forget(execution, CANDIDATE, step);
    }
    return OK;
}

Status rows_list(Analysis *analysis, const Pairs *pairs) {
    Ctx *cx = analysis->cx;
    CTX_SCOPE(cx);
    const Plan *model = analysis->twins[CANDIDATE].model, *base_model = analysis->twins[BASELINE].model;
    size_t slots = (size_t)model->slot_count + 1, next = 0;
    CLEANUP(lister_close) Lister lister = {0};
    Placed *own = ctx_scratch(cx, slots, sizeof *own);
    int *places = ctx_scratch(cx, slots, sizeof *places);
    NEED(cx, own && places);
    TRY(lister_open(&lister, analysis, pairs));
    for (size_t k = analysis->findings->culprits.count; k > 0; k--)
        if (analysis->findings->culprits.items[k - 1].sides[CANDIDATE].slot >= 0)
            lister.culprits[analysis->findings->culprits.items[k - 1].sides[CANDIDATE].slot] = (int)k;
    size_t count = place_unpaired(&lister, places, own);
    for (int base = 0; base <= base_model->slot_count; base++) {
        for (; next < count && own[next].place <= base; next++)
            TRY(add_slots(&lister, -1, own[next].slot));
        int slot = base < base_model->slot_count ? pairs->partner[BASELINE][base] : -1;
        if (base < base_model->slot_count)
            TRY(add_slots(&lister, base, was_computed(&lister, CANDIDATE, slot) ? slot : -1));
    }
    count_coverage(&lister);
    return add_outputs(&lister);
}

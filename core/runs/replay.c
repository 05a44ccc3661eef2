#include "runs/replay.h"

#include <math.h>

#include "eval/stepper.h"
#include "model/codec.h"

#define TYPES_HALF (TYPE(DT_F16) | TYPE(DT_BF16))

/* What two sound kernels may differ by, as relative L2: runtimes approximate functions such as erf. */
#define KERNEL_ROUNDINGS 8
#define KERNEL_ERROR_F32 1e-4

typedef struct Replay {
    Ctx *cx;
    const Plan *plan;
    Findings *findings;
    Stepper free, synced; /* on our own values, and on onnxruntime's */

    /* By slot. */
    Value **theirs; /* NULL where it has none to give */
    bool *reaches;  /* a failing output depends on it */
    bool *special;  /* ours holds NaN or infinity */
    int *overflow;  /* the slot in which a half-precision value first became that, plus 1 */
    int *rows;

    int roughest; /* the slot with the largest local error that no culprit explains; -1 for none */
    double roughest_error;
} Replay;

static void replay_close(Replay *replay) {
    stepper_close(&replay->free);
    stepper_close(&replay->synced);
}

Status session_fetch(Ctx *cx, Session *session, const Plan *plan, Value *const *inputs,
                     const ValueInfo *wanted, int count, Value **values) {
    const char **names = ctx_scratch(cx, (size_t)plan->input_count + (size_t)count + 1, sizeof(char *));
    Value **given = ctx_scratch(cx, (size_t)plan->input_count + 1, sizeof(Value *));
    NEED(cx, names && given);
    SessionCall call = {names, names + plan->input_count, given, values, .output_count = (size_t)count};
    for (int k = 0; k < plan->input_count; k++) {
        if (inputs[k]->kind == VALUE_NONE)
            continue; /* an empty optional is passed by leaving it out */
        names[call.input_count] = plan->slots[plan->inputs[k]].name;
        given[call.input_count++] = inputs[k];
    }
    for (int k = 0; k < count; k++)
        names[plan->input_count + k] = wanted[k].name;
    return session_run(session, &call);
}

/* Lists the main graph's results that can be exchanged. */
static Status choose_results(Replay *replay, ValueInfo *results, int *slots, int *count) {
    const Plan *plan = replay->plan;
    Value **inferred = NULL;
    TRY(plan_infer(replay->cx, plan, &inferred));
    for (int slot = 0; slot < plan->slot_count; slot++) {
        const Slot *place = &plan->slots[slot];
        DType dtype = inferred[slot] ? inferred[slot]->dtype : DT_UNKNOWN;
        bool packed = dtype_in(dtype, TYPES_REAL) && dtype_info(dtype)->bits < 8;
        if (place->kind != SLOT_RESULT || place->path[0] || !place->name[0] || packed)
            continue;
        results[*count] = (ValueInfo){place->name, {.shape.rank = RANK_UNKNOWN}};
        slots[(*count)++] = slot;
    }
    return OK;
}

static Status fetch_results(Replay *replay, Value *const *inputs) {
    Ctx *cx = replay->cx;
    const Plan *plan = replay->plan;
    Model model = *plan->model;
    size_t most = (size_t)plan->slot_count + (size_t)model.graph.output_count;
    ValueInfo *infos = CTX_NEW(cx, ValueInfo, 2 * most);
    int *slots = CTX_NEW(cx, int, most), count = 0;
    Value **values = CTX_NEW(cx, Value *, most);
    NEED(cx, infos && slots && values);
    TRY(choose_results(replay, infos, slots, &count));

    ValueInfo *outputs = infos + most;
    for (int k = 0; k < model.graph.output_count; k++)
        outputs[k] = model.graph.outputs[k];
    for (int k = 0; k < count; k++)
        if (!plan->slots[slots[k]].is_output)
            outputs[model.graph.output_count++] = infos[k];
    model.graph.outputs = outputs;

    LOCAL_TEXT(file);
    CLEANUP(session_close) Session *session = NULL;
    TRY(model_encode(cx, &model, &file));
    TRY(session_open(cx, &(SessionSetup){.bytes = {(const uint8_t *)file.bytes, file.length}}, &session));
    TRY(session_fetch(cx, session, plan, inputs, infos, count, values));
    for (int k = 0; k < count; k++)
        replay->theirs[slots[k]] = values[k];
    return OK;
}

static void mark_reaching(Replay *replay, const bool *failing) {
    const Plan *plan = replay->plan;
    for (int k = 0; k < plan->output_count; k++)
        replay->reaches[plan->outputs[k].slot] |= failing[k];
    for (int slot = plan->slot_count - 1; slot >= 0; slot--) {
        int producer = plan->slots[slot].producer;
        for (int k = 0; replay->reaches[slot] && producer >= 0 && k < plan->steps[producer].input_count; k++)
            if (plan->steps[producer].inputs[k] >= 0)
                replay->reaches[plan->steps[producer].inputs[k]] = true;
    }
}

static Status measure_if_possible(Ctx *cx, Value *ours, Value *theirs, const Metrics **measured) {
    if (!metrics_possible(ours, theirs))
        return OK;
    Metrics *metrics = CTX_NEW(cx, Metrics, 1);
    NEED(cx, *measured = metrics);
    return metrics_measure(cx, ours, theirs, metrics);
}

Status replay_row(Ctx *cx, const Plan *plan, int slot, Value *ours, Value *theirs, Row *row) {
    NEED(cx, row->baseline = side_of_value(cx, plan, slot, ours));
    NEED(cx, row->candidate = side_of_value(cx, plan, slot, theirs));
    return measure_if_possible(cx, ours, theirs, &row->metrics);
}

/* Both sides blame the one node: the graph is the same, and only what computes it differs. */
static Status add_culprit(Replay *replay, int slot, Cause cause, double error, const char *explanation) {
    Ctx *cx = replay->cx;
    Findings *findings = replay->findings;
    const Step **step = CTX_NEW(cx, const Step *, 1);
    NEED(cx, step && explanation);
    *step = &replay->plan->steps[replay->plan->slots[slot].producer];
    VEC_EACH (earlier, &findings->culprits)
        if (earlier->baseline.focus == *step)
            return OK;
    LOCAL_TEXT(node);
    step_describe(*step, &node);
    Blamed blamed = {step, 1, slot, *step};
    Culprit culprit = {cause,
                       ctx_printf(cx, "%s %s.", text_string(&node), explanation),
                       blamed,
                       blamed,
                       .local_error = error,
                       .harm = NAN,
                       .reaches_output = replay->reaches[slot]};
    TRY(text_status(&node, &cx->err));
    NEED(cx, culprit.message);
    TRY(vec_push(&findings->culprits, culprit, &cx->err));
    if (replay->rows[slot])
        findings->rows.items[replay->rows[slot] - 1].culprit = (int)findings->culprits.count;
    return OK;
}

static Status blame_overflow(Replay *replay, int slot) {
    return add_culprit(replay, slot, CAUSE_OVERFLOW, INFINITY,
                       "overflows in half precision; onnxruntime hides that by computing in float32");
}

static Status blame_result(Replay *replay, const Step *step, int slot, double error) {
    Ctx *cx = replay->cx;
    bool half = false;
    for (int k = 0; k < step->input_count; k++) {
        int input = step->inputs[k];
        if (input >= 0 && replay->overflow[input])
            return blame_overflow(replay, replay->overflow[input] - 1);
        half |= input >= 0 && replay->plan->slots[input].producer >= 0 &&
                dtype_in(stepper_value(&replay->synced, input)->dtype, TYPES_HALF);
    }
    if (step_flags(step) & OP_RANDOM)
        return add_culprit(replay, slot, CAUSE_UNKNOWN, error, "is random, so no two runtimes agree on it");
    Judgement judgement;
    Tolerance none = {0};
    TRY(judge_values(cx, stepper_value(&replay->synced, slot), replay->theirs[slot], &none, &judgement));
    if (half && judgement.outcome == OUTCOME_RESULT_DIFFERS)
        return add_culprit(replay, slot, CAUSE_ROUNDING, error,
                           ctx_printf(cx,
                                      "reads half-precision results that onnxruntime may keep in float32: %s",
                                      judgement.message));
    if (step_flags(step) & OP_QUANTISED && judgement.outcome == OUTCOME_RESULT_DIFFERS &&
        judgement.metrics.abs == 1)
        return add_culprit(replay, slot, CAUSE_ROUNDING, error,
                           ctx_printf(cx, "rounds to another step in onnxruntime: %s", judgement.message));
    return add_culprit(
        replay, slot, CAUSE_OPERATOR, error,
        ctx_printf(cx, "gives another result in onnxruntime from the same inputs: %s", judgement.message));
}

static double local_error(const Value *ours, const Value *theirs, const Metrics *metrics) {
    if (!metrics || metrics->dnan || isnan(metrics->l2) || !shape_equal(&ours->shape, &theirs->shape))
        return INFINITY;
    return metrics->l2;
}

static Status replay_result(Replay *replay, const Step *step, int slot) {
    Ctx *cx = replay->cx;
    Value *ours = stepper_value(&replay->synced, slot), *theirs = replay->theirs[slot];
    Row row = {0};
    TRY(replay_row(cx, replay->plan, slot, stepper_value(&replay->free, slot), theirs, &row));
    TRY(measure_if_possible(cx, ours, theirs, &row.local_metrics));
    double error = local_error(ours, theirs, row.local_metrics);
    double allowed =
        ours->dtype == DT_F32 ? KERNEL_ERROR_F32 : KERNEL_ROUNDINGS * rounding_distance(ours->dtype);
    row.mark = error <= allowed ? '=' : '~';
    TRY(vec_push(&replay->findings->rows, row, &cx->err));
    replay->rows[slot] = (int)replay->findings->rows.count;
    if (error > allowed) {
        TRY(blame_result(replay, step, slot, error));
    } else if (error > replay->roughest_error && replay->reaches[slot]) {
        replay->roughest = slot;
        replay->roughest_error = error;
    }
    if (shape_equal(&ours->shape, &theirs->shape) && ours->dtype == theirs->dtype)
        stepper_replace(&replay->synced, slot, theirs);
    return OK;
}

static Status note_special(Replay *replay, const Step *step, int slot) {
    Value *value = stepper_value(&replay->free, slot);
    Sketch sketch;
    TRY(sketch_take(replay->cx, value, &sketch));
    replay->special[slot] = sketch.special > 0;
    if (!step || !step->input_count || !sketch.special)
        return OK;
    bool inherited = false;
    for (int k = 0; k < step->input_count; k++) {
        int input = step->inputs[k];
        inherited |= input >= 0 && replay->special[input];
        if (input >= 0 && replay->overflow[input])
            replay->overflow[slot] = replay->overflow[input];
    }
    if (!inherited && dtype_in(value->dtype, TYPES_HALF))
        replay->overflow[slot] = slot + 1;
    return OK;
}

static Status replay_step(Replay *replay) {
    CTX_SCOPE(replay->cx);
    const Step *step = &replay->plan->steps[replay->free.next];
    TRY(stepper_step(&replay->free));
    TRY(stepper_step(&replay->synced));
    for (int k = 0; k < step->output_count; k++) {
        int slot = step->outputs[k];
        if (slot >= 0)
            TRY(note_special(replay, step, slot));
        if (slot >= 0 && replay->theirs[slot])
            TRY(replay_result(replay, step, slot));
    }
    return OK;
}

/* For when no single node differs. Asking for a result can itself make onnxruntime round it. */
static Status blame_remainder(Replay *replay) {
    VEC_EACH (culprit, &replay->findings->culprits)
        if (culprit->reaches_output)
            return OK;
    for (int slot = 0; slot < replay->plan->slot_count; slot++)
        if (replay->overflow[slot] && replay->reaches[slot])
            return blame_overflow(replay, replay->overflow[slot] - 1);
    if (replay->roughest < 0)
        return OK;
    return add_culprit(replay, replay->roughest, CAUSE_ROUNDING, replay->roughest_error,
                       ctx_printf(replay->cx,
                                  "differs most, by %.2g of its size, but no node by more than rounding",
                                  replay->roughest_error));
}

Status replay_plan(Ctx *cx, const Plan *plan, Value *const *inputs, const bool *failing, Findings *findings) {
    CTX_SCOPE(cx);
    size_t slots = (size_t)plan->slot_count;
    CLEANUP(replay_close) Replay replay = {cx, plan, findings, .roughest = -1};
    NEED(cx, replay.theirs = CTX_NEW(cx, Value *, slots));
    NEED(cx, replay.reaches = CTX_NEW(cx, bool, slots));
    NEED(cx, replay.special = CTX_NEW(cx, bool, slots));
    NEED(cx, replay.overflow = CTX_NEW(cx, int, slots));
    NEED(cx, replay.rows = CTX_NEW(cx, int, slots));
    mark_reaching(&replay, failing);
    TRY(fetch_results(&replay, inputs));
    TRY(stepper_open(&replay.free, cx, plan, inputs));
    TRY(stepper_open(&replay.synced, cx, plan, inputs));
    for (int slot = 0; slot < plan->slot_count; slot++)
        if (plan->slots[slot].producer < 0)
            TRY(note_special(&replay, NULL, slot));
    while (!stepper_done(&replay.free))
        TRY(replay_step(&replay));
    int matched = 0;
    VEC_EACH (row, &findings->rows)
        matched += row->mark == '=';
    findings->baseline_coverage = findings->candidate_coverage =
        (Coverage){(int)findings->rows.count, matched};
    return blame_remainder(&replay);
}

#include "analysis/runtime.h"

#include <math.h>

#include "align/foreign.h"

#define TYPES_HALF (TYPE(DT_F16) | TYPE(DT_BF16))

typedef struct Audit {
    Ctx *cx;
    const Plan *plan;
    Findings *findings;
    Foreign foreign;

    /* By slot. */
    Value *const *theirs;
    Value **supplied; /* the same, and a function's last result as that of its call */
    bool *reaches;    /* a failing output depends on it */
    bool *special;    /* ours holds NaN or infinity */
    int *overflow;    /* the slot in which a half-precision value first became that, plus 1 */
    int *rows;

    int roughest; /* the slot with the largest local error that no culprit explains; -1 for none */
    double roughest_error;
} Audit;

static void audit_close(Audit *audit) {
    foreign_close(&audit->foreign);
}

static Status supply(void *owner, int slot, Value **value) {
    *value = ((const Audit *)owner)->supplied[slot];
    return OK;
}

static double limit_of(void *owner, int slot, DType dtype) {
    (void)owner, (void)slot;
    return dtype == DT_F32 ? KERNEL_DISTANCE : KERNEL_ROUNDINGS * rounding_distance(dtype);
}

static void mark_reaching(Audit *audit, const bool *failing) {
    const Plan *plan = audit->plan;
    for (int k = 0; k < plan->output_count; k++)
        audit->reaches[plan->outputs[k].slot] |= failing[k];
    for (int slot = plan->slot_count - 1; slot >= 0; slot--) {
        int producer = plan->slots[slot].producer;
        for (int k = 0; audit->reaches[slot] && producer >= 0 && k < plan->steps[producer].input_count; k++)
            if (plan->steps[producer].inputs[k] >= 0)
                audit->reaches[plan->steps[producer].inputs[k]] = true;
    }
}

static Status measure_if_possible(Ctx *cx, Value *ours, Value *theirs, const Metrics **measured) {
    if (!metrics_possible(ours, theirs))
        return OK;
    Metrics *metrics = CTX_NEW(cx, Metrics, 1);
    NEED(cx, *measured = metrics);
    return metrics_measure(cx, ours, theirs, metrics);
}

Status runtime_row(Ctx *cx, const Plan *plan, int slot, Value *ours, Value *theirs, Row *row) {
    NEED(cx, row->baseline = side_of_value(cx, plan, slot, ours));
    NEED(cx, row->candidate = side_of_value(cx, plan, slot, theirs));
    return measure_if_possible(cx, ours, theirs, &row->metrics);
}

/* Both sides blame the one node: the graph is the same, and only what computes it differs. */
static Status add_culprit(Audit *audit, int slot, Cause cause, double error, const char *explanation) {
    Ctx *cx = audit->cx;
    Findings *findings = audit->findings;
    const Step **step = CTX_NEW(cx, const Step *, 1);
    NEED(cx, step && explanation);
    *step = &audit->plan->steps[audit->plan->slots[slot].producer];
    VEC_EACH (earlier, &findings->culprits)
        if (earlier->sides[BASELINE].focus == *step)
            return OK;
    LOCAL_TEXT(node);
    step_describe(*step, &node);
    Blamed blamed = {step, 1, slot, *step};
    Culprit culprit = {cause,
                       step_flags(*step) & OP_RANDOM ? EVIDENCE_SUSPECTED : EVIDENCE_ISOLATED,
                       ctx_printf(cx, "%s %s.", text_string(&node), explanation),
                       {blamed, blamed},
                       .fingerprint = hash_mix(slot_key(&audit->plan->slots[slot]), cause),
                       .local_error = error,
                       .harm = NAN,
                       .reaches_output = audit->reaches[slot]};
    TRY(text_status(&node, &cx->err));
    NEED(cx, culprit.message);
    TRY(vec_push(&findings->culprits, culprit, &cx->err));
    if (audit->rows[slot])
        findings->rows.items[audit->rows[slot] - 1].culprit = (int)findings->culprits.count;
    return OK;
}

static Status blame_overflow(Audit *audit, int slot) {
    return add_culprit(audit, slot, CAUSE_OVERFLOW, INFINITY,
                       "overflows in half precision; onnxruntime hides that by computing in float32");
}

static Status blame_result(Audit *audit, const Step *step, int slot, Value *ours, double error) {
    Ctx *cx = audit->cx;
    bool half = false;
    for (int k = 0; k < step->input_count; k++) {
        int input = step->inputs[k];
        if (input >= 0 && audit->overflow[input])
            return blame_overflow(audit, audit->overflow[input] - 1);
        half |= input >= 0 && audit->plan->slots[input].producer >= 0 &&
                dtype_in(audit->foreign.oracle.outlines[input].dtype, TYPES_HALF);
    }
    if (step_flags(step) & OP_RANDOM)
        return add_culprit(audit, slot, CAUSE_UNKNOWN, error, "is random, so no two runtimes agree on it");
    Judgement judgement;
    Tolerance none = {0};
    TRY(judge_values(cx, ours, audit->theirs[slot], &none, &judgement));
    if (half && judgement.outcome == OUTCOME_RESULT_DIFFERS)
        return add_culprit(audit, slot, CAUSE_ROUNDING, error,
                           ctx_printf(cx,
                                      "reads half-precision results that onnxruntime may keep in float32: %s",
                                      judgement.message));
    if (step_flags(step) & OP_QUANTISED && judgement.outcome == OUTCOME_RESULT_DIFFERS &&
        judgement.metrics.abs == 1)
        return add_culprit(audit, slot, CAUSE_ROUNDING, error,
                           ctx_printf(cx, "rounds to another step in onnxruntime: %s", judgement.message));
    return add_culprit(
        audit, slot, CAUSE_OPERATOR, error,
        ctx_printf(cx, "gives another result in onnxruntime from the same inputs: %s", judgement.message));
}

static Status audit_result(Audit *audit, const Step *step, int slot, Value *unaided) {
    Alignment *al = &audit->foreign.al;
    int root = al->ours->root[slot];
    bool agrees = !slot_step(al->plan, root) || align_holds(al, slot, root);
    Value *ours, *theirs = audit->theirs[slot];
    Row row = {agrees ? '=' : '~'};
    TRY(root != slot && agrees ? store_get(al->store, slot, &ours) : align_own_value(al, slot, &ours));
    TRY(runtime_row(audit->cx, audit->plan, slot, unaided, theirs, &row));
    TRY(measure_if_possible(audit->cx, ours, theirs, &row.local_metrics));
    TRY(vec_push(&audit->findings->rows, row, &audit->cx->err));
    audit->rows[slot] = (int)audit->findings->rows.count;
    const Metrics *metrics = row.local_metrics;
    double error =
        metrics && !metrics->dnan && !isnan(metrics->l2) && shape_equal(&ours->shape, &theirs->shape)
            ? metrics->l2
            : INFINITY;
    if (agrees && error > audit->roughest_error && audit->reaches[slot])
        audit->roughest = slot, audit->roughest_error = error;
    if (agrees)
        return OK;
    TRY(blame_result(audit, step, slot, ours, error));
    return align_trust(al, slot, &(Counterpart){root, NULL, outline_of(theirs)}, error);
}

static Status note_special(Audit *audit, const Step *step, int slot, Value *value) {
    Sketch sketch;
    TRY(sketch_take(audit->cx, value, &sketch));
    audit->special[slot] = sketch.special > 0;
    if (!step || !step->input_count || !sketch.special)
        return OK;
    bool inherited = false;
    for (int k = 0; k < step->input_count; k++) {
        int input = step->inputs[k];
        inherited |= input >= 0 && audit->special[input];
        if (input >= 0 && audit->overflow[input])
            audit->overflow[slot] = audit->overflow[input];
    }
    if (!inherited && dtype_in(value->dtype, TYPES_HALF))
        audit->overflow[slot] = slot + 1;
    return OK;
}

static Status audit_slot(Audit *audit, int slot) {
    CTX_SCOPE(audit->cx);
    const Step *step = slot_step(audit->plan, slot);
    Value *unaided;
    TRY(align_settle(&audit->foreign.al, audit->plan->slots[slot].producer));
    TRY(store_get(audit->foreign.al.free, slot, &unaided));
    TRY(note_special(audit, step, slot, unaided));
    return audit->theirs[slot] ? audit_result(audit, step, slot, unaided) : OK;
}

/* For when no single node differs. Asking for a result can itself make onnxruntime round it. */
static Status blame_remainder(Audit *audit) {
    VEC_EACH (culprit, &audit->findings->culprits)
        if (culprit->reaches_output)
            return OK;
    for (int slot = 0; slot < audit->plan->slot_count; slot++)
        if (audit->overflow[slot] && audit->reaches[slot])
            return blame_overflow(audit, audit->overflow[slot] - 1);
    if (audit->roughest < 0)
        return OK;
    return add_culprit(audit, audit->roughest, CAUSE_ROUNDING, audit->roughest_error,
                       ctx_printf(audit->cx,
                                  "differs most, by %.2g of its size, but no node by more than rounding",
                                  audit->roughest_error));
}

Status analyse_runtime(Ctx *cx, const Plan *plan, Value *const *inputs, Value *const *results,
                       const bool *failing, Findings *findings) {
    size_t slots = (size_t)plan->slot_count + 1;
    CLEANUP(audit_close)
    Audit audit = {cx,
                   plan,
                   findings,
                   .theirs = results,
                   .reaches = CTX_NEW(cx, bool, slots),
                   CTX_NEW(cx, bool, slots),
                   CTX_NEW(cx, int, slots),
                   CTX_NEW(cx, int, slots),
                   -1};
    int *peers = CTX_NEW(cx, int, slots), matched = 0;
    NEED(cx, audit.reaches && audit.special && audit.overflow && audit.rows && peers);
    NEED(cx, audit.supplied = ctx_copy(cx, results, (size_t)plan->slot_count, sizeof(Value *)));
    for (int slot = plan->slot_count - 1; slot >= 0; slot--) {
        const Step *step = slot_step(plan, slot);
        int source = step && step_hands_on(step) ? step_input(step, slot_position(plan, slot)) : -1;
        peers[slot] = slot;
        if (source >= 0 && slot_step(plan, source) && !audit.supplied[source])
            audit.supplied[source] = audit.supplied[slot];
    }
    audit.foreign = (Foreign){{plan, plan}, {inputs, inputs}, supply, &audit, peers, limit_of};
    mark_reaching(&audit, failing);
    TRY(foreign_open(&audit.foreign, cx));
    for (int slot = 0; slot < plan->slot_count; slot++)
        TRY(audit_slot(&audit, slot));
    VEC_EACH (row, &findings->rows)
        matched += row->mark == '=';
    findings->coverage[BASELINE] = findings->coverage[CANDIDATE] =
        (Coverage){(int)findings->rows.count, matched, true};
    return blame_remainder(&audit);
}

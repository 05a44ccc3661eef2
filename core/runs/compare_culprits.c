/* One list of culprits from the searches of several samples, and from what the two models take and give. */
#include <math.h>
#include <strings.h>

#include "runs/compare.h"

/* The rows shown are those of the first sample that has most to tell. */
static int attempt_interest(const Compare *compare, const Attempt *attempt) {
    bool judged = attempt->pick.kind == SAMPLE_JUDGED, fails = false;
    if (!attempt->judgements || !attempt->findings.rows.count)
        return judged && attempt->findings.rows.count ? 4 : -1;
    for (int k = 0; judged && k < compare->baseline->output_count; k++)
        fails |= attempt->judgements[k].outcome != OUTCOME_SUCCESS;
    return 2 * fails +
           (attempt->findings.culprits.count && cause_is_logic(attempt->findings.culprits.items[0].cause));
}

/* Nodes of the file, to which each of the places of a loop goes back. */
static uint64_t origin_key(const Step *step) {
    return hash_mix(0, (uintptr_t)step->origin);
}

static Status list_culprit(Compare *compare, const Culprit *culprit, const Pick *pick) {
    Listed listed = {culprit, pick, -1};
    VEC_EACH (fingerprint, &compare->run->options->accept)
        listed.accepted |=
            culprit_is_proven(culprit) && strcasecmp(*fingerprint, fingerprint_of(culprit).text) == 0;
    return vec_push(&compare->culprits, listed, &compare->run->cx->err);
}

/* One that names no single node may be a known fault at any of its nodes. */
static bool is_held(const Culprit *culprit, const Table *held) {
    const Blamed *blamed = &culprit->sides[CANDIDATE];
    if (blamed->focus)
        return table_get(held, origin_key(blamed->focus)) >= 0;
    for (int k = 0; k < blamed->step_count; k++)
        if (table_get(held, origin_key(blamed->steps[k])) >= 0)
            return true;
    return table_get(held, culprit->fingerprint) >= 0;
}

/* A further sample adds the faults at nodes that no culprit holds yet. */
static Status list_faults(Compare *compare, const Attempt *attempt, Table *held) {
    size_t first = compare->culprits.count;
    VEC_EACH (culprit, &attempt->findings.culprits) {
        bool counts = attempt->pick.kind != SAMPLE_PROBE || culprit_is_proven(culprit);
        if (cause_is_logic(culprit->cause) && counts && !is_held(culprit, held))
            TRY(list_culprit(compare, culprit, &attempt->pick));
    }
    for (size_t k = first; k < compare->culprits.count; k++) {
        const Culprit *culprit = compare->culprits.items[k].culprit;
        TRY(table_set(held, culprit->fingerprint, 1, &compare->run->cx->err));
        for (int at = 0; at < culprit->sides[CANDIDATE].step_count; at++)
            TRY(table_set(held, origin_key(culprit->sides[CANDIDATE].steps[at]), 1, &compare->run->cx->err));
    }
    return OK;
}

/* A fault that lies in no node, but in what the candidate takes or gives. `key` tells it from others. */
static Status list_interface(Compare *compare, const Pick *pick, Cause cause, const char *key,
                             const char *message) {
    Culprit *culprit = CTX_NEW(compare->run->cx, Culprit, 1);
    NEED(compare->run->cx, culprit && message);
    *culprit = (Culprit){cause,
                         EVIDENCE_ISOLATED,
                         message,
                         {{.slot = -1}, {.slot = -1}},
                         .fingerprint = hash_text(key, cause),
                         .local_error = INFINITY,
                         .harm = NAN,
                         .reaches_output = true};
    return list_culprit(compare, culprit, pick);
}

static Status list_interface_faults(Compare *compare) {
    Ctx *cx = compare->run->cx;
    bool explained = compare->culprits.count;
    for (const Judged *output = compare->workload.outputs;
         output < compare->workload.outputs + compare->workload.output_count; output++) {
        if (output->partner == UNPAIRED)
            TRY(list_interface(compare, &compare->shown->pick, CAUSE_WIRING, output->name,
                               ctx_printf(cx, "The candidate lacks the output '%s'.", output->name)));
        else if (output->misshapen && !explained)
            TRY(list_interface(compare, &compare->shown->pick, CAUSE_ATTRIBUTE, output->name,
                               ctx_printf(cx, "The output '%s' has another form: %s.", output->name,
                                          output->worst.message)));
    }
    VEC_EACH (attempt, &compare->attempts)
        if (attempt->pick.failure && !compare->culprits.count)
            TRY(list_interface(compare, &attempt->pick, CAUSE_UNKNOWN, "refusal",
                               ctx_printf(cx, "The baseline takes an input that the candidate does not: %s.",
                                          attempt->pick.failure)));
    const Refusals *refusals = &compare->workload.samples.refusals;
    for (int k = 0; k < refusals->count; k++)
        TRY(list_interface(compare, &compare->shown->pick, CAUSE_ATTRIBUTE, refusals->items[k].key,
                           refusals->items[k].message));
    return OK;
}

/* Moves the rows into the report, and renumbers their culprits as it lists them. */
static Status take_rows(Compare *compare) {
    Findings *findings = &compare->shown->findings;
    RowVec *rows = &compare->run->report.rows;
    int *places = CTX_NEW(compare->run->cx, int, findings->culprits.count + 1);
    NEED(compare->run->cx, places);
    VEC_EACH (listed, &compare->culprits)
        if (findings->culprits.count && listed->culprit >= findings->culprits.items &&
            listed->culprit < findings->culprits.items + findings->culprits.count)
            places[listed->culprit - findings->culprits.items + 1] =
                (int)(listed - compare->culprits.items) + 1;
    vec_free(rows);
    *rows = findings->rows;
    findings->rows = (RowVec){0};
    VEC_EACH (row, rows)
        row->culprit = places[row->culprit];
    return OK;
}

/* An output's row shows its judgement. */
static void mark_outputs(const Compare *compare) {
    const Judgement *judgement = compare->shown->judgements;
    VEC_EACH (row, &compare->run->report.rows) {
        if (!judgement || !row->baseline || row->baseline->kind != ROW_OUTPUT)
            continue;
        if (row->candidate) {
            row->mark = judgement->outcome == OUTCOME_SUCCESS ? '=' : '~';
            row->metrics = judgement->measured ? &judgement->metrics : NULL;
        }
        judgement++;
    }
}

Status compare_gather(Compare *compare) {
    LOCAL_TABLE(held);
    VEC_EACH (attempt, &compare->attempts)
        if (!compare->shown || attempt_interest(compare, attempt) > attempt_interest(compare, compare->shown))
            compare->shown = attempt;
    TRY(list_faults(compare, compare->shown, &held));
    VEC_EACH (attempt, &compare->attempts) {
        if (attempt != compare->shown)
            TRY(list_faults(compare, attempt, &held));
        if (!compare->doubt)
            compare->doubt = attempt->findings.doubt;
    }
    if (compare->attempts.items[0].judgements)
        TRY(list_interface_faults(compare));
    VEC_EACH (culprit, &compare->attempts.items[0].findings.culprits)
        if (!cause_is_logic(culprit->cause))
            TRY(list_culprit(compare, culprit, &compare->attempts.items[0].pick));
    TRY(take_rows(compare));
    mark_outputs(compare);
    return OK;
}

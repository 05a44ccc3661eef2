/* The fix kind of run: mends the faults of logic, cures the loss of precision, and judges the file that it
 * wrote. */
#include "runs/fix.h"

#include "base/path.h"
#include "fix/mend.h"

enum { MOST_ROUNDS = 12, GENERATED_SAMPLES = 8 };

static void fix_close(Fix *fix) {
    json_decref(fix->edits);
    json_decref(fix->curve);
    vec_free(&fix->excluded);
}

Status fix_subrun(const Fix *fix, const Options *options, Run *run) {
    *run = (Run){.cx = fix->run->cx, .options = options, .progress = fix->run->progress};
    return report_open(&run->report, "compare", &run->cx->err);
}

static void subrun_close(Run *run) {
    report_close(&run->report);
}

typedef struct Round {
    int faults, mended;
    bool passed, differs;
} Round;

static Status note_mend(Fix *fix, const Culprit *culprit, Mend mend) {
    const char *how = mend == MEND_EDIT ? "Edited" : "Replaced by the baseline's nodes";
    return json_push(fix->edits,
                     json_pack("{s:s,s:o,s:s}", "kind", mend == MEND_EDIT ? "edit" : "graft", "message",
                               json_textf("%s: %s", how, culprit->message), "fingerprint",
                               fingerprint_of(culprit).text),
                     &fix->run->cx->err);
}

/* A fault that is still there after its edit gets a graft, and after that is given up. */
static Status mend_culprits(Fix *fix, const Compare *compare, Table *tries, Round *round) {
    Ctx *cx = fix->run->cx;
    LOCAL_DRAFT(draft);
    const Model *model;
    TRY(draft_open(&draft, cx, fix->mended->model));
    VEC_EACH (listed, &compare->culprits) {
        const Culprit *culprit = listed->culprit;
        int slot = culprit->sides[BASELINE].slot, tried = MAX(0, table_get(tries, (uint64_t)slot));
        const char *reason = "its edit and the baseline's nodes both leave a difference";
        Mend mend = MEND_NONE;
        if (!culprit_is_proven(culprit) || listed->accepted)
            continue;
        round->faults++;
        if (tried < 3)
            TRY(culprit_mend(&draft, culprit, tried < 2, &mend, &reason));
        TRY(table_set(tries, (uint64_t)slot, tried + (mend != MEND_NONE), &cx->err));
        round->mended += mend != MEND_NONE;
        if (mend)
            TRY(note_mend(fix, culprit, mend));
        else
            NEED(cx, fix->shortfall = ctx_printf(cx, "A fault could not be mended, since %s.", reason));
    }
    if (!round->mended)
        return OK;
    TRY(draft_finish(&draft, &model));
    return plan_build(cx, model, 0, &fix->mended);
}

/* A candidate that stops may still be mended, by the culprits that lead up to that. */
static Status mend_round(Fix *fix, Table *tries, Round *round) {
    Options options = fix->options;
    CLEANUP(subrun_close) Run run = {0};
    options.reproducer = NULL, options.against = AGAINST_NOTHING;
    TRY(fix_subrun(fix, &options, &run));
    CLEANUP(compare_close) Compare compare = {&run, fix->baseline, fix->mended, .faults_only = true};
    Status status = compare_plans(&compare);
    Error failure = run.cx->err;
    *round = (Round){.passed = compare.passed, .differs = compare.diagnosis == DIAGNOSIS_ROUNDING};
    fix->shortfall = NULL;
    if (status == OK || status_is_refusal(status))
        TRY(mend_culprits(fix, &compare, tries, round));
    if (status != OK && !round->mended)
        run.cx->err = failure;
    return round->mended ? OK : status;
}

static Status mend_faults(Fix *fix, Round *last) {
    LOCAL_TABLE(tries);
    for (int round = 0; round == 0 || (last->mended && round < MOST_ROUNDS); round++) {
        run_tell(fix->run, "mending", (double)round / MOST_ROUNDS);
        TRY(mend_round(fix, &tries, last));
    }
    return OK;
}

static Status summarise(Fix *fix) {
    json_t *head = fix->run->report.head;
    size_t count = json_array_size(fix->edits);
    LOCAL_TEXT(summary);
    if (!count)
        text_add(&summary, "The model was written as it was.");
    else
        text_printf(&summary, "The model was written with %zu edit%s.", count, count == 1 ? "" : "s");
    if (fix->shortfall && !json_is_true(json_object_get(head, "passed")))
        text_printf(&summary, " %s", fix->shortfall);
    text_printf(&summary, " %s: %s",
                fix->held_out ? "On samples that the search did not use"
                              : "The written file, on the same samples",
                json_string_value(json_object_get(head, "summary")));
    TRY(text_status(&summary, &fix->run->cx->err));
    return json_put(head, "summary", json_text(text_string(&summary)), &fix->run->cx->err);
}

static json_t *change_json(double before, double after) {
    return json_pack("{s:f,s:f}", "before", before, "after", after);
}

static Status report_fix(Fix *fix, const Staged *staged, json_int_t bytes_before) {
    json_t *head = fix->run->report.head;
    Error *err = &fix->run->cx->err;
    TRY(json_put(head, "edits", json_incref(fix->edits), err));
    TRY(json_put(head, "cost",
                 json_pack("{s:{s:I,s:I},s:o}", "bytes", "before", bytes_before, "after",
                           (json_int_t)staged->bytes, "low_precision_share",
                           change_json(fix->low_share[0], fix->low_share[1])),
                 err));
    TRY(json_put(head, "curve", json_incref(fix->curve), err));
    TRY(json_put(head, "converter",
                 fix->converter_argument ? json_pack("{s:o}", fix->converter_argument,
                                                     texts_json(fix->excluded.items, fix->excluded.count))
                                         : json_null(),
                 err));
    TRY(json_put(head, "held_out", json_boolean(fix->held_out), err));
    return summarise(fix);
}

/* The file itself is loaded and compared, and the report is that comparison's. */
static Status verify(Fix *fix) {
    Run *run = fix->run;
    CLEANUP(output_discard) Staged staged = {0};
    CLEANUP(compare_close) Compare compare = {run, fix->baseline};
    const Options *asked = run->options;
    TRY(output_stage(fix, &staged));
    TRY(run_load(run, "candidate", staged.model, 0, &compare.candidate));
    compare.candidate_path = staged.model;
    run->options = &fix->options;
    Status status = compare_plans(&compare);
    run->options = asked;
    TRY(status);
    TRY(json_put(json_object_get(json_object_get(run->report.head, "models"), "candidate"), "file",
                 json_text(path_file(asked->output)), &run->cx->err));
    TRY(report_fix(fix, &staged,
                   (json_int_t)(fix->original->model->file.size + fix->original->model->external_bytes)));
    return output_publish(run, &staged);
}

static bool has_own_inputs(const Options *options) {
    return options->inputs.count || options->baseline_inputs.count || options->candidate_inputs.count;
}

Status run_fix(Run *run) {
    static const char *no_fault[] = {"no-fault"};
    const Options *options = run->options;
    CLEANUP(fix_close) Fix fix = {run, *options, .edits = json_array(), .curve = json_array()};
    Round last = {0};
    if (!fix.edits || !fix.curve)
        return FAIL_MEMORY(&run->cx->err);
    TRY(run_load(run, "baseline", options->baseline, 0, &fix.baseline));
    TRY(run_load(run, "candidate", options->candidate, 0, &fix.mended));
    TRY(output_check(run));
    fix.original = fix.mended;
    if (!options->require.count)
        fix.options.require = (Strings){no_fault, 1};
    TRY(mend_faults(&fix, &last));
    if (!options->require.count && last.differs && !json_array_size(fix.edits))
        return INVALID(run->cx, "the candidate has no fault, and only loses precision; say how much it may "
                                "lose, as with --require l2=0.01 or --require top1=0.99");
    bool imprecise = options->require.count && !last.passed && !last.faults;
    if (imprecise && !has_own_inputs(options) && options->samples < 2)
        fix.options.samples = GENERATED_SAMPLES;
    TRY(fix_precision(&fix, imprecise));
    if (!has_own_inputs(options) && !fix.held_out)
        fix.options.seed++, fix.held_out = true;
    return verify(&fix);
}

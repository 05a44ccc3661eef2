/* The einsum run: plan, export, check that the two forms agree, and time them. */
#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/machine.h"
#include "base/rng.h"
#include "einsum/export.h"
#include "model/codec.h"
#include "report/einsum.h"
#include "runs/einsum_cases.h"
#include "runs/einsum_forms.h"
#include "runs/run.h"

enum { MOST_CASES = 5040 };

/* Rough speeds, only for refusing what would not end. In flops a second. */
#define LOOP_SPEED 2e9
#define GEMM_SPEED 3e10
#define LEAST_CALL_SECONDS 1e-6
#define LONGEST_RUN 3600.0 /* seconds, where no time limit is set */

/* The forms sum in different orders, so they agree to a share of the result's typical size. */
#define AGREEMENT 1e-4

typedef struct Bench {
    Run *run;
    Equation equation;
    ShapeSets shapes;
    size_t cases, started;
    bool identical;
    const char *disagreement; /* NULL while the forms agree */
} Bench;

static void bench_close(Bench *bench) {
    vec_free(&bench->shapes);
}

static Status plan_case(Ctx *cx, const Equation *equation, const Shape *shapes, Einsum *einsum,
                        Decomposition *plan) {
    TRY(equation_bind(cx, equation, shapes, equation->operand_count, einsum));
    return einsum_decompose(cx, einsum, plan);
}

static double estimate_bytes(const Decomposition *plan) {
    const Einsum *einsum = plan->einsum;
    /* The direct form's result is summed in float64, and is alive while the other is computed. */
    double elements = plan->peak_elements + 3 * einsum_size(einsum, labels_set(&einsum->output));
    for (int k = 0; k < einsum->operand_count; k++) {
        double count = 1;
        for (int axis = 0; axis < einsum->shapes[k].rank; axis++)
            count *= (double)einsum->shapes[k].dims[axis];
        elements += count;
    }
    return elements * sizeof(float);
}

static double estimate_seconds(const Options *options, const Decomposition *plan) {
    double decomposed = LEAST_CALL_SECONDS + plan->flops / GEMM_SPEED + plan->peak_elements / LOOP_SPEED;
    double both =
        decomposed + (options->runtime == RUNTIME_NATIVE ? plan->direct_flops / LOOP_SPEED : decomposed);
    /* Two calls of each come before the timing: the check and the warm-up. */
    if (options->max_time > 0)
        return 3 * both + 2 * options->max_time;
    return both * (2 + (double)options->number * (double)options->repeat);
}

/* A model that is only exported may be for any machine, but its sizes must still fit an int64. */
static Status check_memory(Ctx *cx, const Decomposition *plan, bool runs_here) {
    double limit = runs_here ? (double)cx->heap.limit : 0x1p62, needed = estimate_bytes(plan);
    if (limit == 0)
        limit = (double)machine_memory();
    if (needed <= limit)
        return OK;
    return FAIL(
        &cx->err, ERR_LIMIT,
        "the einsum is too large: it needs %.4g MiB of memory and may use %.0f MiB; choose a smaller shape",
        needed / 0x1p20, limit / 0x1p20);
}

static Status count_cases(Bench *bench) {
    int letters = __builtin_popcountll(equation_letters(&bench->equation));
    double cases = (double)bench->shapes.count;
    for (int k = 2; bench->run->options->perm && k <= letters; k++)
        cases *= k;
    if (cases > MOST_CASES)
        return FAIL(&bench->run->cx->err, ERR_LIMIT,
                    "the request is too large: permuting %d letters gives %.6g cases, and the most is %d",
                    letters, cases, MOST_CASES);
    bench->cases = (size_t)cases;
    return OK;
}

static Status check_duration(Run *run, double seconds) {
    double limit = run->options->time_limit > 0 ? run->options->time_limit : LONGEST_RUN;
    if (seconds <= limit)
        return OK;
    return FAIL(&run->cx->err, ERR_LIMIT,
                "the request is too large: it would take about %.3g s, and time-limit allows %g; choose a "
                "smaller shape, number or repeat%s",
                seconds, limit, run->options->runtime == RUNTIME_NATIVE ? ", or another runtime" : "");
}

/* Reports each plan, and refuses a request that is too large before anything runs. */
static Status bench_plan(Bench *bench) {
    Ctx *cx = bench->run->cx;
    const Options *options = bench->run->options;
    json_t *plans = json_object_get(bench->run->report.head, "plans");
    double seconds = 0;
    VEC_EACH (shapes, &bench->shapes) {
        CTX_SCOPE(cx);
        Einsum einsum;
        Decomposition plan;
        TRY(ctx_check_time(cx));
        TRY(plan_case(cx, &bench->equation, *shapes, &einsum, &plan));
        TRY(json_push(plans, decomposition_json(&plan), &cx->err));
        if (!options->export_only || options->shape.count)
            TRY(check_memory(cx, &plan, !options->export_only));
        seconds += estimate_seconds(options, &plan);
    }
    if (options->export_only)
        return OK;
    TRY(count_cases(bench));
    return check_duration(bench->run, seconds * (double)bench->cases / (double)bench->shapes.count);
}

static Status bench_export(const Bench *bench) {
    Ctx *cx = bench->run->cx;
    const Options *options = bench->run->options;
    Einsum einsum;
    Decomposition plan;
    const Model *model = NULL;
    LOCAL_TEXT(file);
    TRY(plan_case(cx, &bench->equation, bench->shapes.items[0], &einsum, &plan));
    TRY(decomposition_model(cx, &plan, (int)options->opset, options->shape.count == 0, &model));
    TRY(model_encode(cx, model, &file));
    if (bench->shapes.count > 1)
        TRY(report_warn(&bench->run->report, &cx->err, "The exported model has the first of the shapes."));
    return file_write(options->export, file.bytes, file.length, &cx->err);
}

static Status make_inputs(Ctx *cx, const Shape *shapes, int count, Tensor **inputs) {
    Rng rng = {cx->seed};
    for (int k = 0; k < count; k++) {
        NEED(cx, inputs[k] = tensor_new(cx, DT_F32, &shapes[k]));
        for (size_t at = 0; at < inputs[k]->count; at++)
            ((float *)inputs[k]->data)[at] = (float)rng_normal(&rng);
    }
    return OK;
}

static Status forms_judge(const Form *direct, const Form *decomposed, Judgement *judgement) {
    Ctx *cx = direct->cx;
    CTX_SCOPE(cx);
    Tensor *expected = NULL, *got = NULL;
    Sketch sketch;
    TRY(form_call(direct, &expected));
    TRY(form_call(decomposed, &got));
    TRY(sketch_take(cx, expected, &sketch));
    /* A result may cancel to nearly nothing; the size expected of its terms' sum does not. */
    const Einsum *einsum = direct->decomposition->einsum;
    double terms = einsum_size(einsum, ~labels_set(&einsum->output));
    double typical = fmax(sketch.norm / sqrt((double)sketch.count), sqrt(terms));
    return judge_values(cx, expected, got, &(Tolerance){AGREEMENT * typical, AGREEMENT}, judgement);
}

static Status bench_record(const Bench *bench, const Form *form, const Timing *t) {
    json_t *entry = json_pack(
        "{so ss ss so so so so so sI sI so}", "eq", json_text(form->equation), "dec",
        form->decomposed ? "dec" : "einsum", "rt", option_choice("runtime", (int)form->options->runtime),
        "shapes", einsum_shapes_json(form->decomposition->einsum), "average", json_double(t->average),
        "deviation", json_double(t->deviation), "min_exec", json_double(t->least), "max_exec",
        json_double(t->most), "repeat", (json_int_t)t->repeat, "number", (json_int_t)t->number, "ttime",
        json_double(t->total));
    return json_push(json_object_get(bench->run->report.head, "timings"), entry, &form->cx->err);
}

static Status bench_time(Bench *bench, const Form *form, double progress) {
    Timing timing;
    run_tell(bench->run, "timing", ((double)bench->started + progress) / (double)bench->cases);
    TRY(form_time(form, &timing));
    return bench_record(bench, form, &timing);
}

static Status bench_case(Bench *bench, const char *text, const Shape *shapes, Tensor *const *inputs,
                         Judgement *judgement) {
    Ctx *cx = bench->run->cx;
    CTX_SCOPE(cx);
    Equation equation;
    Einsum einsum;
    Decomposition plan;
    run_tell(bench->run, "timing", (double)bench->started / (double)bench->cases);
    TRY(equation_parse(cx, text, strlen(text), &equation));
    TRY(plan_case(cx, &equation, shapes, &einsum, &plan));
    CLEANUP(form_close) Form direct = {cx, bench->run->options, text, &plan, inputs, false};
    CLEANUP(form_close) Form decomposed = {cx, bench->run->options, text, &plan, inputs, true};
    TRY(form_open(&direct));
    TRY(form_open(&decomposed));
    TRY(forms_judge(&direct, &decomposed, judgement));
    bench->identical &= judgement->identical;
    if (judgement->outcome != OUTCOME_SUCCESS) {
        NEED(cx,
             bench->disagreement = ctx_printf(cx, "The two forms of %s disagree, so they were not timed: %s.",
                                              text, judgement->message));
        return OK;
    }
    TRY(bench_time(bench, &direct, 0.1));
    TRY(bench_time(bench, &decomposed, 0.8));
    bench->started++;
    return OK;
}

/* Every permutation on one set of shapes. The report's output is the one that agrees least. */
static Status bench_shapes(Bench *bench, const Shape *shapes) {
    Ctx *cx = bench->run->cx;
    const Options *options = bench->run->options;
    CTX_SCOPE(cx);
    Tensor *inputs[MOST_OPERANDS];
    TRY(make_inputs(cx, shapes, bench->equation.operand_count, inputs));
    Renaming renaming = renaming_identity(&bench->equation);
    Judgement worst = {0}, judgement;
    LOCAL_TEXT(text);
    do {
        text_clear(&text);
        if (options->perm)
            equation_describe(&bench->equation, renaming.of, &text);
        else
            text_add(&text, options->equation);
        TRY(text_status(&text, &cx->err));
        TRY(bench_case(bench, text_string(&text), shapes, inputs, &judgement));
        if (!worst.message[0] || bench->disagreement || judgement.metrics.abs > worst.metrics.abs)
            worst = judgement;
    } while (!bench->disagreement && options->perm && renaming_next(&renaming));

    text_clear(&text);
    text_add(&text, "Y");
    for (int k = 0; bench->shapes.count > 1 && k < bench->equation.operand_count; k++)
        text_printf(&text, "%s%s", k ? "," : " of ", shape_text(&shapes[k]).text);
    TRY(text_status(&text, &cx->err));
    return json_push(json_object_get(bench->run->report.head, "outputs"),
                     judgement_json(text_string(&text), &worst), &cx->err);
}

static Status bench_conclude(const Bench *bench) {
    Report *report = &bench->run->report;
    Error *err = &bench->run->cx->err;
    if (bench->disagreement)
        return report_conclude(report, "different", false, bench->disagreement, err);
    LOCAL_TEXT(summary);
    timings_conclude(json_object_get(report->head, "timings"), &summary);
    TRY(text_status(&summary, err));
    return report_conclude(report, bench->identical ? "identical" : "close", true, text_string(&summary),
                           err);
}

static Status head_open(Run *run) {
    Error *err = &run->cx->err;
    json_t *head = run->report.head;
    TRY(json_put(head, "equation", json_text(run->options->equation), err));
    TRY(json_put(head, "threads", json_integer(pool_threads(run->cx->pool)), err));
    TRY(json_put(head, "plans", json_array(), err));
    TRY(json_put(head, "timings", json_array(), err));
    if (run->options->runtime != RUNTIME_ONNXRUNTIME || run->options->export_only)
        return OK;
    const char *version = NULL;
    TRY(onnxruntime_version(run->cx, &version));
    return json_put(head, "onnxruntime", json_pack("{so}", "version", json_text(version)), err);
}

Status run_einsum(Run *run) {
    Ctx *cx = run->cx;
    const Options *options = run->options;
    CTX_SCOPE(cx);
    CLEANUP(bench_close) Bench bench = {run, .identical = true};
    run_tell(run, "planning", 0);
    TRY(head_open(run));
    TRY(equation_parse(cx, options->equation, strlen(options->equation), &bench.equation));
    TRY(shape_sets_parse(cx, &options->shape, &bench.equation, &bench.shapes));
    TRY(bench_plan(&bench));
    if (options->export)
        TRY(bench_export(&bench));
    if (options->export_only)
        return report_conclude(&run->report, NULL, true, "The decomposition was exported.", &cx->err);
    for (size_t k = 0; k < bench.shapes.count && !bench.disagreement; k++)
        TRY(bench_shapes(&bench, bench.shapes.items[k]));
    return bench_conclude(&bench);
}

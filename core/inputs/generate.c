#include "inputs/generate.h"

#include "eval/stepper.h"
#include "inputs/fill.h"

static int threshold_order(const void *left, const void *right) {
    const Threshold *a = left, *b = right;
    return a->feature != b->feature ? (a->feature > b->feature) - (a->feature < b->feature)
                                    : (a->value > b->value) - (a->value < b->value);
}

Status generator_open(Generator *generator, Run *run, const Inlets *inlets) {
    Ctx *cx = run->cx;
    *generator = (Generator){run, inlets, CTX_NEW(cx, Usage, (size_t)inlets->count)};
    NEED(cx, generator->usages);
    TRY(settings_check(cx, "range", &run->options->range, inlets));
    TRY(settings_check(cx, "shape", &run->options->shape, inlets));
    for (int side = 0; side < SIDES; side++) {
        Value **known;
        if (!inlets->plans[side])
            continue;
        TRY(plan_infer(cx, inlets->plans[side], &known));
        for (int i = 0; i < inlets->count; i++) {
            Usage *usage = &generator->usages[i];
            int64_t bound = usage->bound;
            if (inlets->items[i].input[side] >= 0)
                TRY(usage_study(cx, inlets->plans[side], known, inlets->items[i].input[side], usage));
            /* The baseline says what is valid. A candidate whose table is shorter has a fault to show. */
            usage->bound = bound ? bound : usage->bound;
        }
    }
    for (Usage *usage = generator->usages; usage < generator->usages + inlets->count; usage++)
        if (usage->thresholds.count)
            qsort(usage->thresholds.items, usage->thresholds.count, sizeof(Threshold), threshold_order);
    return OK;
}

void generator_close(Generator *generator) {
    for (int i = 0; generator->usages && i < generator->inlets->count; i++)
        usage_free(&generator->usages[i]);
}

/* One way to make a sample. */
typedef struct Attempt {
    const Generator *generator;
    int index;
    Value *const *given;
    json_t *details;
} Attempt;

/* `made` gets every inlet's value, in the current scope. */
static Status attempt_make(const Attempt *attempt, Sizing sizing, int round, Sizes *sizes, Value **made) {
    const Generator *generator = attempt->generator;
    *sizes = (Sizes){generator->run, generator->inlets, generator->usages, attempt->given, sizing, round};
    TRY(sizes_choose(sizes));
    for (int i = 0; i < generator->inlets->count; i++) {
        made[i] = attempt->given[i];
        if (!made[i])
            TRY(input_fill(sizes, i, attempt->index, json_array_get(attempt->details, (size_t)i), &made[i]));
    }
    return OK;
}

/* Only the baseline is asked: sizes that it takes and the candidate refuses are a finding. */
static Status attempt_try(const Attempt *attempt, Sizing sizing, int round, bool *accepted) {
    const Inlets *inlets = attempt->generator->inlets;
    Run *run = attempt->generator->run;
    Ctx *cx = run->cx;
    CTX_SCOPE(cx);
    const Plan *plan = inlets->plans[inlets->plans[BASELINE] ? BASELINE : CANDIDATE];
    Value **made = ctx_scratch(cx, (size_t)inlets->count + (size_t)plan->output_count, sizeof(Value *));
    CLEANUP(sizes_close) Sizes sizes = {0};
    NEED(cx, made);
    TRY(attempt_make(attempt, sizing, round, &sizes, made));
    *accepted = !sizes.free || (!sizes.doubtful && attempt->index == 0);
    if (*accepted)
        return OK;
    for (int i = 0; i < plan->input_count; i++)
        if (attempt->given[i])
            TRY(input_fit(run, inlets->ports[i].name, inlets->ports[i].type, made[i], &made[i]));
    run_tell(run, "inputs", 0);
    Status status = plan_run(cx, plan, made, made + inlets->count);
    *accepted = status == OK;
    return status == ERR_INVALID || status == ERR_UNSUPPORTED ? OK : status;
}

/* If the model takes none of the sizings, the first stands, and the run itself reports why. */
static Status sizing_find(const Attempt *attempt, Sizing *sizing, int *round) {
    bool accepted = false;
    for (int way = 0; way < SIZING_COUNT; way++)
        for (int own = attempt->index > 0; own >= 0; own--) {
            *sizing = (Sizing)way;
            *round = own ? attempt->index : 0;
            TRY(attempt_try(attempt, *sizing, *round, &accepted));
            if (accepted)
                return OK;
        }
    *sizing = SIZING_DISTINCT;
    return OK;
}

static Status sample_record(const Sizes *sizes, int index, json_t *record, const char **label) {
    Ctx *cx = sizes->run->cx;
    LOCAL_TEXT(text);
    Variation variation = variation_of(index);
    bool varied = false;
    for (int i = 0; i < sizes->inlets->count; i++)
        varied |= !sizes->given[i] && dtype_is_float(type_of_tensors(sizes->inlets->ports[i].type)->dtype);
    varied &= sizes->run->options->fill == FILL_RANDOM;
    json_t *dims = json_object();
    TRY(json_put(record, "dims", dims, &cx->err));
    TRY(json_put(record, "variation", json_text(varied ? variation.name : NULL), &cx->err));
    TRY(json_put(record, "scale", json_double(varied ? variation.scale : 1), &cx->err));
    text_printf(&text, "generated sample %d", index);
    const char *separator = " (";
    if (varied) {
        text_printf(&text, " (%s", variation.name);
        separator = ", ";
    }
    VEC_EACH (named, &sizes->named) {
        TRY(json_put(dims, named->name, json_integer(named->size), &cx->err));
        if (named - sizes->named.items < 4)
            text_printf(&text, "%s%s=%lld", separator, named->name, (long long)named->size);
        separator = ", ";
    }
    text_add(&text, varied || sizes->named.count ? ")" : "");
    TRY(text_status(&text, &cx->err));
    NEED(cx, *label = ctx_string(cx, text_string(&text), text.length));
    return OK;
}

Status generator_fill(const Generator *generator, int index, Value **values, json_t *record, json_t *details,
                      const char **label) {
    Run *run = generator->run;
    Ctx *cx = run->cx;
    CTX_SCOPE(cx);
    Attempt attempt = {generator, index, values, details};
    Sizing sizing;
    int round;
    TRY(sizing_find(&attempt, &sizing, &round));
    if (sizing >= SIZING_EQUAL)
        TRY(report_warn(
            &run->report, &cx->err,
            "The model ran only with its free dimensions all %s, which proves less; dim sets them.",
            sizing == SIZING_ONES ? "1" : "equal"));
    CLEANUP(sizes_close) Sizes sizes = {0};
    Value **made = ctx_scratch(cx, (size_t)generator->inlets->count, sizeof(Value *));
    NEED(cx, made);
    TRY(attempt_make(&attempt, sizing, round, &sizes, made));
    TRY(sample_record(&sizes, index, record, label));
    for (int i = 0; i < generator->inlets->count; i++)
        NEED(cx, values[i] = ctx_keep(cx, made[i]));
    return OK;
}

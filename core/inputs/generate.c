#include "inputs/generate.h"

#include <math.h>

#include "eval/stepper.h"
#include "inputs/fill.h"

enum { MOST_CHOICES = 1024 };

typedef struct Choice {
    const Sizing *sizing; /* NULL until it is made */
    int round;
    const int64_t *thawed; /* as in Sizes */
} Choice;

/* An input that the other model has a default for must get that value, or the two would differ by our doing.
 */
static Value *partner_default(const Inlets *inlets, int inlet) {
    for (int side = 0; side < SIDES; side++)
        if (inlets->plans[side] && inlets->items[inlet].input[side] < 0)
            return graph_input_default(&inlets->plans[side]->model->graph, inlets->ports[inlet].name);
    return NULL;
}

static int threshold_order(const void *left, const void *right) {
    const Threshold *a = left, *b = right;
    return a->feature != b->feature ? (a->feature > b->feature) - (a->feature < b->feature)
                                    : (a->value > b->value) - (a->value < b->value);
}

Status generator_open(Generator *generator, Run *run, const Inlets *inlets, Refusals *refusals) {
    Ctx *cx = run->cx;
    *generator = (Generator){run,
                             inlets,
                             CTX_NEW(cx, Usage, (size_t)inlets->count),
                             CTX_NEW(cx, Value *, (size_t)inlets->count),
                             CTX_NEW(cx, Choice, MOST_CHOICES),
                             refusals};
    NEED(cx, generator->usages && generator->defaults && generator->choices);
    for (int i = 0; i < inlets->count; i++)
        generator->defaults[i] = partner_default(inlets, i);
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

/* In the order in which they are tried. The last two prove less than the others. */
static const Sizing sizings[] = {
    {GROUP_BY_NAME},
    {GROUP_BY_AXIS},
    {GROUP_BY_ORDER},
    {GROUP_BY_AXIS, SCALE_MEDIUM},
    {GROUP_BY_ORDER, SCALE_MEDIUM},
    {GROUP_BY_NAME, .single = true},
    {GROUP_BY_AXIS, SCALE_MEDIUM, true},
    {GROUP_BY_ORDER, SCALE_MEDIUM, true},
    {GROUP_BY_AXIS, SCALE_LARGE},
    {GROUP_BY_ORDER, SCALE_LARGE},
    {GROUP_BY_ORDER, SCALE_LARGE, true},
    {GROUP_ALL},
    {GROUP_ALL, .single = true},
};

/* One sample in the making. */
typedef struct Attempt {
    const Generator *generator;
    int index;
    Value *const *given;
    json_t *details;
} Attempt;

static Sizes attempt_sizes(const Attempt *attempt, Choice choice) {
    const Generator *generator = attempt->generator;
    return (Sizes){generator->run, generator->inlets, generator->usages, attempt->given,
                   *choice.sizing, choice.round,      choice.thawed};
}

/* `made` gets every inlet's value, in the current scope. */
static Status attempt_make(const Attempt *attempt, Choice choice, Sizes *sizes, Value **made) {
    const Generator *generator = attempt->generator;
    *sizes = attempt_sizes(attempt, choice);
    TRY(sizes_choose(sizes));
    for (int i = 0; i < generator->inlets->count; i++) {
        made[i] = attempt->given[i];
        if (!made[i])
            TRY(input_fill(sizes, i, attempt->index, json_array_get(attempt->details, (size_t)i), &made[i]));
    }
    return OK;
}

/* In rising order of worth. */
typedef enum Answer { ANSWER_REFUSED, ANSWER_BLANK, ANSWER_TELLING } Answer;

/* Whether it has anything to compare: an element that is not NaN. */
static bool value_tells(const Value *x) {
    if (!x || x->kind != VALUE_TENSOR || !dtype_is_float(x->dtype))
        return x && x->count;
    for (size_t k = 0; k < x->count; k++)
        if (!isnan(tensor_get(x, k)))
            return true;
    return false;
}

/* Only the baseline is asked: sizes that it takes and the candidate refuses are a finding. */
static Status attempt_try(const Attempt *attempt, Choice choice, Answer *answer) {
    const Inlets *inlets = attempt->generator->inlets;
    Run *run = attempt->generator->run;
    Ctx *cx = run->cx;
    CTX_SCOPE(cx);
    const Plan *plan = inlets->plans[inlets->plans[BASELINE] ? BASELINE : CANDIDATE];
    Value **made = values_new(cx, inlets->count), **outputs = values_new(cx, plan->output_count);
    CLEANUP(sizes_close) Sizes sizes = {0};
    NEED(cx, made && outputs);
    TRY(attempt_make(attempt, choice, &sizes, made));
    *answer = ANSWER_TELLING;
    if (!sizes.free && !choice.thawed)
        return OK;
    for (int i = 0; i < plan->input_count; i++)
        if (attempt->given[i])
            TRY(input_fit(run, inlets->ports[i].name, inlets->ports[i].type, made[i], &made[i]));
    run_tell(run, "inputs", 0);
    Status status = plan_run(cx, plan, made, outputs);
    *answer = status == OK ? ANSWER_BLANK : ANSWER_REFUSED;
    for (int k = 0; status == OK && k < plan->output_count; k++)
        *answer = value_tells(outputs[k]) ? ANSWER_TELLING : *answer;
    return status == ERR_INVALID || status == ERR_UNSUPPORTED ? OK : status;
}

/* If the model takes none of the sizings, the first stands, and the run itself reports why. */
static Status sizing_search(const Attempt *attempt, Choice *choice) {
    Answer best = ANSWER_REFUSED, answer;
    *choice = (Choice){sizings};
    for (size_t way = 0; way < COUNT_OF(sizings) && best != ANSWER_TELLING; way++) {
        TRY(attempt_try(attempt, (Choice){&sizings[way]}, &answer));
        choice->sizing = answer > best ? &sizings[way] : choice->sizing;
        best = MAX(best, answer);
    }
    return OK;
}

/* A later sample keeps the first one's sizing, and takes sizes of its own where the model allows. Each try
 * costs an inference, so choices are kept unless they depend on given values. */
static Status choice_make(const Attempt *attempt, Choice *choice) {
    const Generator *generator = attempt->generator;
    bool lasting = attempt->index < MOST_CHOICES;
    for (int i = 0; i < generator->inlets->count; i++)
        lasting &= !attempt->given[i] || attempt->given[i] == generator->defaults[i];
    if (lasting && generator->choices[attempt->index].sizing) {
        *choice = generator->choices[attempt->index];
        return OK;
    }
    Attempt first = {generator, 0, attempt->given, attempt->details};
    TRY(attempt->index ? choice_make(&first, choice) : sizing_search(attempt, choice));
    Answer answer = ANSWER_REFUSED;
    if (attempt->index) /* with the first sample's ordinary values, since only the sizes are in question */
        TRY(attempt_try(&first, (Choice){choice->sizing, attempt->index}, &answer));
    choice->round = answer == ANSWER_TELLING ? attempt->index : 0;
    if (lasting)
        generator->choices[attempt->index] = *choice;
    return OK;
}

/* Which frozen axes change together with one, since the baseline may need them to agree. */
typedef enum Company { COMPANY_ALIKE, COMPANY_SAME_SIZE, COMPANY_ALL, COMPANIES } Company;

static bool in_company(const FrozenAxis *one, const FrozenAxis *other, Company company) {
    bool alike = one == other || (!one->name && !other->name && one->order == other->order);
    return company == COMPANY_ALL || (one->size == other->size && (alike || company == COMPANY_SAME_SIZE));
}

/* Seeks another size of one frozen axis that the baseline takes; 0 if there is none. Halving and doubling
 * keep sums and multiples as the model needs them, and halving is cheaper and stays within its tables. */
static Status axis_thaw(const Attempt *attempt, Choice choice, const Sizes *sizes, const FrozenAxis *axis,
                        int64_t *taken) {
    Ctx *cx = sizes->run->cx;
    CTX_SCOPE(cx);
    int64_t *thawed = ctx_scratch(cx, sizes->frozen.count, sizeof *thawed);
    NEED(cx, choice.thawed = thawed);
    *taken = 0;
    for (Company company = 0; company < COMPANIES; company++)
        for (int halve = axis->size && axis->size % 2 == 0; halve >= 0; halve--) {
            VEC_EACH (other, &sizes->frozen)
                thawed[other - sizes->frozen.items] = !in_company(axis, other, company) ? other->size
                                                      : halve ? (other->size + 1) / 2
                                                              : MAX(2 * other->size, 1);
            Answer answer;
            TRY(attempt_try(attempt, choice, &answer));
            if (answer == ANSWER_TELLING) {
                *taken = thawed[axis - sizes->frozen.items];
                return OK;
            }
        }
    return OK;
}

static Status refusal_add(const Generator *generator, const FrozenAxis *axis, int64_t taken) {
    Ctx *cx = generator->run->cx;
    const char *input = generator->inlets->ports[axis->inlet].name;
    const char *which =
        axis->name ? ctx_printf(cx, "the dimension '%s'", axis->name) : ctx_printf(cx, "axis %d", axis->axis);
    const char *option = axis->name ? ctx_printf(cx, "--dim %s=%lld", axis->name, (long long)axis->size)
                                    : "the shape with --shape";
    NEED(cx, which && option);
    Refusal refusal = {ctx_printf(cx, "%d %d %lld", axis->inlet, axis->axis, (long long)axis->size),
                       ctx_printf(cx,
                                  "The candidate fixes %s of input '%s' at %lld, but the baseline also takes "
                                  "%lld (if no other size matters, give %s).",
                                  which, input, (long long)axis->size, (long long)taken, option)};
    NEED(cx, refusal.key && refusal.message);
    generator->refusals->items[generator->refusals->count++] = refusal;
    return OK;
}

/* Samples take the sizes that the candidate fixes, so that its values can be compared. That it takes no
 * others is a fault only if the baseline does, and models often declare more freedom than they have. */
static Status refusals_find(const Attempt *attempt, Choice choice) {
    const Generator *generator = attempt->generator;
    Ctx *cx = generator->run->cx;
    CLEANUP(sizes_close) Sizes sizes = attempt_sizes(attempt, choice);
    TRY(sizes_choose(&sizes));
    NEED(cx, generator->refusals->items = CTX_NEW(cx, Refusal, sizes.frozen.count + 1));
    VEC_EACH (axis, &sizes.frozen) {
        const FrozenAxis *first = sizes.frozen.items;
        while (!in_company(first, axis, COMPANY_ALIKE))
            first++;
        int64_t taken = 0;
        if (first == axis)
            TRY(axis_thaw(attempt, choice, &sizes, axis, &taken));
        if (taken)
            TRY(refusal_add(generator, axis, taken));
    }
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
    Attempt attempt = {generator, index, values, details};
    for (int i = 0; i < generator->inlets->count; i++)
        if (!values[i] && (values[i] = generator->defaults[i]))
            TRY(json_put(json_array_get(details, (size_t)i), "role", json_string("default"), &cx->err));
    Choice choice;
    TRY(choice_make(&attempt, &choice));
    if (!index && !generator->refusals->items)
        TRY(refusals_find(&attempt, choice));
    if (choice.sizing->grouping == GROUP_ALL && !json_is_true(json_object_get(record, "probe")))
        TRY(report_warn(
            &run->report, &cx->err,
            "The model ran only with its free dimensions all %s, which proves less; dim sets them.",
            choice.sizing->single ? "1" : "equal"));
    CLEANUP(sizes_close) Sizes sizes = {0};
    Value **made = ctx_scratch(cx, (size_t)generator->inlets->count, sizeof(Value *));
    NEED(cx, made);
    TRY(attempt_make(&attempt, choice, &sizes, made));
    TRY(sample_record(&sizes, index, record, label));
    for (int i = 0; i < generator->inlets->count; i++)
        values[i] = made[i];
    return OK;
}

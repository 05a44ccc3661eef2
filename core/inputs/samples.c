#include "inputs/samples.h"

#include "base/checked.h"
#include "inputs/generate.h"

typedef struct Sampler {
    Run *run;
    Ctx *cx;
    Inlets inlets;
    const Port *ports[SIDES];
    GivenVec shared, own[SIDES];
    Generator generator; /* opened at first need */
    json_t *records;
} Sampler;

static void sampler_close(Sampler *sampler) {
    vec_free(&sampler->shared);
    vec_free(&sampler->own[BASELINE]);
    vec_free(&sampler->own[CANDIDATE]);
    generator_close(&sampler->generator);
    json_decref(sampler->records);
}

static Status sampler_load(Sampler *sampler) {
    Run *run = sampler->run;
    const Inlets *inlets = &sampler->inlets;
    TRY(given_load(run, &run->options->inputs, DATA_INPUTS, inlets->ports, inlets->count, &sampler->shared));
    const Strings *own[] = {&run->options->baseline_inputs, &run->options->candidate_inputs};
    for (int side = 0; side < SIDES; side++) {
        const Plan *plan = inlets->plans[side];
        if (!plan)
            continue;
        NEED(run->cx, sampler->ports[side] = plan_ports(run->cx, plan, DATA_INPUTS));
        TRY(given_load(run, own[side], DATA_INPUTS, sampler->ports[side], plan->input_count,
                       &sampler->own[side]));
    }
    return OK;
}

/* A list of one sample serves every sample. */
static const Given *given_at(const GivenVec *list, int index) {
    return list->count ? &list->items[(size_t)index % list->count] : NULL;
}

static Status samples_count(const Sampler *sampler, int *count) {
    const GivenVec *lists[] = {&sampler->shared, &sampler->own[BASELINE], &sampler->own[CANDIDATE]};
    size_t most = MAX(lists[0]->count, MAX(lists[1]->count, lists[2]->count));
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        if (lists[i]->count > 1 && lists[i]->count != most)
            return INVALID(sampler->cx, "the files give %zu samples for one model and %zu for the other",
                           lists[i]->count, most);
    *count = most ? (int)most : (int)sampler->run->options->samples;
    if (!most || sampler->run->options->samples <= *count)
        return OK;
    return report_warn(&sampler->run->report, &sampler->cx->err,
                       "The samples option is for generated inputs, so only the %d in the files ran.",
                       *count);
}

static Value *own_value(const Sampler *sampler, int side, int index, int inlet) {
    const Given *own = given_at(&sampler->own[side], index);
    int input = sampler->inlets.items[inlet].input[side];
    return own && input >= 0 ? own->values[input] : NULL;
}

/* A file that should hold a whole sample and lacks an input is a mistake. Inputs are generated beside
 * given ones only where those were named one by one, or for an input that just one model has. */
static Status gap_check(const Sampler *sampler, int index, int inlet) {
    const Inlet *item = &sampler->inlets.items[inlet];
    const char *name = sampler->inlets.ports[inlet].name;
    bool extra = sampler->inlets.plans[BASELINE] && (item->input[BASELINE] < 0 || item->input[CANDIDATE] < 0);
    const Given *givens[] = {given_at(&sampler->shared, index), given_at(&sampler->own[BASELINE], index),
                             given_at(&sampler->own[CANDIDATE], index)};
    for (size_t i = 0; i < COUNT_OF(givens); i++) {
        if (!givens[i])
            continue;
        if (!givens[i]->by_hand && !extra)
            return INVALID(sampler->cx,
                           "'%s' has nothing for the input '%s'; add it there, or give it as %s=FILE",
                           givens[i]->label, name, name);
        TRY(report_warn(&sampler->run->report, &sampler->cx->err,
                        "Input '%s' was not given, so it was generated.", name));
    }
    return OK;
}

/* Takes each inlet's value from the files, and says whether any is left to generate. */
static Status values_gather(const Sampler *sampler, int index, Value **values, json_t *details, bool *gaps) {
    Ctx *cx = sampler->cx;
    const Given *shared = given_at(&sampler->shared, index);
    for (int i = 0; i < sampler->inlets.count; i++) {
        const Port *port = &sampler->inlets.ports[i];
        values[i] = shared ? shared->values[i] : NULL;
        for (int side = 0; side < SIDES && !values[i]; side++)
            values[i] = own_value(sampler, side, index, i);
        if (!values[i] && shared && port->type->optional)
            NEED(cx, values[i] = ctx_keep(cx, value_none(cx)));
        if (!values[i])
            TRY(gap_check(sampler, index, i));
        *gaps |= !values[i];
        TRY(json_push(details,
                      json_pack("{s:o, s:s}", "name", json_text(port->name), "source",
                                values[i] ? "file" : "generated"),
                      &cx->err));
    }
    return OK;
}

static Status detail_complete(Ctx *cx, json_t *detail, const Value *value) {
    TRY(json_put(detail, "shape", shape_json(cx, &value->shape), &cx->err));
    return json_put(detail, "dtype", json_text(dtype_name(value->dtype)), &cx->err);
}

static Status inlet_feed(const Sampler *sampler, int index, int inlet, Value *value, Value **const *inputs) {
    for (int side = 0; side < SIDES; side++) {
        int input = sampler->inlets.items[inlet].input[side];
        if (input < 0)
            continue;
        const Port *port = &sampler->ports[side][input];
        Value *own = own_value(sampler, side, index, inlet), **fitted = &inputs[side][input];
        Status status = input_fit(sampler->run, port->name, port->type, own ? own : value, fitted);
        if (status != OK && sampler->inlets.plans[BASELINE])
            error_prefix(&sampler->cx->err, "%s", side == BASELINE ? "baseline" : "candidate");
        TRY(status);
        /* The candidate gets what the baseline got, so that no rounding comes between the two. */
        value = !own || own == value ? *fitted : value;
    }
    return OK;
}

static Status sample_make(Sampler *sampler, int index, Sample *sample) {
    Ctx *cx = sampler->cx;
    CTX_SCOPE(cx);
    const Inlets *inlets = &sampler->inlets;
    Value **values = CTX_NEW(cx, Value *, (size_t)inlets->count), **inputs[SIDES];
    for (int side = 0; side < SIDES; side++)
        NEED(cx, inputs[side] = CTX_NEW(cx, Value *, (size_t)inlets->count));
    NEED(cx, values);
    json_t *record = json_pack("{s:n, s:[]}", "label", "values"),
           *details = json_object_get(record, "values");
    TRY(json_push(sampler->records, record, &cx->err));

    bool gaps = false;
    *sample = (Sample){"no inputs", inlets->plans[BASELINE] ? inputs[BASELINE] : NULL, inputs[CANDIDATE]};
    TRY(values_gather(sampler, index, values, details, &gaps));
    if (gaps && !sampler->generator.run)
        TRY(generator_open(&sampler->generator, sampler->run, inlets));
    if (gaps)
        TRY(generator_fill(&sampler->generator, index, values, record, details, &sample->label));
    const GivenVec *lists[] = {&sampler->own[CANDIDATE], &sampler->own[BASELINE], &sampler->shared};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        sample->label = lists[i]->count ? given_at(lists[i], index)->label : sample->label;

    for (int i = 0; i < inlets->count; i++) {
        TRY_IN(&cx->err, inlet_feed(sampler, index, i, values[i], inputs), "'%s'", sample->label);
        TRY(detail_complete(cx, json_array_get(details, (size_t)i), values[i]));
    }
    return json_put(record, "label", json_text(sample->label), &cx->err);
}

static json_t *strings_json(const Strings *strings) {
    return texts_json(strings->items, strings->count);
}

static Status inputs_record(const Sampler *sampler) {
    const Options *options = sampler->run->options;
    json_t *record =
        json_pack("{s:b, s:I, s:s, s:o, s:o, s:o, s:O}", "generated", sampler->generator.run != NULL, "seed",
                  (json_int_t)options->seed, "fill", option_choice("fill", (int)options->fill), "dim",
                  strings_json(&options->dim), "range", strings_json(&options->range), "shape",
                  strings_json(&options->shape), "samples", sampler->records);
    return json_put(sampler->run->report.head, "inputs", record, &sampler->cx->err);
}

Status samples_prepare(Run *run, const Plan *baseline, const Plan *candidate, Samples *samples) {
    Ctx *cx = run->cx;
    CLEANUP(sampler_close) Sampler sampler = {run, cx, .records = json_array()};
    int count;
    TRY(inlets_pair(run, baseline, candidate, &sampler.inlets));
    TRY(sampler_load(&sampler));
    TRY(samples_count(&sampler, &count));
    Sample *items = CTX_NEW(cx, Sample, (size_t)count);
    NEED(cx, items);
    for (int index = 0; index < count; index++)
        TRY(sample_make(&sampler, index, &items[index]));
    const Options *options = run->options;
    if (!sampler.generator.run && (options->dim.count || options->range.count || options->shape.count))
        TRY(report_warn(&run->report, &cx->err,
                        "No input was generated, so dim, range and shape had no effect."));
    *samples = (Samples){items, count, sampler.inlets.input_pairs};
    return inputs_record(&sampler);
}

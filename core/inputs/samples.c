#include "inputs/samples.h"

#include <string.h>

#include "base/checked.h"
#include "inputs/decoder.h"
#include "inputs/generate.h"

/* They take the generator's next samples: smaller floats, larger floats, and floats at the thresholds of
 * comparisons, each at other sizes. */
enum { PROBES = 3 };

/* A report describes no more samples than this, so that it stays small. */
enum { MOST_RECORDS = 1000 };

/* Each side has a feed of its own, and both share a third. */
enum { SHARED = SIDES, FEEDS };

typedef struct Sampler {
    Run *run;
    Ctx *cx;
    Refusals *refusals;
    Inlets inlets;
    const Port *ports[SIDES];
    Feed feeds[FEEDS];
    Served served[FEEDS];     /* of the sample in hand; without values where a feed is empty */
    DecoderInputs decoder;    /* by inlet; only in a generation */
    Generator generator;      /* opened at first need */
    json_t *inputs, *records; /* the report's */
} Sampler;

void samples_close(Samples *samples) {
    Sampler *sampler = samples->sampler;
    if (!sampler)
        return;
    for (int feed = 0; feed < FEEDS; feed++)
        feed_close(&sampler->feeds[feed]);
    generator_close(&sampler->generator);
}

static Status sampler_load(Sampler *sampler) {
    Run *run = sampler->run;
    const Inlets *inlets = &sampler->inlets;
    TRY(feed_open(&sampler->feeds[SHARED], run, &run->options->inputs, DATA_INPUTS, inlets->ports,
                  inlets->count, NULL));
    const Strings *own[] = {&run->options->baseline_inputs, &run->options->candidate_inputs};
    for (int side = 0; side < SIDES; side++) {
        const Plan *plan = inlets->plans[side];
        if (!plan)
            continue;
        NEED(run->cx, sampler->ports[side] = plan_ports(run->cx, plan, DATA_INPUTS));
        TRY(feed_open(&sampler->feeds[side], run, own[side], DATA_INPUTS, sampler->ports[side],
                      plan->input_count, NULL));
    }
    return OK;
}

static Status samples_count(const Sampler *sampler, Samples *samples) {
    const Options *options = sampler->run->options;
    int most = 0;
    for (const Feed *feed = sampler->feeds; feed < sampler->feeds + FEEDS; feed++)
        if (feed->count && feed->count >= most)
            most = feed->count, samples->feed = feed;
    for (const Feed *feed = sampler->feeds; feed < sampler->feeds + FEEDS; feed++)
        if (feed->count > 1 && feed->count != most)
            return INVALID(sampler->cx, "the files give %d samples for one model and %d for the other",
                           feed->count, most);
    samples->count = most ? most : (int)MAX(options->samples, 1);
    bool probed = !most && !options->samples && options->fill == FILL_RANDOM && sampler->inlets.count &&
                  sampler->inlets.plans[BASELINE];
    samples->probes = probed ? PROBES : 0;
    if (options->samples <= samples->count)
        return OK;
    return report_warn(&sampler->run->report, &sampler->cx->err,
                       "The samples option is for generated inputs, so only the %d in the files ran.",
                       samples->count);
}

static Value *own_value(const Sampler *sampler, int side, int inlet) {
    Value *const *own = sampler->served[side].values;
    int input = sampler->inlets.items[inlet].input[side];
    return own && input >= 0 ? own[input] : NULL;
}

/* A file that should hold a whole sample and lacks an input is a mistake. Inputs are generated beside
 * given ones only where those were named one by one, or for an input that just one model has. */
static Status gap_check(const Sampler *sampler, int inlet) {
    const Inlet *item = &sampler->inlets.items[inlet];
    const char *name = sampler->inlets.ports[inlet].name;
    bool extra = sampler->inlets.plans[BASELINE] && (item->input[BASELINE] < 0 || item->input[CANDIDATE] < 0);
    for (const Served *served = sampler->served; served < sampler->served + FEEDS; served++) {
        if (!served->values)
            continue;
        if (!served->by_hand && !extra)
            return INVALID(sampler->cx,
                           "'%s' has nothing for the input '%s'; add it there, or give it as %s=FILE",
                           served->label, name, name);
        TRY(report_warn(&sampler->run->report, &sampler->cx->err,
                        "Input '%s' was not given, so it was generated.", name));
    }
    return OK;
}

/* Takes each inlet's value from the files, and says whether any is left to generate. */
static Status values_gather(const Sampler *sampler, Value **values, json_t *details, bool *gaps) {
    Ctx *cx = sampler->cx;
    Value *const *shared = sampler->served[SHARED].values;
    for (int i = 0; i < sampler->inlets.count; i++) {
        const Port *port = &sampler->inlets.ports[i];
        values[i] = shared ? shared[i] : NULL;
        for (int side = 0; side < SIDES && !values[i]; side++)
            values[i] = own_value(sampler, side, i);
        if (!values[i] && shared && port->type->optional)
            NEED(cx, values[i] = value_none(cx));
        bool derived = sampler->decoder.parts && part_is_derived(sampler->decoder.parts[i]);
        if (!values[i] && !derived)
            TRY(gap_check(sampler, i));
        *gaps |= !values[i] && !derived;
        TRY(json_push(details,
                      json_pack("{s:o, s:s}", "name", json_text(port->name), "source",
                                values[i] ? "file"
                                : derived ? "derived"
                                          : "generated"),
                      &cx->err));
    }
    return OK;
}

static Status detail_complete(Ctx *cx, json_t *detail, const Value *value) {
    TRY(json_put(detail, "shape", shape_json(cx, &value->shape), &cx->err));
    return json_put(detail, "dtype", json_text(dtype_name(value->dtype)), &cx->err);
}

static Status inlet_feed(const Sampler *sampler, int inlet, Value *value, Value **const *inputs) {
    for (int side = 0; side < SIDES; side++) {
        int input = sampler->inlets.items[inlet].input[side];
        if (input < 0)
            continue;
        const Port *port = &sampler->ports[side][input];
        Value *own = own_value(sampler, side, inlet), **fitted = &inputs[side][input];
        Status status = input_fit(sampler->run, port->name, port->type, own ? own : value, fitted);
        if (status != OK && sampler->inlets.plans[BASELINE])
            error_prefix(&sampler->cx->err, "%s", side == BASELINE ? "baseline" : "candidate");
        TRY(status);
        /* The candidate gets what the baseline got, so that no rounding comes between the two. */
        value = !own || own == value ? *fitted : value;
    }
    return OK;
}

static Status gaps_fill(Sampler *sampler, int index, Value **values, json_t *record, const char **label) {
    if (!sampler->generator.run)
        TRY(generator_open(&sampler->generator, sampler->run, &sampler->inlets, sampler->refusals));
    TRY(json_put(sampler->inputs, "generated", json_true(), &sampler->cx->err));
    json_t *details = json_object_get(record, "values");
    TRY(generator_fill(&sampler->generator, index, values, record, details, label));
    /* A generation starts from an empty cache, not from a random one. */
    for (int i = 0; i < sampler->inlets.count; i++)
        if (strcmp(json_string_value(json_object_get(json_array_get(details, (size_t)i), "source")),
                   "derived") == 0)
            values[i] = NULL;
    return OK;
}

static Status sample_make(Sampler *sampler, const Feed *leader, json_t *record, Sample *sample) {
    Ctx *cx = sampler->cx;
    const Inlets *inlets = &sampler->inlets;
    int index = sample->index;
    Value **values = values_new(cx, inlets->count);
    Value **inputs[SIDES] = {values_new(cx, inlets->count), values_new(cx, inlets->count)};
    NEED(cx, values && inputs[BASELINE] && inputs[CANDIDATE]);
    sample->baseline = inlets->plans[BASELINE] ? inputs[BASELINE] : NULL;
    sample->candidate = inputs[CANDIDATE];

    json_t *details = json_object_get(record, "values");
    const char *label = "no inputs";
    bool gaps = false;
    for (int feed = 0; feed < FEEDS; feed++)
        if (sampler->feeds[feed].count)
            TRY(feed_read(&sampler->feeds[feed], index, &sampler->served[feed]));
    TRY(values_gather(sampler, values, details, &gaps));
    if (gaps)
        TRY(gaps_fill(sampler, index, values, record, &label));
    label = leader ? sampler->served[leader - sampler->feeds].label : label;
    snprintf(sample->label, sizeof sample->label, "%s", label);
    TRY(json_put(record, "label", json_text(sample->label), &cx->err));
    if (sampler->decoder.parts)
        TRY_IN(&cx->err, prompt_complete(sampler->run, &sampler->decoder, values), "'%s'", sample->label);

    for (int i = 0; i < inlets->count; i++) {
        TRY_IN(&cx->err, inlet_feed(sampler, i, values[i], inputs), "'%s'", sample->label);
        TRY(detail_complete(cx, json_array_get(details, (size_t)i), values[i]));
    }
    return OK;
}

static Status warn_of_idle_options(const Sampler *sampler) {
    const Options *options = sampler->run->options;
    if (sampler->generator.run || options->generate ||
        !(options->dim.count || options->range.count || options->shape.count))
        return OK;
    return report_warn(&sampler->run->report, &sampler->cx->err,
                       "No input was generated, so dim, range and shape had no effect.");
}

Status samples_read(Samples *samples, int index, Sample *sample) {
    Sampler *sampler = samples->sampler;
    Ctx *cx = sampler->cx;
    if (index >= samples->count + samples->probes)
        return INVALID(cx, "there are only %d samples", samples->count + samples->probes);
    bool probe = index >= samples->count;
    *sample = (Sample){index, probe ? SAMPLE_PROBE : SAMPLE_JUDGED};
    json_auto_t *record = json_pack("{s:n, s:b, s:[]}", "label", "probe", probe, "values");
    if (!record)
        return FAIL_MEMORY(&cx->err);
    if ((size_t)index == json_array_size(sampler->records) && index < MOST_RECORDS)
        TRY(json_push(sampler->records, json_incref(record), &cx->err));
    TRY(sample_make(sampler, samples->feed, record, sample));
    return index == samples->count - 1 ? warn_of_idle_options(sampler) : OK;
}

Status samples_leave_out(Samples *samples, int index) {
    json_t *record = json_array_get(samples->sampler->records, (size_t)index);
    return record ? json_put(record, "left_out", json_true(), &samples->sampler->cx->err) : OK;
}

static json_t *strings_json(const Strings *strings) {
    return texts_json(strings->items, strings->count);
}

static Status inputs_record(Sampler *sampler, int count) {
    const Options *options = sampler->run->options;
    sampler->inputs = json_pack("{s:b, s:I, s:s, s:o, s:o, s:o, s:i, s:[]}", "generated", false, "seed",
                                (json_int_t)options->seed, "fill", option_choice("fill", (int)options->fill),
                                "dim", strings_json(&options->dim), "range", strings_json(&options->range),
                                "shape", strings_json(&options->shape), "count", count, "samples");
    sampler->records = json_object_get(sampler->inputs, "samples");
    return json_put(sampler->run->report.head, "inputs", sampler->inputs, &sampler->cx->err);
}

Status samples_open(Samples *samples, Run *run, const Plan *baseline, const Plan *candidate) {
    Sampler *sampler = CTX_NEW(run->cx, Sampler, 1);
    *samples = (Samples){.sampler = sampler};
    NEED(run->cx, sampler);
    *sampler = (Sampler){run, run->cx, &samples->refusals};
    TRY(inlets_pair(run, baseline, candidate, &sampler->inlets));
    samples->input_pairs = sampler->inlets.input_pairs;
    if (run->options->generate)
        TRY(decoder_inputs_find(run->cx, sampler->inlets.ports, sampler->inlets.count, &sampler->decoder));
    TRY(sampler_load(sampler));
    TRY(samples_count(sampler, samples));
    return inputs_record(sampler, samples->count);
}

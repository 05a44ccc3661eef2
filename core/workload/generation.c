/* `--generate`: both models continue each prompt greedily.
 *
 * Three decodings advance together. The baseline follows its own tokens. The candidate follows the
 * baseline's, with its own cache, for kl and top1; where it would choose another token, a third one forks
 * off to follow that. Beside them, each step on the baseline's cache is a sample like any other, so that a
 * fault in a cached step is found where it arises, without the errors of earlier steps. */
#include "base/checked.h"
#include "eval/stepper.h"
#include "inputs/inlets.h"
#include "workload/decoding.h"
#include "workload/workload.h"

/* The most that the option `sample` takes. */
enum { LAST_INDEX = 1000000000 };

typedef struct Generation {
    Decoder decoders[SIDES];
    int length;
    bool has_steps; /* the two take a step's inputs alike */
    json_t *tokens[SIDES];
    Pooled forced;
    int same_tokens, sequences;
    int batches; /* continued so far; each has `length` indices of samples */
} Generation;

/* One batch of sequences on its way. */
typedef struct Continuation {
    Workload *workload;
    Generation *generation;
    const Sample *prompt;
    int row, first_index;
    Decoding baseline, forced, free;
} Continuation;

static void continuation_close(Continuation *c) {
    decoding_close(&c->baseline);
    decoding_close(&c->forced);
    decoding_close(&c->free);
}

Status generation_open(Workload *workload) {
    Run *run = workload->run;
    Ctx *cx = run->cx;
    if (!run->options->generate)
        return OK;
    Generation *g = workload->generation = CTX_NEW(cx, Generation, 1);
    NEED(cx, g);
    g->same_tokens = g->length = (int)run->options->generate;
    g->forced = pooled_empty();
    TRY_IN(&cx->err, decoder_open(&g->decoders[BASELINE], run, workload->baseline), "baseline");
    TRY_IN(&cx->err, decoder_open(&g->decoders[CANDIDATE], run, workload->candidate), "candidate");
    g->has_steps = g->decoders[BASELINE].cached == g->decoders[CANDIDATE].cached;
    if (g->has_steps)
        return OK;
    return report_warn(
        &run->report, &cx->err,
        "Only one model has a KV cache, so the steps after the prompt were compared, but not searched.");
}

static int padded_rows(const Generation *g, const Sample *prompt) {
    int rows = decoder_padded_rows(&g->decoders[BASELINE], prompt->baseline);
    return rows == decoder_padded_rows(&g->decoders[CANDIDATE], prompt->candidate) ? rows : 0;
}

static Status continuation_start(Continuation *c, Workload *workload, const Sample *prompt, int batch,
                                 int ordinal) {
    Generation *g = workload->generation;
    int64_t first = workload->samples.count + workload->samples.probes + (int64_t)ordinal * g->length;
    *c = (Continuation){workload, g, prompt, padded_rows(g, prompt) ? batch : ALL_ROWS, (int)first};
    if (first + g->length > LAST_INDEX)
        return FAIL(&workload->run->cx->err, ERR_LIMIT, "a generation may have %d steps at most", LAST_INDEX);
    TRY(decoding_start(&c->baseline, &g->decoders[BASELINE], prompt->baseline, c->row));
    return decoding_start(&c->forced, &g->decoders[CANDIDATE], prompt->candidate, c->row);
}

static Status step_compute(const Decoding *decoding, Value ***outputs) {
    const Plan *plan = decoding->decoder->plan;
    Ctx *cx = decoding->decoder->run->cx;
    NEED(cx, *outputs = values_new(cx, plan->output_count));
    return plan_run(cx, plan, decoding->inputs, *outputs);
}

/* What a step gave. */
typedef struct Choice {
    Value **outputs;
    Tensor *scores, *tokens;
} Choice;

/* Runs the step, unless `choice` has its outputs already. */
static Status choice_make(const Decoding *decoding, const char *role, Choice *choice) {
    Ctx *cx = decoding->decoder->run->cx;
    if (!choice->outputs)
        TRY_IN(&cx->err, step_compute(decoding, &choice->outputs), "the %s stopped", role);
    TRY_IN(&cx->err, decoding_scores(decoding, choice->outputs, &choice->scores), "%s", role);
    const Tensor *scores = tensor_cast(cx, choice->scores, DT_F64);
    NEED(cx, scores && (choice->tokens = tensor_new(cx, DT_I64, SHAPE(scores->shape.dims[0], 1))));
    size_t vocabulary = (size_t)scores->shape.dims[1];
    for (size_t row = 0; row < choice->tokens->count; row++)
        tensor_set(choice->tokens, row,
                   (double)largest_place((const double *)scores->data + row * vocabulary, vocabulary));
    return OK;
}

/* The step in hand as a sample: the candidate gets the baseline's inputs, and its own where it has others. */
static Status step_sample(const Continuation *c, Sample *sample) {
    Run *run = c->workload->run;
    const DecoderInputs *own = &c->forced.decoder->inputs;
    int step = c->baseline.step, count = c->baseline.decoder->inputs.count;
    *sample = (Sample){c->first_index + step, SAMPLE_STEP, .baseline = values_new(run->cx, count),
                       .candidate = values_new(run->cx, own->count)};
    NEED(run->cx, sample->baseline && sample->candidate);
    char row[32] = "";
    if (c->row != ALL_ROWS)
        snprintf(row, sizeof row, "row %d of ", c->row);
    snprintf(sample->label, LABEL_SIZE, "%sstep %d after %s%.180s",
             c->baseline.decoder->cached ? "cached " : "", step, row, c->prompt->label);
    for (int k = 0; k < count; k++)
        NEED(run->cx, sample->baseline[k] = ctx_hold(run->cx, value_retain(c->baseline.inputs[k])));
    for (int k = 0; k < own->count; k++) {
        int pair = c->workload->samples.input_pairs[k];
        bool shared = pair >= 0 && own->parts[k] != PART_OTHER &&
                      own->parts[k] == c->baseline.decoder->inputs.parts[pair];
        Value *value = shared ? sample->baseline[pair] : ctx_hold(run->cx, value_retain(c->forced.inputs[k]));
        NEED(run->cx, value);
        TRY(input_fit(run, own->ports[k].name, own->ports[k].type, value, &sample->candidate[k]));
    }
    return OK;
}

static Status tokens_record(const Continuation *c, const Tensor *expected, const Tensor *got) {
    Generation *g = c->generation;
    Error *err = &c->workload->run->cx->err;
    const Tensor *tokens[SIDES] = {expected, got};
    for (int side = 0; side < SIDES; side++) {
        for (size_t row = 0; row < expected->count; row++) {
            if (c->baseline.step == 0)
                TRY(json_push(g->tokens[side], json_array(), err));
            json_t *sequence = json_array_get(g->tokens[side], (size_t)g->sequences + row);
            TRY(json_push(sequence, json_integer(tensor_get_int(tokens[side], row)), err));
        }
    }
    if (!tensor_same_bits(expected, got))
        g->same_tokens = MIN(g->same_tokens, c->baseline.step);
    g->sequences += c->baseline.step + 1 == g->length ? (int)expected->count : 0;
    return OK;
}

static Status step_take(Continuation *c, Compute *compute, void *owner) {
    Workload *workload = c->workload;
    Generation *g = c->generation;
    Ctx *cx = workload->run->cx;
    CTX_SCOPE(cx);
    Choice baseline = {0}, forced = {0}, free = {0};
    if (c->baseline.step > 0 && g->has_steps) {
        Sample sample;
        Trial trial;
        TRY(step_sample(c, &sample));
        TRY(workload_try(workload, &sample, compute, owner, &trial));
        baseline.outputs = trial.expected;
    }
    TRY(choice_make(&c->baseline, "baseline", &baseline));
    TRY(choice_make(&c->forced, "candidate", &forced));
    if (baseline.tokens->count != forced.tokens->count)
        return INVALID(cx, "the two models have prompts of different batch sizes");
    TRY(pooled_add(cx, &g->forced, baseline.scores, forced.scores, (View){0}));
    Judged *logits = &workload->outputs[g->decoders[BASELINE].logits];
    if (c->baseline.step > 0 && !g->has_steps && logits->partner >= 0)
        TRY(output_judge_part(workload, logits, c->prompt, baseline.scores, forced.scores,
                              &workload->unsearchable));
    bool forked = c->free.inputs;
    if (forked)
        TRY(choice_make(&c->free, "candidate", &free));
    else
        free = forced;
    TRY(tokens_record(c, baseline.tokens, free.tokens));
    if (c->baseline.step + 1 == g->length)
        return OK;
    if (forked || !tensor_same_bits(baseline.tokens, free.tokens))
        TRY(decoding_advance(forked ? &c->free : &c->forced, free.outputs, free.tokens, &c->free));
    TRY(decoding_advance(&c->forced, forced.outputs, baseline.tokens, &c->forced));
    return decoding_advance(&c->baseline, baseline.outputs, baseline.tokens, &c->baseline);
}

static Status prompt_continue(Workload *workload, int index, Compute *compute, void *owner) {
    Generation *g = workload->generation;
    Run *run = workload->run;
    CTX_SCOPE(run->cx);
    Sample prompt;
    TRY(samples_read(&workload->samples, index, &prompt));
    for (int batch = 0, batches = MAX(padded_rows(g, &prompt), 1); batch < batches; batch++) {
        CLEANUP(continuation_close) Continuation c = {0};
        TRY_IN(&run->cx->err, continuation_start(&c, workload, &prompt, batch, g->batches++),
               "in generating from '%s'", prompt.label);
        for (int step = 0; step < g->length; step++) {
            double within = (batch + (double)step / g->length) / batches;
            run_tell(run, "generating", (index + within) / workload->samples.count);
            TRY_IN(&run->cx->err, step_take(&c, compute, owner), "in generating token %d from '%s'", step + 1,
                   prompt.label);
        }
    }
    return OK;
}

Status generation_run(Workload *workload, Compute *compute, void *owner) {
    Generation *g = workload->generation;
    Error *err = &workload->run->cx->err;
    json_auto_t *json = json_pack("{si s[] s[]}", "length", g->length, "baseline", "candidate");
    if (!json)
        return FAIL_MEMORY(err);
    g->tokens[BASELINE] = json_object_get(json, "baseline");
    g->tokens[CANDIDATE] = json_object_get(json, "candidate");
    for (int index = 0; index < workload->samples.count; index++)
        TRY(prompt_continue(workload, index, compute, owner));
    TRY(json_put(json, "same_tokens", json_integer(g->same_tokens), err));
    TRY(json_put(json, "kl", json_double(pooled_value(&g->forced, METRIC_KL)), err));
    TRY(json_put(json, "top1", json_double(pooled_value(&g->forced, METRIC_TOP1)), err));
    return json_put(workload->run->report.head, "generation", json_incref(json), err);
}

/* The candidate goes along for the inputs that it alone has. */
static Status step_replay(Continuation *c) {
    Ctx *cx = c->workload->run->cx;
    CTX_SCOPE(cx);
    Choice baseline = {0}, forced = {0};
    TRY(choice_make(&c->baseline, "baseline", &baseline));
    TRY(choice_make(&c->forced, "candidate", &forced));
    TRY(decoding_advance(&c->forced, forced.outputs, baseline.tokens, &c->forced));
    return decoding_advance(&c->baseline, baseline.outputs, baseline.tokens, &c->baseline);
}

static Status batches_count(Workload *workload, int index, int *batches) {
    CTX_SCOPE(workload->run->cx);
    Sample prompt;
    TRY(samples_read(&workload->samples, index, &prompt));
    *batches = MAX(padded_rows(workload->generation, &prompt), 1);
    return OK;
}

Status generation_read(Workload *workload, int index, Sample *sample) {
    Generation *g = workload->generation;
    int offset = index - workload->samples.count - workload->samples.probes, ordinal = offset / g->length;
    for (int prompt_index = 0, batch = ordinal, batches; prompt_index < workload->samples.count;
         prompt_index++, batch -= batches) {
        TRY(batches_count(workload, prompt_index, &batches));
        if (batch >= batches)
            continue;
        Sample prompt;
        CLEANUP(continuation_close) Continuation c = {0};
        TRY(samples_read(&workload->samples, prompt_index, &prompt));
        TRY(continuation_start(&c, workload, &prompt, batch, ordinal));
        while (c.baseline.step < offset % g->length)
            TRY(step_replay(&c));
        return step_sample(&c, sample);
    }
    return INVALID(workload->run->cx, "there is no sample %d", index);
}

int generation_same_tokens(const Workload *workload) {
    return workload->generation->same_tokens;
}

void generation_summarise(const Workload *workload, Text *summary) {
    const Generation *g = workload->generation;
    const char *in_each = g->sequences > 1 ? " of each sequence" : "";
    text_add(summary, summary->length ? " " : "");
    if (g->same_tokens == g->length)
        text_printf(summary, "Both generate the same %d token%s%s", g->length, g->length == 1 ? "" : "s",
                    in_each);
    else
        text_printf(summary, "They generate the same first %d of %d tokens%s", g->same_tokens, g->length,
                    in_each);
    text_printf(summary, "; along the baseline's, top1 is %.4g and kl %.3g.",
                pooled_value(&g->forced, METRIC_TOP1), pooled_value(&g->forced, METRIC_KL));
}

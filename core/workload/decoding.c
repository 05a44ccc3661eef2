#include "workload/decoding.h"

#include <string.h>

#include "base/checked.h"
#include "inputs/inlets.h"
#include "inputs/usage.h"
#include "tensor/move.h"

/* past_key_values.0.key is fed by present.0.key or present_key_values.0.key, and past_0 by present_0. */
static int present_find(const Plan *plan, const char *past) {
    const char *rests[] = {past + strlen("past"), past + strlen("past_key_values")};
    size_t forms = strncmp(past, "past_key_values", strlen("past_key_values")) == 0 ? 2 : 1;
    for (int k = 0; k < plan->output_count; k++) {
        const char *name = plan->outputs[k].info->name;
        for (size_t form = 0; strncmp(name, "present", strlen("present")) == 0 && form < forms; form++)
            if (strcmp(name + strlen("present"), rests[form]) == 0)
                return k;
    }
    return -1;
}

static int logits_find(const Plan *plan) {
    for (int k = 0; k < plan->output_count; k++)
        if (name_has(plan->outputs[k].info->name, "logits"))
            return k;
    return plan->output_count && !name_has(plan->outputs->info->name, "hidden") ? 0 : -1;
}

Status decoder_open(Decoder *decoder, Run *run, const Plan *plan) {
    Ctx *cx = run->cx;
    const Port *ports = plan_ports(cx, plan, DATA_INPUTS);
    int *present = CTX_NEW(cx, int, (size_t)plan->input_count);
    NEED(cx, ports && present);
    *decoder = (Decoder){run, plan, .logits = logits_find(plan), .present = present};
    TRY(decoder_inputs_find(cx, ports, plan->input_count, &decoder->inputs));
    if (decoder->logits < 0)
        return INVALID(cx, "option 'generate' needs a decoder with the output 'logits'");
    for (int k = 0; k < plan->input_count; k++) {
        DecoderPart part = decoder->inputs.parts[k];
        present[k] =
            part == PART_CACHE || part == PART_ENCODER_CACHE ? present_find(plan, ports[k].name) : -1;
        if (part == PART_CACHE && present[k] < 0)
            return INVALID(cx, "option 'generate': no output named like 'present...' feeds the cache '%s'",
                           ports[k].name);
        decoder->cached |= part == PART_CACHE;
    }
    return OK;
}

void decoding_close(Decoding *decoding) {
    for (int k = 0; decoding->inputs && k < decoding->decoder->inputs.count; k++)
        value_release(decoding->inputs[k]);
    free(decoding->inputs);
    *decoding = (Decoding){0};
}

static Status decoding_set(Decoding *decoding, const Decoder *decoder, Value **inputs, int step) {
    Run *run = decoder->run;
    const Port *ports = decoder->inputs.ports;
    for (int k = 0; k < decoder->inputs.count; k++) {
        NEED(run->cx, inputs[k]);
        TRY(input_fit(run, ports[k].name, ports[k].type, inputs[k], &inputs[k]));
    }
    Value **kept = calloc((size_t)decoder->inputs.count + 1, sizeof(Value *));
    if (!kept)
        return FAIL_MEMORY(&run->cx->err);
    for (int k = 0; k < decoder->inputs.count; k++)
        kept[k] = value_retain(inputs[k]);
    decoding_close(decoding);
    *decoding = (Decoding){decoder, kept, step};
    return OK;
}

static Tensor *part_value(const Decoder *decoder, Value *const *inputs, DecoderPart part) {
    int input = decoder_input(&decoder->inputs, part);
    return input < 0 ? NULL : inputs[input];
}

int decoder_padded_rows(const Decoder *decoder, Value *const *prompt) {
    const Tensor *mask = part_value(decoder, prompt, PART_MASK);
    const Shape *declared = &decoder->inputs.ports[decoder_input(&decoder->inputs, PART_TOKENS)].type->shape;
    if (!mask || (declared->rank > 0 && declared->dims[0] > 1) ||
        cache_length(decoder->run->cx, &decoder->inputs, prompt))
        return 0;
    for (size_t k = 0; k < mask->count; k++)
        if (tensor_get(mask, k) == 0)
            return (int)mask->shape.dims[0];
    return 0;
}

/* One row of a [batch, tokens] tensor, at the places where the mask is not 0. */
static Tensor *real_tokens(Ctx *cx, const Tensor *x, const Tensor *mask, int row) {
    size_t length = (size_t)mask->shape.dims[1], first = (size_t)row * length, count = 0;
    Tensor *kept = tensor_new(cx, x->dtype, SHAPE((int64_t)length));
    for (size_t k = first; kept && k < first + length; k++)
        if (tensor_get(mask, k) != 0)
            memcpy(tensor_at(kept, count++), tensor_at(x, k), dtype_size(x->dtype));
    return tensor_window(cx, kept, 0, SHAPE(1, (int64_t)count));
}

static Status row_take(const Decoder *decoder, Value **inputs, int row) {
    Ctx *cx = decoder->run->cx;
    const Tensor *mask = part_value(decoder, inputs, PART_MASK);
    for (int k = 0; k < decoder->inputs.count; k++) {
        DecoderPart part = decoder->inputs.parts[k];
        const Value *value = inputs[k];
        int batch_axis = part >= PART_CACHE && value->shape.rank == 5;
        if (part == PART_CACHE_POSITIONS)
            inputs[k] = NULL;
        else if (part != PART_OTHER && part <= PART_TOKEN_TYPES && shape_equal(&value->shape, &mask->shape))
            NEED(cx, inputs[k] = real_tokens(cx, value, mask, row));
        else if (value->kind == VALUE_TENSOR && value->shape.rank &&
                 value->shape.dims[batch_axis] == mask->shape.dims[0])
            NEED(cx, inputs[k] = tensor_narrow(cx, inputs[k], batch_axis, row, 1));
    }
    return OK;
}

Status decoding_start(Decoding *decoding, const Decoder *decoder, Value *const *prompt, int row) {
    Ctx *cx = decoder->run->cx;
    CTX_SCOPE(cx);
    Value **inputs = values_new(cx, decoder->inputs.count);
    NEED(cx, inputs);
    memcpy(inputs, prompt, (size_t)decoder->inputs.count * sizeof(Value *));
    /* Each model may have inputs of its own, so this checks them too. */
    TRY(prompt_complete(decoder->run, &decoder->inputs, inputs));
    if (row != ALL_ROWS)
        TRY(row_take(decoder, inputs, row));
    TRY(prompt_complete(decoder->run, &decoder->inputs, inputs));
    return decoding_set(decoding, decoder, inputs, 0);
}

/* How many places of padding follow a row's last real token. */
static int64_t trailing_padding(const Decoding *decoding, int64_t row) {
    const Tensor *mask = part_value(decoding->decoder, decoding->inputs, PART_MASK);
    int64_t padding = 0;
    while (mask && padding < mask->shape.dims[1] &&
           tensor_get(mask, (size_t)((row + 1) * mask->shape.dims[1] - 1 - padding)) == 0)
        padding++;
    return padding;
}

/* From [batch, tokens, ...], each row's last real token, as [batch, 1, ...]. */
static Tensor *last_real(const Decoding *decoding, const Tensor *x) {
    Shape shape = x->shape;
    int64_t length = shape.dims[1];
    shape.dims[1] = 1;
    Tensor *last = tensor_new(decoding->decoder->run->cx, x->dtype, &shape);
    size_t width = (size_t)shape_product(&shape, 2, shape.rank);
    for (int64_t row = 0; last && row < shape.dims[0]; row++) {
        int64_t place = row * length + MAX(length - 1 - trailing_padding(decoding, row), 0);
        memcpy(tensor_at(last, (size_t)row * width), tensor_at(x, (size_t)place * width),
               width * dtype_size(x->dtype));
    }
    return last;
}

Status decoding_scores(const Decoding *decoding, Value *const *outputs, Tensor **scores) {
    const Decoder *decoder = decoding->decoder;
    Ctx *cx = decoder->run->cx;
    Value *logits = outputs[decoder->logits];
    int64_t batch = part_value(decoder, decoding->inputs, PART_TOKENS)->shape.dims[0];
    int rank = logits->shape.rank;
    if (logits->kind != VALUE_TENSOR || !dtype_is_float(logits->dtype) || !logits->count || rank < 2 ||
        rank > 3 || logits->shape.dims[0] != batch)
        return INVALID(cx, "'%s' is %s%s, and logits must be floats of the shape [batch, tokens, vocabulary]",
                       decoder->plan->outputs[decoder->logits].info->name, dtype_name(logits->dtype),
                       shape_text(&logits->shape).text);
    NEED(cx, *scores = tensor_reshape(cx, rank == 3 ? last_real(decoding, logits) : logits,
                                      SHAPE(batch, logits->shape.dims[rank - 1])));
    return OK;
}

static Tensor *incremented(Ctx *cx, const Tensor *x) {
    Tensor *next = x ? tensor_new(cx, x->dtype, &x->shape) : NULL;
    for (size_t k = 0; next && k < x->count; k++)
        tensor_set(next, k, tensor_get(x, k) + 1);
    return next;
}

/* What a per-token input holds for the new token. */
static Tensor *token_column(const Decoding *decoding, DecoderPart part, Tensor *value, Tensor *tokens) {
    Ctx *cx = decoding->decoder->run->cx;
    if (part == PART_TOKENS)
        return tensor_cast(cx, tokens, value->dtype);
    if (part == PART_MASK)
        return tensor_full(cx, tensor_scalar(cx, value->dtype, 1), &tokens->shape);
    bool flat = part == PART_CACHE_POSITIONS;
    if (!value->count || !dtype_in(value->dtype, TYPES_REAL) || value->shape.rank != (flat ? 1 : 2) ||
        (!flat && value->shape.dims[0] != tokens->shape.dims[0])) {
        error_format(&cx->err, ERR_UNSUPPORTED,
                     "positions or token types of the shape %s cannot be continued",
                     shape_text(&value->shape).text);
        return NULL;
    }
    Tensor *last =
        flat ? tensor_narrow(cx, value, 0, value->shape.dims[0] - 1, 1) : last_real(decoding, value);
    return part == PART_TOKEN_TYPES ? last : incremented(cx, last);
}

static Value *input_next(const Decoding *decoding, int input, Value *const *outputs, Tensor *tokens) {
    const Decoder *decoder = decoding->decoder;
    Ctx *cx = decoder->run->cx;
    DecoderPart part = decoder->inputs.parts[input];
    Value *value = decoding->inputs[input];
    switch (part) {
    case PART_OTHER:
        return value;
    case PART_BRANCH:
        return tensor_full(cx, tensor_scalar(cx, value->dtype, 1), &value->shape);
    case PART_ENCODER_CACHE:
    case PART_CACHE:
        if (decoder->present[input] < 0 ||
            (part == PART_ENCODER_CACHE && cache_length(cx, &decoder->inputs, decoding->inputs)))
            return value;
        return outputs[decoder->present[input]];
    default:
        break;
    }
    Tensor *column = token_column(decoding, part, value, tokens);
    if (!column || (decoder->cached && part != PART_MASK))
        return column;
    return tensor_concat(cx, (Tensor *[]){value, column}, 2, value->shape.rank - 1);
}

Status decoding_advance(const Decoding *decoding, Value *const *outputs, Tensor *tokens, Decoding *next) {
    const Decoder *decoder = decoding->decoder;
    Ctx *cx = decoder->run->cx;
    CTX_SCOPE(cx);
    Value **inputs = values_new(cx, decoder->inputs.count);
    NEED(cx, inputs);
    for (int k = 0; k < decoder->inputs.count; k++)
        NEED(cx, inputs[k] = input_next(decoding, k, outputs, tokens));
    return decoding_set(next, decoder, inputs, decoding->step + 1);
}

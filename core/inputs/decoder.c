#include "inputs/decoder.h"

#include <string.h>

#include "base/parse.h"
#include "inputs/usage.h"
#include "tensor/move.h"

static DecoderPart part_by_name(const char *name, const char *prefix) {
    static const struct {
        const char *name;
        DecoderPart part;
    } known[] = {{"input_ids", PART_TOKENS},
                 {"attention_mask", PART_MASK},
                 {"position_ids", PART_POSITIONS},
                 {"token_type_ids", PART_TOKEN_TYPES}};
    if (strncmp(name, "past", strlen("past")) == 0)
        return name_has(name, "encoder") || name_has(name, "cross") ? PART_ENCODER_CACHE : PART_CACHE;
    if (strcmp(name, "use_cache_branch") == 0)
        return PART_BRANCH;
    if (strcmp(name, "cache_position") == 0)
        return PART_CACHE_POSITIONS;
    for (size_t k = 0; strncmp(name, prefix, strlen(prefix)) == 0 && k < COUNT_OF(known); k++)
        if (strcmp(name + strlen(prefix), known[k].name) == 0)
            return known[k].part;
    return PART_OTHER;
}

int decoder_input(const DecoderInputs *inputs, DecoderPart part) {
    for (int k = 0; k < inputs->count; k++)
        if (inputs->parts[k] == part)
            return k;
    return -1;
}

Status decoder_inputs_find(Ctx *cx, const Port *ports, int count, DecoderInputs *inputs) {
    DecoderPart *parts = CTX_NEW(cx, DecoderPart, (size_t)count);
    NEED(cx, parts);
    *inputs = (DecoderInputs){ports, parts, count};
    /* In a model that holds its encoder too, the plain names are the encoder's. */
    const char *prefix = "";
    for (int k = 0; k < count; k++)
        prefix = strcmp(ports[k].name, "decoder_input_ids") == 0 ? "decoder_" : prefix;
    for (int k = 0; k < count; k++)
        parts[k] = ports[k].type->kind == VALUE_TENSOR ? part_by_name(ports[k].name, prefix) : PART_OTHER;
    if (count == 1 && dtype_in(ports->type->dtype, TYPES_INDEX))
        parts[0] = PART_TOKENS;
    if (decoder_input(inputs, PART_TOKENS) < 0)
        return INVALID(cx,
                       "option 'generate' needs a decoder with the input 'input_ids' or 'decoder_input_ids'");
    return OK;
}

/* The axis along which a cache grows, or -1 if its size is fixed. */
static int growing_axis(const Ctx *cx, const Shape *declared) {
    for (int axis = declared->rank; axis-- > 1;) {
        const char *name = ctx_symbol_name(cx, declared->dims[axis]);
        if (name && (name_has(name, "seq") || name_has(name, "past")))
            return axis;
    }
    for (int axis = declared->rank - 1; axis-- > 1;)
        if (!dim_known(declared->dims[axis]))
            return axis;
    return declared->rank > 1 && !dim_known(declared->dims[declared->rank - 1]) ? declared->rank - 1 : -1;
}

int64_t cache_length(const Ctx *cx, const DecoderInputs *inputs, Value *const *values) {
    int cache = decoder_input(inputs, PART_CACHE);
    int axis = cache < 0 || !values[cache] ? -1 : growing_axis(cx, &inputs->ports[cache].type->shape);
    return axis < 0 || axis >= values[cache]->shape.rank ? 0 : values[cache]->shape.dims[axis];
}

static Status dim_as_given(Run *run, const Port *port, int axis, int64_t *size) {
    const char *name = ctx_symbol_name(run->cx, port->type->shape.dims[axis]);
    VEC_EACH (setting, &run->options->dim)
        if (setting_names(*setting, name))
            return integer_parse(strrchr(*setting, '=') + 1, 1, SAFE_SIZE, size, &run->cx->err);
    if (name)
        return INVALID(run->cx, "the cache '%s' leaves the size '%s' open; give it, as dim %s=N", port->name,
                       name, name);
    return INVALID(run->cx,
                   "the cache '%s' leaves the size of axis %d open; give an empty cache with the inputs",
                   port->name, axis);
}

static Status cache_make_empty(Run *run, const Port *port, int64_t batch, Value **value) {
    Shape shape = port->type->shape;
    int growing = growing_axis(run->cx, &shape);
    if (growing < 0)
        return UNSUPPORTED(run->cx, "option 'generate' needs a cache that grows, and '%s' declares none",
                           port->name);
    /* Where one tensor holds keys and values, they come before the batch. */
    int batch_axis = shape.rank == 5;
    shape.dims[growing] = 0;
    if (!dim_known(shape.dims[batch_axis]))
        shape.dims[batch_axis] = batch;
    for (int axis = 0; axis < shape.rank; axis++)
        if (!dim_known(shape.dims[axis]))
            TRY(dim_as_given(run, port, axis, &shape.dims[axis]));
    NEED(run->cx, *value = tensor_zeros(run->cx, port->type->dtype, &shape));
    return OK;
}

/* Each real token's place among the real ones. Padding gets 1, as it does in transformers. */
static Tensor *positions_make(Ctx *cx, DType dtype, const Shape *shape, int64_t past, const Tensor *mask) {
    Tensor *positions = tensor_new(cx, dtype, shape);
    int64_t length = shape->dims[shape->rank - 1];
    for (size_t row = 0, at = 0; positions && at < positions->count; row++) {
        for (int64_t k = mask ? 0 : past, seen = k; k < past + length; k++) {
            bool real = !mask || tensor_get(mask, row * (size_t)(past + length) + (size_t)k) != 0;
            if (k >= past)
                tensor_set(positions, at++, real ? (double)seen : 1);
            seen += real;
        }
    }
    return positions;
}

static Status prompt_check(Ctx *cx, const Value *tokens, const Value *mask, int64_t past) {
    if (tokens->kind != VALUE_TENSOR || tokens->shape.rank != 2 || !tokens->count ||
        !dtype_in(tokens->dtype, TYPES_INTEGER))
        return INVALID(cx,
                       "a prompt must be whole numbers of the shape [batch, tokens], with a token at least; "
                       "this is %s%s",
                       dtype_name(tokens->dtype), shape_text(&tokens->shape).text);
    Shape covered = *SHAPE(tokens->shape.dims[0], past + tokens->shape.dims[1]);
    if (mask && (mask->kind != VALUE_TENSOR || !dtype_in(mask->dtype, TYPES_REAL) ||
                 !shape_equal(&mask->shape, &covered)))
        return INVALID(cx, "the attention mask is %s, but the cache and the prompt make it %s",
                       shape_text(&mask->shape).text, shape_text(&covered).text);
    return OK;
}

Status prompt_complete(Run *run, const DecoderInputs *inputs, Value **values) {
    Ctx *cx = run->cx;
    int masks = decoder_input(inputs, PART_MASK);
    const Value *tokens = values[decoder_input(inputs, PART_TOKENS)],
                *mask = masks < 0 ? NULL : values[masks];
    int64_t past = cache_length(cx, inputs, values);
    TRY(prompt_check(cx, tokens, mask, past));
    int64_t batch = tokens->shape.dims[0], length = tokens->shape.dims[1];
    for (int k = 0; k < inputs->count; k++) {
        const Type *type = inputs->ports[k].type;
        if (values[k] || !part_is_derived(inputs->parts[k]))
            continue;
        if (!dtype_in(type->dtype, TYPES_REAL))
            return INVALID(cx, "the input '%s' does not declare a type of number", inputs->ports[k].name);
        switch (inputs->parts[k]) {
        case PART_MASK:
            values[k] = tensor_full(cx, tensor_scalar(cx, type->dtype, 1), SHAPE(batch, past + length));
            break;
        case PART_POSITIONS:
            values[k] = positions_make(cx, type->dtype, &tokens->shape, past, mask);
            break;
        case PART_CACHE_POSITIONS:
            values[k] = positions_make(cx, type->dtype, SHAPE(length), past, NULL);
            break;
        case PART_TOKEN_TYPES:
            values[k] = tensor_zeros(cx, type->dtype, &tokens->shape);
            break;
        case PART_BRANCH:
            values[k] = tensor_full(cx, tensor_scalar(cx, type->dtype, past > 0),
                                    type->shape.rank ? SHAPE(1) : SHAPE_SCALAR);
            break;
        default:
            TRY(cache_make_empty(run, &inputs->ports[k], batch, &values[k]));
        }
        NEED(cx, values[k]);
    }
    return OK;
}

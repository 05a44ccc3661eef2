/* JSON files of tensors: plain nested lists by name, and Polygraphy's saved inputs and outputs. */
#include "formats/readers.h"

#include <ctype.h>
#include <nettle/base64.h>
#include <string.h>

#include "base/checked.h"

/* A parsed document takes several times the memory of its text. */
#define LARGEST_DOCUMENT ((size_t)2 << 30)

/* A protobuf may start with bytes that read as "\n{", but it soon has a control character. */
bool json_tensors_recognise(Bytes bytes) {
    bytes = without_bom(bytes);
    size_t at = 0;
    while (at < bytes.size && isspace(bytes.data[at]))
        at++;
    if (at == bytes.size || (bytes.data[at] != '{' && bytes.data[at] != '['))
        return false;
    return at == 0 || is_text(bytes);
}

/* Python writes bare NaN and Infinity, which JSON does not have. This puts them in quotes. */
static void non_finite_quote(Bytes bytes, Text *out) {
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    const char *text = (const char *)bytes.data;
    size_t copied = 0;
    bool quoted = false;
    for (size_t at = 0; at < bytes.size; at++) {
        if (quoted && text[at] == '\\') {
            at++;
            continue;
        }
        quoted ^= text[at] == '"';
        for (size_t i = 0; !quoted && i < COUNT_OF(words); i++) {
            size_t length = text[at] == words[i][0] ? strlen(words[i]) : SIZE_MAX;
            if (length > bytes.size - at || memcmp(text + at, words[i], length) != 0)
                continue;
            text_append(out, text + copied, at - copied);
            text_printf(out, "\"%s\"", words[i]);
            copied = at + length;
            at = copied - 1;
            break;
        }
    }
    text_append(out, text + copied, bytes.size - copied);
}

Status json_tensors_parse(Ctx *cx, Bytes bytes, size_t first_line, json_t **document) {
    LOCAL_TEXT(text);
    if (bytes.size > LARGEST_DOCUMENT)
        return FAIL(&cx->err, ERR_LIMIT,
                    "a JSON value may be 2 GiB at most; use JSON Lines, with a sample on each line");
    non_finite_quote(without_bom(bytes), &text);
    TRY(text_status(&text, &cx->err));
    json_error_t problem;
    *document =
        json_loadb(text_string(&text), text.length, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &problem);
    if (!*document)
        return INVALID(cx, "it is not valid JSON: line %zu: %s",
                       first_line - 1 + (size_t)MAX(problem.line, 1), problem.text);
    return OK;
}

static Status document_parse(Reading *reading, Bytes bytes, json_t **document) {
    Ctx *cx = reading->cx;
    TRY(vec_reserve(&reading->dataset->documents, reading->dataset->documents.count + 1, &cx->err));
    TRY(json_tensors_parse(cx, bytes, 1, document));
    return vec_push(&reading->dataset->documents, *document, &cx->err);
}

static const char *polygraphy_class(const json_t *json) {
    const char *name = json_string_value(json_object_get(json, "polygraphy_class"));
    return name ? name : "";
}

/* Polygraphy keeps an array as a base64 .npy, in a result wrapped as {"values": ...}. */
static Status polygraphy_array(Ctx *cx, const json_t *json, Tensor **tensor) {
    CTX_SCOPE(cx);
    if (json_object_get(json, "values"))
        json = json_object_get(json, "values");
    if (strcmp(polygraphy_class(json), "Tensor") == 0)
        return UNSUPPORTED(cx, "Polygraphy saved a torch tensor as a pickle, which can run code; "
                               "have its data loader yield numpy arrays");
    const json_t *array = json_object_get(json, "array");
    if (!json_is_string(array))
        return INVALID(cx, "Polygraphy's '%s' holds no array", polygraphy_class(json));
    size_t length = json_string_length(array), size = BASE64_DECODE_LENGTH(length);
    Tensor *buffer = ctx_keep(cx, tensor_new(cx, DT_U8, SHAPE((int64_t)size)));
    NEED(cx, buffer);
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    if (!base64_decode_update(&decoder, &size, buffer->data, length, json_string_value(array)) ||
        !base64_decode_final(&decoder) || !npy_recognise((Bytes){buffer->data, size}))
        return INVALID(cx, "Polygraphy's array is not a base64 .npy");
    return npy_decode(cx, (Bytes){buffer->data, size}, tensor);
}

static Status sample_read(Reading *reading, const char *label, json_t *sample) {
    Ctx *cx = reading->cx;
    if (strcmp(polygraphy_class(sample), "IterationResult") == 0)
        sample = json_object_get(sample, "outputs");
    if (!json_is_object(sample))
        return INVALID(cx, "each sample must be an object, as {\"x\": [[1, 2]]}");
    Group *group = group_add(reading, label, json_object_size(sample));
    NEED(cx, group);
    Entry *entry = group->entries;
    const char *name;
    json_t *json;
    json_object_foreach (sample, name, json) {
        NEED(cx, entry->name = ctx_string(cx, name, strlen(name)));
        if (polygraphy_class(json)[0])
            TRY_IN(&cx->err, polygraphy_array(cx, json, &entry->value), "'%s'", name);
        else
            entry->json = json;
        entry++;
    }
    return OK;
}

static Status samples_read(Reading *reading, const char *label, const json_t *samples) {
    if (json_array_size(samples) == 0)
        return INVALID(reading->cx, "it holds no samples");
    size_t i;
    json_t *sample;
    json_array_foreach (samples, i, sample)
        TRY(sample_read(reading,
                        json_array_size(samples) == 1 ? label : ctx_printf(reading->cx, "%s[%zu]", label, i),
                        sample));
    return OK;
}

/* {"lst": [[runner, [sample, ...]], ...]} */
static Status runners_read(Reading *reading, const char *label, const json_t *runners) {
    Ctx *cx = reading->cx;
    const json_t *first = json_array_get(runners, 0);
    const char *name = json_string_value(json_array_get(first, 0));
    if (name && json_array_size(runners) > 1)
        TRY(note_add(reading,
                     ctx_printf(cx, "'%s' holds the results of %zu runners; the first, '%s', was used.",
                                label, json_array_size(runners), name)));
    return samples_read(reading, label, json_array_get(first, 1));
}

Status json_tensors_read(Reading *reading, const char *label, Bytes bytes) {
    json_t *document;
    TRY(document_parse(reading, bytes, &document));
    if (strcmp(polygraphy_class(document), "RunResults") == 0)
        return runners_read(reading, label, json_object_get(document, "lst"));
    if (json_is_object(document))
        return sample_read(reading, label, document);
    if (json_is_object(json_array_get(document, 0)))
        return samples_read(reading, label, document);
    Group *group = group_add(reading, label, 1);
    NEED(reading->cx, group);
    group->lone = true;
    group->entries->json = document;
    NEED(reading->cx, group->entries->hint = path_stem(reading->cx, label));
    return OK;
}

/* The table of targets, and those that test one parser. */
#include "fuzz.h"

#include "einsum/decompose.h"
#include "einsum/export.h"
#include "formats/archive.h"
#include "formats/dataset.h"
#include "formats/write.h"
#include "model/codec.h"
#include "setup/options.h"

void fuzz_open(Ctx *cx) {
    EXPECT(ctx_open(cx, 1, FUZZ_MEMORY) == OK, "no context");
    cx->deadline = clock_seconds() + FUZZ_SECONDS;
}

bool succeeded(const Error *err, Status status) {
    EXPECT(status == OK || err->message[0], "a failure has no message");
    return status == OK;
}

void value_inspect(const Value *value) {
    static volatile uint64_t sink;
    if (value_is_abstract(value))
        return;
    for (size_t k = 0; value->items && k < (value->kind == VALUE_MAP ? 2 : value->count); k++)
        value_inspect(value->items[k]);
    if (value->kind != VALUE_TENSOR)
        return;
    EXPECT((int64_t)value->count == shape_product(&value->shape, 0, value->shape.rank), "a count is wrong");
    sink = hash_bytes(value->data, tensor_bytes(value), sink);
    for (size_t k = 0; value->dtype == DT_STRING && k < value->count; k++)
        sink = hash_bytes(((const Str *)value->data)[k].bytes, ((const Str *)value->data)[k].length, sink);
}

/* Protobuf and JSON entries are read differently for each type that a model may declare. */
static void read_entry(Ctx *cx, const Entry *entry) {
    static const Type floats = {.dtype = DT_F32, .shape.rank = RANK_UNKNOWN};
    static const Type map = {VALUE_MAP, .dtype = DT_STRING, .element = &floats};
    static const Type types[] = {
        {.dtype = DT_F16, .shape = {2, {DIM_UNKNOWN, 2}}},
        {.dtype = DT_I64, .shape.rank = RANK_UNKNOWN},
        {.dtype = DT_STRING, .shape.rank = RANK_UNKNOWN},
        {.optional = true, .dtype = DT_BOOL},
        {VALUE_SEQUENCE, .element = &floats},
        {VALUE_SEQUENCE, .element = &map},
        {VALUE_MAP, .dtype = DT_I64, .element = &floats},
    };
    for (size_t k = 0; k <= (entry->value ? 0 : COUNT_OF(types)); k++) {
        LOCAL_TEXT(file);
        Value *value;
        if (!succeeded(&cx->err,
                       entry_value(cx, entry, k % entry_records(entry), k ? &types[k - 1] : NULL, &value)))
            continue;
        value_inspect(value);
        if (value->kind == VALUE_TENSOR)
            succeeded(&cx->err, npy_encode(cx, value, &file));
    }
}

static void fuzz_tensors(Bytes input) {
    FUZZ_CONTEXT(cx);
    LOCAL_DATASET(dataset);
    Archive archive;
    if (archive_recognise(input))
        succeeded(&cx->err, archive_read(cx, input, &archive));
    if (!succeeded(&cx->err, dataset_decode(cx, "input", input, DATA_INPUTS, &dataset)))
        return;
    VEC_EACH (group, &dataset.groups)
        for (size_t k = 0; k < group->count; k++)
            read_entry(cx, &group->entries[k]);
}

/* Each label has a size from 1 to 3, and an ellipsis up to two axes. The elements are small integers, so
 * that every order of summing gives the same float. */
static Tensor *einsum_operand(Ctx *cx, const Term *term, uint64_t seed, Rng *rng) {
    Shape shape = {0};
    for (int k = 0; k <= term->letters.count; k++) {
        for (size_t axes = k == term->ellipsis ? pick(rng, 3) : 0; axes > 0 && shape.rank < MAX_RANK; axes--)
            shape.dims[shape.rank++] = 1 + (int64_t)pick(rng, 2);
        if (k < term->letters.count && shape.rank < MAX_RANK)
            shape.dims[shape.rank++] =
                pick(rng, 8) ? 1 + (int64_t)(hash_mix(seed, term->letters.of[k]) % 3) : 1;
    }
    Tensor *x = tensor_new(cx, DT_F32, &shape);
    for (size_t k = 0; x && k < x->count; k++)
        ((float *)x->data)[k] = (float)pick(rng, 3) - 1;
    return x;
}

/* A planned einsum must give what the definition's nested loops give, and must export. */
static void fuzz_einsum(Bytes input) {
    FUZZ_CONTEXT(cx);
    Equation equation;
    if (!succeeded(&cx->err, equation_parse(cx, (const char *)input.data, input.size, &equation)))
        return;
    uint64_t seed = hash_bytes(input.data, input.size, 0);
    Rng rng = {seed};
    Tensor *operands[MOST_OPERANDS], *planned;
    Shape shapes[MOST_OPERANDS];
    for (int k = 0; k < equation.operand_count; k++) {
        if (!(operands[k] = einsum_operand(cx, &equation.operands[k], seed, &rng)))
            return;
        shapes[k] = operands[k]->shape;
    }
    Einsum einsum;
    Decomposition plan;
    const Model *model;
    if (!succeeded(&cx->err, equation_bind(cx, &equation, shapes, equation.operand_count, &einsum)) ||
        !succeeded(&cx->err, einsum_decompose(cx, &einsum, &plan)))
        return;
    succeeded(&cx->err, decomposition_model(cx, &plan, 18, false, &model));
    if (plan.direct_flops > 1e5 || !(planned = decomposition_run(cx, &plan, operands)))
        return;
    const Tensor *direct = einsum_run_directly(cx, &einsum, operands);
    for (size_t k = 0; direct && k < direct->count; k++)
        EXPECT(planned->count == direct->count && tensor_get(planned, k) == tensor_get(direct, k),
               "the plan differs from the definition");
}

/* A byte for the kind of run, then NAME=VALUE on each line. */
static void fuzz_options(Bytes input) {
    LOCAL_TEXT(lines);
    CLEANUP(options_free) Options options;
    Error err = {0};
    EXPECT(options_init(&options, input.size ? input.data[0] % 4 : 0, &err) == OK, "no defaults");
    if (input.size < 2)
        return;
    text_append(&lines, input.data + 1, input.size - 1);
    for (char *rest = lines.bytes, *value; (value = strsep(&rest, "\n"));) {
        const char *name = strsep(&value, "=");
        succeeded(&err, options_set(&options, name, value ? value : "", &err));
    }
    if (succeeded(&err, options_check(&options, &err)))
        (void)options_tolerance(&options, "y");
}

static const FuzzTarget targets[] = {
    {"model", fuzz_model},
    {"operators", fuzz_model, mutate_model},
    {"pair", fuzz_pair, mutate_pair},
    {"fix", fuzz_fix, mutate_pair},
    {"check", fuzz_check, mutate_pair},
    {"npy", fuzz_tensors},
    {"archive", fuzz_tensors},
    {"safetensors", fuzz_tensors},
    {"pb", fuzz_tensors},
    {"json", fuzz_tensors},
    {"jsonl", fuzz_tensors},
    {"csv", fuzz_tensors},
    {"einsum", fuzz_einsum},
    {"options", fuzz_options},
};

const FuzzTarget *fuzz_target(const char *name) {
    for (size_t k = 0; k < COUNT_OF(targets); k++)
        if (strcmp(targets[k].name, name) == 0)
            return &targets[k];
    fprintf(stderr, "There is no target '%s'. The targets are:", name);
    for (size_t k = 0; k < COUNT_OF(targets); k++)
        fprintf(stderr, " %s", targets[k].name);
    fputc('\n', stderr);
    exit(2);
}

/* Whole runs, from files to a rendered report. An input is a byte that chooses the options, three bytes
 * for the baseline's length, the baseline and the candidate. */
#include "fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

#include "runs/run.h"

enum { HEADER_BYTES = 4 };

typedef struct Pair {
    uint8_t choice;
    Bytes models[2];
} Pair;

static Pair pair_read(Bytes input) {
    if (input.size < HEADER_BYTES)
        return (Pair){0, {input, input}};
    const uint8_t *body = input.data + HEADER_BYTES;
    size_t rest = input.size - HEADER_BYTES;
    size_t first = MIN(rest, input.data[1] | (size_t)input.data[2] << 8 | (size_t)input.data[3] << 16);
    return (Pair){input.data[0], {{body, first}, {body + first, rest - first}}};
}

void mutate_pair(Bytes input, uint64_t seed, Text *output) {
    Rng rng = {seed};
    Pair pair = pair_read(input);
    LOCAL_TEXT(baseline);
    LOCAL_TEXT(candidate);
    size_t how = pick(&rng, 8);
    if (how == 0)
        pair.choice = (uint8_t)rng_next(&rng);
    if (how == 1) /* start again from two equal models */
        pair.models[1] = pair.models[0] = pair.models[pick(&rng, 2)];
    if (how == 2 || how == 3) /* one seed makes much the same change to both */
        mutate_model(pair.models[0], seed, &baseline);
    if (how > 0 && how != 3)
        mutate_model(pair.models[1], seed, &candidate);
    const Text *changed[] = {&baseline, &candidate};
    for (int k = 0; k < 2; k++)
        if (changed[k]->length)
            pair.models[k] = (Bytes){(const uint8_t *)changed[k]->bytes, changed[k]->length};
    size_t first = pair.models[0].size;
    text_append(output,
                (uint8_t[]){pair.choice, (uint8_t)first, (uint8_t)(first >> 8), (uint8_t)(first >> 16)},
                HEADER_BYTES);
    for (int k = 0; k < 2; k++)
        text_append(output, pair.models[k].data, pair.models[k].size);
}

typedef struct Variant {
    RunKind kind;
    const char *name, *value;
} Variant;

static const Variant variants[] = {
    {RUN_COMPARE, "fill", "random"}, {RUN_COMPARE, "fill", "ramp"},
    {RUN_COMPARE, "samples", "2"},   {RUN_COMPARE, "align", "sequence"},
    {RUN_COMPARE, "mode", "nodes"},  {RUN_COMPARE, "post-processing", "true"},
    {RUN_COMPARE, "atol", "0"},      {RUN_TRACE, "nested", "true"},
};

static void render(const Run *run, Format format) {
    FILE *nowhere = fopen("/dev/null", "w");
    RowSource rows = report_rows(run->cx, &run->report);
    Error err;
    EXPECT(nowhere && report_render(run->report.head, &rows, &(Rendering){format}, nowhere, &err) == OK,
           "a report does not render");
    fclose(nowhere);
}

void fuzz_pair(Bytes input) {
    Pair pair = pair_read(input);
    const Variant *variant = &variants[pair.choice % COUNT_OF(variants)];
    CLEANUP(options_free) Options options;
    Error err;
    EXPECT(options_init(&options, variant->kind, &err) == OK &&
               options_set(&options, variant->name, variant->value, &err) == OK,
           "%s", err.message);
    int files[2];
    char paths[2][32];
    for (int k = 0; k < 2; k++) {
        files[k] = memfd_create("model", 0);
        EXPECT(write(files[k], pair.models[k].data, pair.models[k].size) >= 0, "no temporary file");
        snprintf(paths[k], sizeof paths[k], "/proc/self/fd/%d", files[k]);
    }
    if (variant->kind == RUN_COMPARE)
        options.baseline = paths[0];
    *(variant->kind == RUN_COMPARE ? &options.candidate : &options.model) = paths[1];
    options.threads = 1;
    options.memory_limit = FUZZ_MEMORY;
    options.time_limit = FUZZ_SECONDS;

    CLEANUP(run_close) Run run;
    EXPECT(run_execute(&run, &options, (Progress){0}) == OK, "no report: %s", run.cx->err.message);
    EXPECT(json_string_length(json_object_get(run.report.head, "summary")), "a report has no summary");
    render(&run, (Format)(pair.choice / COUNT_OF(variants) % (FORMAT_HTML + 1)));
    close(files[0]);
    close(files[1]);
}

/* Whole runs on two models, from files to a rendered report. An input is a byte that chooses the
 * options, three bytes for the baseline's length, the baseline and the candidate. */
#include "fuzz.h"

#include <fcntl.h>
#include <ftw.h>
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

/* The runs of one input name their files relative to a folder of their own. */
typedef struct Workplace {
    char folder[32];
    int before; /* the working directory to go back to */
} Workplace;

static Workplace workplace_open(const Pair *pair) {
    Workplace place = {"/dev/shm/lockstep-fuzz-XXXXXX", open(".", O_PATH | O_CLOEXEC)};
    Error err;
    EXPECT(place.before >= 0 && mkdtemp(place.folder) && chdir(place.folder) == 0, "no temporary folder");
    for (int k = 0; k < 2; k++)
        EXPECT(file_write(k ? "b" : "a", pair->models[k].data, pair->models[k].size, &err) == OK, "%s",
               err.message);
    return place;
}

static int entry_remove(const char *path, const struct stat *info, int type, struct FTW *walk) {
    (void)info, (void)type, (void)walk;
    return remove(path);
}

static void workplace_close(Workplace *place) {
    EXPECT(fchdir(place->before) == 0 && nftw(place->folder, entry_remove, 4, FTW_DEPTH | FTW_PHYS) == 0,
           "the temporary folder stays");
    close(place->before);
}

static void render(const Run *run, Format format) {
    FILE *nowhere = fopen("/dev/null", "w");
    RowSource rows = report_rows(run->cx, &run->report);
    Error err;
    EXPECT(nowhere && report_render(run->report.head, &rows, &(Rendering){format}, nowhere, &err) == OK,
           "a report does not render");
    fclose(nowhere);
}

/* `settings` are NAME=VALUE, with spaces between. Gives the exit status. */
static int run_with(RunKind kind, const char *settings, unsigned format) {
    CLEANUP(options_free) Options options;
    LOCAL_TEXT(words);
    Error err;
    text_add(&words, settings);
    EXPECT(options_init(&options, kind, &err) == OK, "%s", err.message);
    for (char *rest = words.bytes, *value; (value = strsep(&rest, " "));) {
        const char *name = strsep(&value, "=");
        EXPECT(options_set(&options, name, value, &err) == OK, "%s", err.message);
    }
    options.threads = 1;
    options.memory_limit = FUZZ_MEMORY;
    options.time_limit = FUZZ_SECONDS;

    CLEANUP(run_close) Run run;
    EXPECT(run_execute(&run, &options, (Progress){0}) == OK, "no report: %s", run.cx->err.message);
    EXPECT(json_string_length(json_object_get(run.report.head, "summary")), "a report has no summary");
    render(&run, (Format)(format % (FORMAT_HTML + 1)));
    return run_exit_status(&run);
}

#define BOTH "baseline=a candidate=b "

void fuzz_pair(Bytes input) {
    static const char *const variants[] = {
        BOTH "reproducer=out", BOTH "fill=ramp reproducer=out.zip",
        BOTH "samples=2",      BOTH "align=sequence",
        BOTH "mode=nodes",     BOTH "post-processing=true",
        BOTH "atol=0",         BOTH "fill=ones reproducer=out",
    };
    Pair pair = pair_read(input);
    CLEANUP(workplace_close) Workplace place = workplace_open(&pair);
    run_with(RUN_COMPARE, variants[pair.choice % COUNT_OF(variants)], pair.choice / COUNT_OF(variants));
}

void fuzz_fix(Bytes input) {
    static const char *const variants[] = {
        BOTH "output=out require=l2=1e-3",
        BOTH "output=out require=l2=1e-6 samples=2",
        BOTH "output=out.zip",
    };
    Pair pair = pair_read(input);
    CLEANUP(workplace_close) Workplace place = workplace_open(&pair);
    run_with(RUN_FIX, variants[pair.choice % COUNT_OF(variants)], pair.choice / COUNT_OF(variants));
}

/* The first model's tensors are what a user brings for the second. */
void fuzz_check(Bytes input) {
    static const struct {
        const char *trace, *check;
    } variants[] = {
        {"model=a save=t.npz all=true", "model=b references=t.npz"},
        {"model=a save=t.npz all=true nested=true", "model=b references=t.npz best-only=true"},
        {"model=a save=t.npz", "model=b expected=t.npz"},
        {"model=a save=t.npz", "model=b inputs=t.npz expected=t.npz references=t.npz"},
    };
    Pair pair = pair_read(input);
    CLEANUP(workplace_close) Workplace place = workplace_open(&pair);
    unsigned variant = pair.choice % COUNT_OF(variants), format = pair.choice / COUNT_OF(variants);
    if (run_with(RUN_TRACE, variants[variant].trace, format) == 0)
        run_with(RUN_CHECK, variants[variant].check, format);
}

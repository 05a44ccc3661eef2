/* Repeats a run, failing its first allocation, then its second, and so on. Each time the run must say
 * that memory ran out or give the usual report, and must free all that it took.
 *
 *     allocations KIND NAME=VALUE...
 *
 * The linker sends our own calls of malloc and its kin here, and jansson's are sent by its hook. */
#include <stdio.h>
#include <string.h>

#include "runs/run.h"

void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size), *__wrap_realloc(void *block, size_t size);
void __real_free(void *block), __wrap_free(void *block);

enum { MOST_LIVE = 1 << 20 };

static void *live[MOST_LIVE];
static size_t live_count, made, doomed;
static bool counting;

static bool must_fail(void) {
    return counting && ++made == doomed;
}

static void *remember(void *block) {
    if (block && counting && live_count < MOST_LIVE)
        live[live_count++] = block;
    return block;
}

static void forget(const void *block) {
    for (size_t k = live_count; block && k-- > 0;) {
        if (live[k] == block) {
            live[k] = live[--live_count];
            return;
        }
    }
}

void *__wrap_malloc(size_t size) {
    return must_fail() ? NULL : remember(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size) {
    return must_fail() ? NULL : remember(__real_calloc(count, size));
}

void *__wrap_realloc(void *block, size_t size) {
    if (must_fail())
        return NULL;
    forget(block);
    return remember(__real_realloc(block, size));
}

void __wrap_free(void *block) {
    forget(block);
    __real_free(block);
}

/* The report as JSON with its rows, or else the error. The caller frees it. */
static char *run_once(const Options *options) {
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    Run run;
    made = live_count = 0;
    counting = true;
    Status status = run_execute(&run, options, (Progress){0});
    if (status == OK) {
        RowSource rows = report_rows(run.cx, &run.report);
        json_object_del(run.report.head, "seconds");
        status = report_render(run.report.head, &rows, &(Rendering){options->format}, out, &run.cx->err);
    }
    if (status != OK)
        fputs(run.cx->err.message, out);
    run_close(&run);
    counting = false;
    fclose(out);
    return text;
}

static Status read_arguments(int argc, char **argv, Options *options, Error *err) {
    int kind = 0;
    while (argc > 1 && run_kind_names[kind] && strcmp(run_kind_names[kind], argv[1]) != 0)
        kind++;
    if (argc < 2 || !run_kind_names[kind])
        return FAIL(err, ERR_INVALID, "usage: allocations KIND NAME=VALUE...");
    TRY(options_init(options, (RunKind)kind, err));
    options->threads = 1;
    options->format = FORMAT_JSON;
    for (int k = 2; k < argc; k++) {
        char *value = argv[k], *name = strsep(&value, "=");
        TRY(options_set(options, name, value ? value : "", err));
    }
    return options_check(options, err);
}

int main(int argc, char **argv) {
    CLEANUP(options_free) Options options = {0};
    Error err;
    if (read_arguments(argc, argv, &options, &err) != OK) {
        fprintf(stderr, "%s\n", err.message);
        return 2;
    }
    json_set_alloc_funcs(__wrap_malloc, __wrap_free);
    char *usual = run_once(&options);
    size_t total = made, refused = 0, unharmed = 0, wrong = 0, leaky = live_count > 0;
    for (doomed = 1; doomed <= total; doomed++) {
        char *text = run_once(&options);
        bool same = strcmp(text, usual) == 0;
        bool clean = !same && strstr(text, "out of memory") && !strstr(text, "\"passed\": true");
        if (live_count || (!same && !clean && !wrong))
            fprintf(stderr, "Allocation %zu: %zu blocks leak, and the result is\n%s\n", doomed, live_count,
                    text);
        unharmed += same;
        refused += clean;
        wrong += !same && !clean;
        leaky += live_count > 0;
        free(text);
    }
    printf("{\"allocations\": %zu, \"refused\": %zu, \"unharmed\": %zu, \"wrong\": %zu, \"leaky\": %zu, "
           "\"usual\": %s}\n",
           total, refused, unharmed, wrong, leaky, usual);
    free(usual);
    return wrong || leaky;
}

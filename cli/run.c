/* The commands that do a run and print its report. */
#include <errno.h>
#include <string.h>

#include "cli.h"

static Status print_report(const Run *run, const Rendering *how, FILE *out, Error *err) {
    RowSource rows = report_rows(run->cx, &run->report);
    return report_render(run->report.head, &rows, how, out, err);
}

static Status save_report(const Run *run, Rendering how, const char *path, Error *err) {
    TRY(format_of_file(path, &how.format, err));
    FILE *out = fopen(path, "we");
    if (!out)
        return FAIL(err, ERR_IO, "cannot write '%s': %s", path, strerror(errno));
    Status status = print_report(run, &how, out, err);
    if (fclose(out) != 0)
        return FAIL(err, ERR_IO, "cannot write '%s': %s", path, strerror(errno));
    return status;
}

static Status deliver(const Run *run, const Rendering *how, Error *err) {
    /* Files first: a reader such as `head` may close standard output early. */
    Status saved = OK;
    VEC_EACH (path, &run->options->report)
        if (saved == OK)
            saved = save_report(run, *how, *path, err);
    TRY(print_report(run, how, stdout, err));
    return saved;
}

static int run_and_report(const Options *options, const Rendering *how) {
    CLEANUP(run_close) Run run = {0};
    Bar bar;
    Error err;
    Status status = run_execute(&run, options, bar_start(&bar));
    bar_erase(&bar);
    if (status != OK)
        return complain("%s", run.context.err.message);
    if (deliver(&run, how, &err) != OK)
        return complain("%s", err.message);
    const char *failure = json_string_value(json_object_get(run.report.head, "error"));
    return failure ? complain("%s", failure) : run_exit_status(&run);
}

int command_run(int argc, char **argv) {
    RunKind kind = RUN_COMPARE;
    while (strcmp(run_kind_names[kind], argv[0]) != 0)
        kind++;
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            help_print_run(kind);
            return 0;
        }
    }
    CLEANUP(options_free) Options options = {0};
    Rendering how = {0};
    Error err;
    if (options_init(&options, kind, &err) != OK || arguments_parse(argc, argv, &options, &how, &err) != OK)
        return complain("%s", err.message);
    return run_and_report(&options, &how);
}

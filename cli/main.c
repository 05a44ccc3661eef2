#include <errno.h>
#include <string.h>

#include "cli.h"

const Command commands[] = {
    {"compare", command_run, "BASELINE CANDIDATE",
     "say whether two models agree and, if not, which nodes are to blame"},
    {"fix", command_run, "BASELINE CANDIDATE --output FILE",
     "write the candidate with its faults mended, and as much precision as the requirements need"},
    {"check", command_run, "MODEL",
     "judge one model against expected outputs, reference tensors or a runtime"},
    {"trace", command_run, "MODEL", "list one model's results in order"},
    {"einsum", command_run, "[EQUATION]", "plan, export and time the decomposition of an einsum"},
    {"ops", command_ops, "[--format text|json]", "list the supported operators"},
    {"serve", command_serve, "[--listen HOST:PORT] [--data DIR]", "serve the HTTP API and the viewer"},
    {"token", command_token, "create|list|revoke ID", "manage a server's bearer tokens"},
    {"backup", command_backup, "FOLDER", "copy a server's data, even while it serves"},
    {"verify", command_verify, "[--data DIR]", "check a server's data for damage, even while it serves"},
    {"worker", command_worker, "JOB_FOLDER", "do one of a server's jobs; the server starts it"},
    {"help", command_help, "[COMMAND]", "describe a command; `help --man` writes the manual page"},
    {NULL},
};

int complain(const char *format, ...) {
    LOCAL_TEXT(line);
    va_list args;
    va_start(args, format);
    text_vprintf_line(&line, format, args);
    va_end(args);
    fprintf(stderr, "lockstep: %s\n", line.failed ? "out of memory" : text_string(&line));
    return EXIT_COULD_NOT_RUN;
}

const Command *command_find(const char *name) {
    for (const Command *command = commands; command->name; command++)
        if (strcmp(command->name, name) == 0)
            return command;
    return NULL;
}

int complain_of_command(const char *name) {
    return complain("unknown command '%s'; `lockstep --help` lists the commands", name);
}

static int dispatch(int argc, char **argv) {
    if (argc < 2)
        return complain("no command was given; `lockstep --help` lists them");
    if (strcmp(argv[1], "--version") == 0)
        return puts("lockstep " LOCKSTEP_VERSION) < 0;
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)
        return command_help(argc - 1, argv + 1);
    const Command *command = command_find(argv[1]);
    return command ? command->run(argc - 1, argv + 1) : complain_of_command(argv[1]);
}

int main(int argc, char **argv) {
    blas_settle(argv);
    int status = dispatch(argc, argv);
    if (status != EXIT_COULD_NOT_RUN && (fflush(stdout) != 0 || ferror(stdout)))
        return complain("cannot write to standard output: %s", strerror(errno));
    return status;
}

/* The parts of the command line. A command gets its own name as argv[0], and returns the exit status. */
#pragma once

#include "runs/run.h"

enum { EXIT_COULD_NOT_RUN = 2 };

typedef struct Command {
    const char *name;
    int (*run)(int argc, char **argv);
    const char *operands, *purpose;
} Command;

/* Ends with a row whose name is NULL. */
extern const Command commands[];
const Command *command_find(const char *name); /* NULL if there is none */

int command_run(int argc, char **argv); /* compare, check, trace and einsum */
int command_ops(int argc, char **argv);
int command_serve(int argc, char **argv);
int command_worker(int argc, char **argv);
int command_token(int argc, char **argv);
int command_backup(int argc, char **argv);
int command_verify(int argc, char **argv);
int command_help(int argc, char **argv);

/* Prints one sentence on standard error, and returns EXIT_COULD_NOT_RUN. */
int complain(const char *format, ...) PRINTF_LIKE(1, 2);
int complain_of_command(const char *name);

/* Fills options that options_init has prepared, and how to print the report. */
MUST_USE Status arguments_parse(int argc, char **argv, Options *options, Rendering *how, Error *err);

void help_print_run(RunKind kind);

/* A bar on standard error, if that is a terminal. */
typedef struct Bar {
    double due; /* when to draw next */
    bool drawn;
} Bar;
Progress bar_start(Bar *bar);
void bar_erase(Bar *bar);

/* Holds OpenBLAS to one thread and a fitting kernel. Call it first: it may start the program anew. */
void blas_settle(char **argv);

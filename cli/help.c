/* The help text and the manual page, both from the tables of commands and options. */
#include <ctype.h>
#include <string.h>

#include "cli.h"

enum { HELP_INDENT = 30, HELP_WIDTH = 100 };

static const char tagline[] = "compare two ONNX models and name the nodes that make them differ";
static const char exit_statuses[] = "0 if the run passed, 1 if it failed, 2 if it could not be done.";
static const char short_flags[] =
    "compare also takes onnx-array-api's -m1 FILE, -m2 FILE, -m MODE, -c WIDTH, -d 0|1 and -v. "
    "With -m1, -m2, -c or -d the default format is rows.";

static void option_spell(const OptionSpec *spec, Text *text) {
    text_printf(text, "--%s", spec->name);
    if (spec->argument)
        text_printf(text, " %s", spec->argument);
    for (int i = 0; spec->choices && spec->choices[i]; i++)
        text_printf(text, "%c%s", i ? '|' : ' ', spec->choices[i]);
}

static void option_explain(const OptionSpec *spec, Text *text) {
    text_add(text, spec->help);
    if (spec->fallback)
        text_printf(text, " (default %s)", spec->fallback);
}

/* Continues a line that has reached `indent`, and wraps at spaces. */
static void print_wrapped(const char *words, int indent) {
    for (int column = indent; *words; words += strspn(words, " ")) {
        int length = (int)strcspn(words, " ");
        if (column > indent && column + 1 + length > HELP_WIDTH)
            column = printf("\n%*s", indent, "") - 1;
        column += printf("%s%.*s", column > indent ? " " : "", length, words);
        words += length;
    }
    putchar('\n');
}

static void print_entry(const char *term, const char *meaning, int indent) {
    int column = printf("  %s", term);
    if (column + 2 > indent)
        column = printf("\n") - 1;
    printf("%*s", indent - column, "");
    print_wrapped(meaning, indent);
}

void help_print_run(RunKind kind) {
    const Command *command = command_find(run_kind_names[kind]);
    if (command)
        printf("Usage: lockstep %s %s [OPTION...]\n\n%c%s.\n\n", command->name, command->operands,
               toupper(command->purpose[0]), command->purpose + 1);
    for (const OptionSpec *spec = option_specs; spec->name; spec++) {
        if (!(spec->kinds >> kind & 1))
            continue;
        LOCAL_TEXT(term);
        LOCAL_TEXT(meaning);
        option_spell(spec, &term);
        option_explain(spec, &meaning);
        print_entry(text_string(&term), text_string(&meaning), HELP_INDENT);
    }
    putchar('\n');
    if (kind == RUN_COMPARE)
        print_wrapped(short_flags, 0);
    printf("Exit status: %s\n", exit_statuses);
}

static void print_overview(void) {
    printf("Usage: lockstep COMMAND [ARGUMENT...]\n\nLockstep: %s.\n\n", tagline);
    for (const Command *command = commands; command->name; command++)
        print_entry(command->name, command->purpose, 12);
    printf("\n`lockstep COMMAND --help` lists a command's options, and `lockstep --version` the version.\n");
}

static void print_roff(const char *macro, const char *line) {
    printf("%s\\&", macro);
    for (; *line; line++)
        printf("%s%c", *line == '-' ? "\\" : "", *line);
    putchar('\n');
}

static void print_manual_option(const OptionSpec *spec) {
    LOCAL_TEXT(term);
    LOCAL_TEXT(meaning);
    option_spell(spec, &term);
    for (int kind = 0; run_kind_names[kind]; kind++)
        if (spec->kinds >> kind & 1)
            text_printf(&meaning, "%s%s", meaning.length ? ", " : "[", run_kind_names[kind]);
    text_add(&meaning, "] ");
    option_explain(spec, &meaning);
    print_roff(".TP\n.B ", text_string(&term));
    print_roff("", text_string(&meaning));
}

static void print_manual(void) {
    printf(".TH LOCKSTEP 1 \"\" \"lockstep " LOCKSTEP_VERSION "\"\n.ad l\n.SH NAME\nlockstep \\- %s\n",
           tagline);
    printf(".SH SYNOPSIS\n.B lockstep\n.I COMMAND\n.RI [ ARGUMENT ...]\n.SH COMMANDS\n");
    for (const Command *command = commands; command->name; command++) {
        printf(".TP\n.B %s ", command->name);
        print_roff("", command->operands);
        print_roff("", command->purpose);
    }
    printf(".SH OPTIONS\n");
    print_roff("", "These are the options of runs. Over HTTP, form fields have the same names. "
                   "Every command lists its own options with --help.");
    for (const OptionSpec *spec = option_specs; spec->name; spec++)
        print_manual_option(spec);
    print_roff(".PP\n", short_flags);
    print_roff(".SH EXIT STATUS\n", exit_statuses);
    print_roff(".SH EXAMPLE\n.nf\n",
               "lockstep compare base.onnx fp16.onnx --inputs inputs.npz --report diff.html");
    puts(".fi");
}

int command_help(int argc, char **argv) {
    const char *topic = argc > 1 ? argv[1] : "help";
    const Command *command = command_find(topic);
    if (strcmp(topic, "--man") == 0)
        print_manual();
    else if (command && command->run != command_help)
        return command->run(2, (char *[]){argv[1], "--help", NULL});
    else if (command || strcmp(topic, "--help") == 0)
        print_overview();
    else
        return complain_of_command(topic);
    return 0;
}

/* From a command's words to a run's options. */
#include <string.h>
#include <strings.h>

#include "cli.h"

typedef struct Parser {
    char **next, **end;
    Options *options;
    Rendering *how;
    bool format_given, rows_implied;
    Error *err;
} Parser;

/* onnx-array-api's spellings. Whoever uses one of those that imply rows expects that tool's output. */
static const struct Alias {
    const char *word, *name;
    bool implies_rows;
} aliases[] = {
    {"-m1", "baseline", true},
    {"--model1", "baseline", true},
    {"-m2", "candidate", true},
    {"--model2", "candidate", true},
    {"-c", "column-size", true},
    {"-d", "discrepancies", true},
    {"--discrepancies", "discrepancies", true},
    {"-m", "mode", false},
    {"-v", "verbose", false},
};

static const char *option_name(Parser *parser, const char *word) {
    for (size_t i = 0; i < COUNT_OF(aliases); i++) {
        if (strcmp(aliases[i].word, word) == 0) {
            parser->rows_implied |= aliases[i].implies_rows;
            return aliases[i].name;
        }
    }
    return word[1] == '-' ? word + 2 : word;
}

static bool is_false(const char *word) {
    return word && (strcmp(word, "0") == 0 || strcasecmp(word, "false") == 0);
}

static bool is_truth_value(const char *word) {
    return is_false(word) || strcmp(word, "1") == 0 || strcasecmp(word, "true") == 0;
}

/* A flag takes the next word only if that is a truth value, as in `-v 1`. */
static const char *take_value(Parser *parser, bool flag) {
    if (parser->next == parser->end)
        return NULL;
    bool taken = flag ? is_truth_value(*parser->next) : strncmp(*parser->next, "--", 2) != 0;
    return taken ? *parser->next++ : NULL;
}

static Status parse_option(Parser *parser, const char *word) {
    const char *equals = strchr(word, '=');
    LOCAL_TEXT(spelling);
    text_append(&spelling, word, equals ? (size_t)(equals - word) : strlen(word));
    TRY(text_status(&spelling, parser->err));

    const char *name = option_name(parser, text_string(&spelling));
    const OptionSpec *spec = option_find(name);
    const char *value = equals ? equals + 1 : take_value(parser, !spec || spec->type == OPTION_FLAG);
    if (strcmp(name, "discrepancies") == 0) {
        if (value && !is_truth_value(value))
            return FAIL(parser->err, ERR_INVALID, "option 'discrepancies': '%s' is neither 0 nor 1", value);
        parser->how->without_discrepancies = is_false(value);
        return OK;
    }
    parser->format_given |= strcmp(name, "format") == 0;
    return options_set(parser->options, name, value, parser->err);
}

static Status parse_operand(Parser *parser, const char *word, int earlier) {
    Options *options = parser->options;
    const char *name = NULL;
    if (run_kind_has_pair(options->kind))
        name = !options->baseline ? "baseline" : !options->candidate ? "candidate" : NULL;
    else if (options->kind == RUN_EINSUM)
        name = earlier ? NULL : "equation";
    else
        name = options->model ? NULL : "model";
    if (!name)
        return FAIL(
            parser->err, ERR_INVALID,
            "unexpected argument '%s'; an option such as --inputs takes one value, so repeat it for more",
            word);
    return options_set(options, name, word, parser->err);
}

Status arguments_parse(int argc, char **argv, Options *options, Rendering *how, Error *err) {
    Parser parser = {.next = argv + 1, .end = argv + argc, .options = options, .how = how, .err = err};
    bool only_operands = false;
    for (int operands = 0; parser.next < parser.end;) {
        const char *word = *parser.next++;
        /* "->" starts the einsum of a scalar. */
        if (only_operands || word[0] != '-' || !word[1] || word[1] == '>')
            TRY(parse_operand(&parser, word, operands++));
        else if (strcmp(word, "--") == 0)
            only_operands = true;
        else
            TRY(parse_option(&parser, word));
    }
    how->format = parser.rows_implied && !parser.format_given ? FORMAT_ROWS : options->format;
    how->column_width = (int)options->column_size;
    how->verbose = options->verbose;
    return options_check(options, err);
}

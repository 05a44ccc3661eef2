#include "setup/options.h"

#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

_Static_assert(sizeof(Mode) == sizeof(int), "a choice is stored as an int");

/* The length of what both start with, taking _ for -. */
static size_t common_start(const char *known, const char *given) {
    size_t length = 0;
    while (known[length] && known[length] == (given[length] == '_' ? '-' : given[length]))
        length++;
    return length;
}

static bool name_matches(const char *known, const char *given) {
    size_t length = common_start(known, given);
    return !known[length] && !given[length];
}

const OptionSpec *option_find(const char *name) {
    for (const OptionSpec *spec = option_specs; spec->name; spec++)
        if (name_matches(spec->name, name))
            return spec;
    return NULL;
}

const char *option_choice(const char *name, int choice) {
    return option_find(name)->choices[choice];
}

/* Reads a finite decimal number. Returns where it ends, or NULL. */
static const char *number_scan(const char *text, double *number) {
    char *end;
    *number = strtod(text, &end);
    size_t length = (size_t)(end - text);
    return length && strspn(text, "0123456789+-.eE") >= length && isfinite(*number) ? end : NULL;
}

Status size_parse(const char *text, int64_t *bytes, Error *err) {
    static const char units[] = "KMGT";
    double size;
    const char *rest = number_scan(text, &size);
    const char *unit = rest && *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    if (unit) {
        size = ldexp(size, 10 * (int)(unit - units + 1));
        rest += strcasecmp(rest + 1, "iB") == 0 ? 2 : 1;
    }
    /* A fraction of a byte would round to 0, which means no limit. */
    if (!rest || (*rest && strcasecmp(rest, "B") != 0) || (size != 0 && size < 1) || size >= 0x1p62)
        return FAIL(err, ERR_INVALID, "'%s' is not a size; write bytes, or as 512M or 2G", text);
    *bytes = (int64_t)size;
    return OK;
}

static int choice_find(const char *const *choices, const char *text) {
    for (int i = 0; choices[i]; i++)
        if (strcasecmp(choices[i], text) == 0)
            return i;
    return -1;
}

static Status flag_parse(const char *text, bool *flag, Error *err) {
    static const char *const words[] = {"false", "true", "0", "1", "no", "yes", "off", "on", NULL};
    int found = *text ? choice_find(words, text) : 1;
    if (found < 0)
        return FAIL(err, ERR_INVALID, "'%s' is neither true nor false", text);
    *flag = found % 2;
    return OK;
}

static Status choice_parse(const OptionSpec *spec, const char *text, void *field, Error *err) {
    int found = choice_find(spec->choices, text);
    if (found >= 0) {
        memcpy(field, &found, sizeof found);
        return OK;
    }
    LOCAL_TEXT(list);
    for (int i = 0; spec->choices[i]; i++)
        text_printf(&list, "%s%s", i ? ", " : "", spec->choices[i]);
    return FAIL(err, ERR_INVALID, "'%s' is not one of %s", text, text_string(&list));
}

static Status range_check(const OptionSpec *spec, const char *text, double number, Error *err) {
    if (number < spec->lowest)
        return FAIL(err, ERR_INVALID, "%s is below the least value, %.16g", text, spec->lowest);
    if (number > spec->highest)
        return FAIL(err, ERR_INVALID, "%s is above the greatest value, %.16g", text, spec->highest);
    return OK;
}

static Status int_parse(const OptionSpec *spec, const char *text, int64_t *field, Error *err) {
    char *end;
    long long number = strtoll(text, &end, 10); /* saturates, which the range then refuses */
    if (end == text || *end)
        return FAIL(err, ERR_INVALID, "'%s' is not a whole number", text);
    TRY(range_check(spec, text, (double)number, err));
    *field = number;
    return OK;
}

static Status number_parse(const OptionSpec *spec, const char *text, double *field, Error *err) {
    double number;
    const char *end = number_scan(text, &number);
    if (!end || *end)
        return FAIL(err, ERR_INVALID, "'%s' is not a finite number; write it as 0.001 or 1e-3", text);
    TRY(range_check(spec, text, number, err));
    *field = number;
    return OK;
}

static bool option_is_list(const OptionSpec *spec) {
    return spec->type == OPTION_TEXTS || spec->type == OPTION_FILES;
}

static Status text_store(Options *options, const OptionSpec *spec, const char *text, void *field,
                         Error *err) {
    if (!*text && !spec->may_be_empty)
        return FAIL(err, ERR_INVALID, "the value is empty; give %s", spec->argument);
    const char *copy = arena_copy(&options->arena, text, strlen(text));
    if (!copy)
        return FAIL_MEMORY(err);
    if (option_is_list(spec))
        return vec_push((Strings *)field, copy, err);
    *(const char **)field = copy;
    return OK;
}

static Status option_store(Options *options, const OptionSpec *spec, const char *text, Error *err) {
    void *field = (char *)options + spec->offset;
    switch (spec->type) {
    case OPTION_FLAG:
        return flag_parse(text, field, err);
    case OPTION_INT:
        return int_parse(spec, text, field, err);
    case OPTION_SIZE:
        return size_parse(text, field, err);
    case OPTION_NUMBER:
        return number_parse(spec, text, field, err);
    case OPTION_CHOICE:
        return choice_parse(spec, text, field, err);
    default:
        return text_store(options, spec, text, field, err);
    }
}

Status options_init(Options *options, RunKind kind, Error *err) {
    *options = (Options){.kind = kind};
    for (const OptionSpec *spec = option_specs; spec->name; spec++)
        if (spec->fallback)
            TRY(option_store(options, spec, spec->fallback, err));
    return OK;
}

void options_free(Options *options) {
    for (const OptionSpec *spec = option_specs; spec->name; spec++)
        if (option_is_list(spec))
            vec_free((char *)options + spec->offset);
    arena_free(&options->arena);
}

/* Whether one slip of the hand (a letter added, lost, changed or swapped) turns one into the other. */
static bool name_resembles(const char *known, const char *given) {
    size_t length = common_start(known, given);
    known += length;
    given += length;
    if (!*known || !*given)
        return strlen(known) + strlen(given) <= 1;
    return name_matches(known + 1, given) || name_matches(known, given + 1) ||
           name_matches(known + 1, given + 1) ||
           (known[0] == given[1] && known[1] == given[0] && name_matches(known + 2, given + 2));
}

static Status refuse_unknown(RunKind kind, const char *name, Error *err) {
    for (const OptionSpec *spec = option_specs; spec->name; spec++)
        if (spec->kinds >> kind & 1 && name_resembles(spec->name, name))
            return FAIL(err, ERR_INVALID, "unknown option '%s'; the nearest is '%s'", name, spec->name);
    return FAIL(err, ERR_INVALID, "unknown option '%s'; `lockstep %s --help` lists the options", name,
                run_kind_names[kind]);
}

static Status refuse_other_kind(RunKind kind, const OptionSpec *spec, Error *err) {
    LOCAL_TEXT(kinds);
    for (int k = 0; run_kind_names[k]; k++)
        if (spec->kinds >> k & 1)
            text_printf(&kinds, "%s%s", kinds.length ? ", " : "", run_kind_names[k]);
    return FAIL(err, ERR_INVALID, "option '%s' does not apply to %s, only to %s", spec->name,
                run_kind_names[kind], text_string(&kinds));
}

Status options_set(Options *options, const char *name, const char *value, Error *err) {
    const OptionSpec *spec = option_find(name);
    if (!spec)
        return refuse_unknown(options->kind, name, err);
    if (!(spec->kinds >> options->kind & 1))
        return refuse_other_kind(options->kind, spec, err);
    if (!value && spec->type != OPTION_FLAG)
        return FAIL(err, ERR_INVALID, "option '%s' needs a value", spec->name);
    Status status = option_store(options, spec, value ? value : "", err);
    if (status != OK)
        error_prefix(err, "option '%s'", spec->name);
    return status;
}

/* Reads the figures of OUTPUT=ATOL[,RTOL[,SHARE]] over those that `tolerance` has. */
static bool tolerance_parse(const char *text, Tolerance *tolerance) {
    double *figures[] = {&tolerance->atol, &tolerance->rtol, &tolerance->mismatch_share};
    const char *at = strrchr(text, '=');
    if (!at || at == text)
        return false;
    for (size_t i = 0; i < COUNT_OF(figures) && *at == (i ? ',' : '='); i++) {
        at = number_scan(at + 1, figures[i]);
        if (!at || *figures[i] < 0)
            return false;
    }
    return !*at && tolerance->mismatch_share <= 1;
}

bool setting_names(const char *setting, const char *name) {
    size_t length = name ? strlen(name) : 0;
    return name && strncmp(setting, name, length) == 0 && strrchr(setting, '=') == setting + length;
}

Tolerance options_tolerance(const Options *options, const char *output) {
    Tolerance tolerance = {options->atol, options->rtol, options->mismatch_share, options->post_processing};
    VEC_EACH (text, &options->tolerance) {
        Tolerance own = tolerance;
        if (setting_names(*text, output) && tolerance_parse(*text, &own))
            tolerance = own;
    }
    return tolerance;
}

Status options_check_tolerances(const Options *options, const Plan *plan, const Strings *reference_keys,
                                Error *err) {
    VEC_EACH (text, &options->tolerance) {
        bool found = false;
        for (int k = 0; k < plan->output_count; k++)
            found |= setting_names(*text, plan->outputs[k].info->name);
        VEC_EACH (key, reference_keys)
            found |= setting_names(*text, *key);
        if (!found)
            return FAIL(err, ERR_INVALID, "option 'tolerance' names '%.*s', which is not an output%s",
                        (int)(strrchr(*text, '=') - *text), *text,
                        reference_keys->count ? " or a reference" : "");
    }
    return OK;
}

static Status check_files(const Options *options, Error *err) {
    if (options->kind == RUN_COMPARE && (!options->baseline || !options->candidate))
        return FAIL(err, ERR_INVALID, "'%s' is missing: a comparison needs a baseline and a candidate model",
                    options->baseline ? "candidate" : "baseline");
    if ((options->kind == RUN_CHECK || options->kind == RUN_TRACE) && !options->model)
        return FAIL(err, ERR_INVALID, "'model' is missing: a %s needs one", run_kind_names[options->kind]);
    if (options->kind == RUN_CHECK && !options->expected.count && !options->references.count &&
        options->against == AGAINST_NOTHING && !options->result)
        return FAIL(err, ERR_INVALID, "a check needs 'expected', 'references' or 'against'");
    return OK;
}

static Status check_companions(const Options *options, Error *err) {
    const struct {
        bool lacking;
        const char *option, *needs;
    } rules[] = {
        {options->all && !options->save, "all", "'save'"},
        {options->result && !options->save, "result", "'save'"},
        {options->save && !options->result && options->kind != RUN_TRACE, "save",
         "'result', except in a trace"},
        {options->result_path && !options->result, "result-path", "'result'"},
        {options->side == SIDE_BASELINE && options->kind != RUN_COMPARE &&
             options->against == AGAINST_NOTHING,
         "side", "a comparison, or 'against', to be baseline"},
        {options->export_only && !options->export, "export-only", "'export'"},
        {options->culprit >= 0 && !options->reproducer, "culprit", "'reproducer'"},
        {options->reproducer && options->mode == MODE_NODES, "reproducer", "the mode execute"},
        {options->best_only && !options->references.count, "best-only", "'references'"},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].lacking)
            return FAIL(err, ERR_INVALID, "option '%s' needs %s", rules[i].option, rules[i].needs);
    return OK;
}

Status options_check(const Options *options, Error *err) {
    TRY(check_files(options, err));
    TRY(check_companions(options, err));
    VEC_EACH (text, &options->tolerance)
        if (!tolerance_parse(*text, &(Tolerance){0}))
            return FAIL(err, ERR_INVALID,
                        "option 'tolerance': '%s' is not OUTPUT=ATOL[,RTOL[,SHARE]] with no negative figure "
                        "and a share of at most 1",
                        *text);
    VEC_EACH (path, &options->report)
        TRY(format_of_file(*path, &(Format){0}, err));
    return OK;
}

#include "setup/options.h"

#include <math.h>
#include <string.h>

#include "base/parse.h"
#include "base/text.h"
#include "setup/requirement.h"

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
        return flag_parse(*text ? text : "true", field, err);
    case OPTION_INT:
        return integer_parse(text, (int64_t)spec->lowest, (int64_t)spec->highest, field, err);
    case OPTION_SIZE:
        return size_parse(text, field, err);
    case OPTION_NUMBER:
        if (spec->may_be_auto && strcmp(text, "auto") == 0) {
            *(double *)field = NAN;
            return OK;
        }
        return number_parse(text, spec->lowest, spec->highest, field, err);
    case OPTION_CHOICE:
        return choice_parse(text, spec->choices, field, err);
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
    tolerance->scaled = false;
    return !*at && tolerance->mismatch_share <= 1;
}

bool setting_names(const char *setting, const char *name) {
    size_t length = name ? strlen(name) : 0;
    return name && strncmp(setting, name, length) == 0 && strrchr(setting, '=') == setting + length;
}

Tolerance options_tolerance(const Options *options, const char *output) {
    bool scaled = isnan(options->atol);
    Tolerance tolerance = {scaled ? SCALED_ATOL : options->atol, options->rtol, options->mismatch_share,
                           options->post_processing, scaled};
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
    if (run_kind_has_pair(options->kind) && (!options->baseline || !options->candidate))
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
        {options->side == SIDE_BASELINE && !run_kind_has_pair(options->kind) &&
             options->against == AGAINST_NOTHING,
         "side", "a comparison, or 'against', to be baseline"},
        {options->export_only && !options->export, "export-only", "'export'"},
        {options->culprit >= 0 && !options->reproducer, "culprit", "'reproducer'"},
        {options->reproducer && options->mode == MODE_NODES, "reproducer", "the mode execute"},
        {options->require.count && options->mode == MODE_NODES, "require", "the mode execute"},
        {options->batch && !options->inputs.count && !options->baseline_inputs.count &&
             !options->candidate_inputs.count,
         "batch", "'inputs' to cut; 'dim' sets the sizes of generated ones"},
        {options->min_score > 0 && !options->boxes, "min-score", "'boxes'"},
        {options->generate && options->mode == MODE_NODES, "generate", "the mode execute"},
        {options->best_only && !options->references.count, "best-only", "'references'"},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].lacking)
            return FAIL(err, ERR_INVALID, "option '%s' needs %s", rules[i].option, rules[i].needs);
    return OK;
}

static Status check_requirement(const Options *options, const char *text, Error *err) {
    Requirement requirement;
    TRY(requirement_parse(text, &requirement, err));
    const char *lacking[METRIC_COUNT] = {[METRIC_ACCURACY_DROP] = options->labels.count ? NULL : "labels",
                                         [METRIC_BOXES] = options->boxes ? NULL : "boxes",
                                         [METRIC_SAME_TOKENS] = options->generate ? NULL : "generate"};
    const char *needs = lacking[requirement.metric];
    if (!needs && requirement.metric == METRIC_SAME_TOKENS &&
        (requirement.output_length || requirement.bound > (double)options->generate))
        return FAIL(err, ERR_INVALID,
                    "option 'require': write '%s' as same_tokens=N, with N up to the %lld that are generated",
                    text, (long long)options->generate);
    return needs ? FAIL(err, ERR_INVALID, "option 'require': '%s' needs the option '%s'", text, needs) : OK;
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
    VEC_EACH (text, &options->require)
        TRY(check_requirement(options, *text, err));
    VEC_EACH (path, &options->report)
        TRY(format_of_file(*path, &(Format){0}, err));
    return OK;
}

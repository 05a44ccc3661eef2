#include "setup/requirement.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

const MetricSpec metric_specs[METRIC_COUNT] = {
    [METRIC_SAMPLES] = {"samples", true, 0, INFINITY},
    [METRIC_FAILING] = {"failing", false, 0, INFINITY},
    [METRIC_ABS] = {"abs", false, 0, INFINITY},
    [METRIC_L2] = {"l2", false, 0, INFINITY},
    [METRIC_COSINE] = {"cosine", true, -1, 1},
    [METRIC_TOP1] = {"top1", true, 0, 1},
    [METRIC_KL] = {"kl", false, 0, INFINITY},
    [METRIC_PSNR] = {"psnr", true, -INFINITY, INFINITY},
    [METRIC_ACCURACY_DROP] = {"accuracy_drop", false, -1, 1},
    [METRIC_BOXES] = {"boxes", true, 0, 1},
    [METRIC_SAME_TOKENS] = {"same_tokens", true, 0, INFINITY},
};

static Status refuse_form(const char *text, Error *err) {
    LOCAL_TEXT(names);
    for (int metric = 0; metric < METRIC_COUNT; metric++)
        text_printf(&names, "%s%s", metric ? ", " : "", metric_specs[metric].name);
    return FAIL(err, ERR_INVALID,
                "option 'require': '%s' is not no-fault, tolerance or [OUTPUT:]METRIC=BOUND, as top1=0.99; "
                "the metrics are %s",
                text, text_string(&names));
}

static Status bound_parse(const char *bound, Requirement *requirement, Error *err) {
    const MetricSpec *spec = &metric_specs[requirement->metric];
    char *end;
    requirement->bound = strtod(bound, &end);
    if (end == bound || *end || !isfinite(requirement->bound))
        return FAIL(err, ERR_INVALID,
                    "option 'require': the bound in '%s' is not a number; write it as 0.99 or 1e-3",
                    requirement->text);
    if (requirement->bound < spec->lowest || requirement->bound > spec->highest)
        return FAIL(err, ERR_INVALID, "option 'require': the bound in '%s' must lie between %g and %g",
                    requirement->text, spec->lowest, spec->highest);
    return OK;
}

Status requirement_parse(const char *text, Requirement *requirement, Error *err) {
    *requirement = (Requirement){text, strcmp(text, "no-fault") == 0    ? REQUIRE_NO_FAULT
                                       : strcmp(text, "tolerance") == 0 ? REQUIRE_TOLERANCE
                                                                        : REQUIRE_METRIC};
    if (requirement->kind != REQUIRE_METRIC)
        return OK;
    /* An output's name may hold both separators, so they are sought from the end. */
    const char *equals = strrchr(text, '=');
    const char *colon = equals ? memrchr(text, ':', (size_t)(equals - text)) : NULL;
    if (!equals || colon == text)
        return refuse_form(text, err);
    const char *name = colon ? colon + 1 : text;
    size_t length = (size_t)(equals - name);
    requirement->output_length = colon ? (size_t)(colon - text) : 0;
    for (; requirement->metric < METRIC_COUNT; requirement->metric++) {
        const char *known = metric_specs[requirement->metric].name;
        if (strlen(known) == length && strncmp(known, name, length) == 0)
            return bound_parse(equals + 1, requirement, err);
    }
    return refuse_form(text, err);
}

bool requirement_names(const Requirement *requirement, const char *output) {
    size_t length = requirement->output_length;
    return length && strlen(output) == length && strncmp(requirement->text, output, length) == 0;
}

bool requirement_admits(const Requirement *requirement, double value) {
    return metric_specs[requirement->metric].higher_is_better ? value >= requirement->bound
                                                              : value <= requirement->bound;
}

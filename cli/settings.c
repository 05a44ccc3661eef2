#include "settings.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "cli.h"
#include "http/request.h"

enum { LARGEST_COUNT = 1000000 };

static Status time_parse(const char *text, double *seconds, Error *err) {
    static const char units[] = "smhd";
    static const double unit_seconds[] = {1, 60, 3600, 86400};
    char *end;
    *seconds = strtod(text, &end);
    const char *unit = *end ? strchr(units, *end) : units;
    if (unit)
        *seconds *= unit_seconds[unit - units];
    if (end == text || !unit || (*end && end[1]) || !(*seconds >= 0 && *seconds <= 4e9))
        return FAIL(err, ERR_INVALID, "'%s' is not a time such as 90, 10m, 12h or 30d", text);
    return OK;
}

static Status value_parse(const Setting *setting, const char *text, void *place, Error *err) {
    switch (setting->type) {
    case SETTING_FLAG:
        *(bool *)place = strcmp(text, "true") == 0 || strcmp(text, "1") == 0;
        if (!*(bool *)place && strcmp(text, "false") != 0 && strcmp(text, "0") != 0)
            return FAIL(err, ERR_INVALID, "'%s' is neither true nor false", text);
        return OK;
    case SETTING_TEXT:
        *(const char **)place = text;
        return *text ? OK : FAIL(err, ERR_INVALID, "it is empty");
    case SETTING_COUNT:
        if (!count_parse(text, place) || *(int64_t *)place > LARGEST_COUNT)
            return FAIL(err, ERR_INVALID, "'%s' is not a whole number up to %d", text, LARGEST_COUNT);
        return OK;
    case SETTING_SIZE:
        return size_parse(text, place, err);
    default:
        return time_parse(text, place, err);
    }
}

/* `source` is where the text came from, for the message. */
static Status setting_apply(const Setting *setting, const char *source, const char *text, void *target,
                            Error *err) {
    void *place = (char *)target + setting->offset;
    Status status = value_parse(setting, text, place, err);
    if (status == OK && setting->positive &&
        (setting->type == SETTING_TIME ? *(double *)place <= 0 : *(int64_t *)place <= 0))
        status = FAIL(err, ERR_INVALID, "it must be more than 0");
    if (status != OK)
        error_prefix(err, "%s", source);
    return status;
}

static Status setting_inherit(const Setting *setting, void *target, Error *err) {
    char variable[64];
    snprintf(variable, sizeof variable, "LOCKSTEP_%s", setting->name);
    for (char *at = variable; *at; at++)
        *at = (char)(*at == '-' ? '_' : toupper((unsigned char)*at));
    const char *text = setting->not_inherited ? NULL : getenv(variable);
    text = text && *text ? text : setting->fallback;
    return text ? setting_apply(setting, variable, text, target, err) : OK;
}

static void usage_print(const Usage *usage) {
    printf("%s\n%s", usage->text, usage->settings->name ? "\nOptions:\n" : "");
    for (const Setting *setting = usage->settings; setting->name; setting++) {
        char flag[48];
        snprintf(flag, sizeof flag, "--%s %s", setting->name, setting->argument ? setting->argument : "");
        printf("  %-27s  %s", flag, setting->help);
        if (setting->fallback)
            printf(" (default %s)", setting->fallback);
        putchar('\n');
    }
}

/* Takes the flag at argv[*at], and its value. */
static Status flag_parse(const Usage *usage, char **argv, int *at, void *target, Error *err) {
    const char *flag = argv[*at];
    size_t length = strcspn(flag, "=");
    const Setting *setting = usage->settings;
    while (setting->name && !(length == strlen(setting->name) + 2 && flag[1] == '-' &&
                              strncmp(flag + 2, setting->name, length - 2) == 0))
        setting++;
    if (!setting->name)
        return FAIL(err, ERR_INVALID, "unknown option '%s'; see 'lockstep %s --help'", flag, argv[0]);
    const char *value = flag[length]                    ? flag + length + 1
                        : setting->type == SETTING_FLAG ? "true"
                                                        : argv[++*at];
    if (!value)
        return FAIL(err, ERR_INVALID, "%s needs a value", flag);
    return setting_apply(setting, setting->name, value, target, err);
}

Status settings_parse(const Usage *usage, int argc, char **argv, void *target, size_t most, Words *words,
                      Error *err) {
    *words = (Words){0};
    for (const Setting *setting = usage->settings; setting->name; setting++)
        TRY(setting_inherit(setting, target, err));
    for (int at = 1; at < argc && !words->helped; at++) {
        words->helped = strcmp(argv[at], "--help") == 0 || strcmp(argv[at], "-h") == 0;
        if (words->helped)
            usage_print(usage);
        else if (argv[at][0] == '-')
            TRY(flag_parse(usage, argv, &at, target, err));
        else if (words->count < most)
            words->items[words->count++] = argv[at];
        else
            return FAIL(err, ERR_INVALID, "unexpected '%s'; see 'lockstep %s --help'", argv[at], argv[0]);
    }
    return OK;
}

int settings_exit(Status status, const Error *err) {
    return status == OK ? 0 : complain("%s", err->message);
}

#include "settings.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "base/parse.h"
#include "cli.h"

enum { LARGEST_COUNT = 1000000 };

static Status value_parse(const Setting *setting, const char *text, void *place, Error *err) {
    switch (setting->type) {
    case SETTING_FLAG:
        return flag_parse(text, place, err);
    case SETTING_TEXT:
        *(const char **)place = text;
        return *text ? OK : FAIL(err, ERR_INVALID, "it is empty");
    case SETTING_COUNT:
        return integer_parse(text, 0, LARGEST_COUNT, place, err);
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

/* getopt_long gives a setting as FIRST_SETTING plus its place, and a word that is no flag as WORD. */
enum { WORD = 1, FIRST_SETTING = 256 };

typedef VEC(struct option) Flags;

static Status flags_list(const Usage *usage, Flags *flags, Error *err) {
    for (const Setting *setting = usage->settings; setting->name; setting++) {
        struct option flag = {setting->name,
                              setting->type == SETTING_FLAG ? optional_argument : required_argument, NULL,
                              FIRST_SETTING + (int)flags->count};
        TRY(vec_push(flags, flag, err));
    }
    TRY(vec_push(flags, ((struct option){"help", no_argument, NULL, 'h'}), err));
    return vec_push(flags, (struct option){0}, err);
}

static Status word_take(Words *words, size_t most, const char *word, const char *command, Error *err) {
    if (words->count == most)
        return FAIL(err, ERR_INVALID, "unexpected '%s'; see 'lockstep %s --help'", word, command);
    words->items[words->count++] = word;
    return OK;
}

Status settings_parse(const Usage *usage, int argc, char **argv, void *target, size_t most, Words *words,
                      Error *err) {
    *words = (Words){0};
    CLEANUP(vec_free) Flags flags = {0};
    TRY(flags_list(usage, &flags, err));
    for (const Setting *setting = usage->settings; setting->name; setting++)
        TRY(setting_inherit(setting, target, err));
    for (int at = 1, found; (found = getopt_long(argc, argv, "-:h", flags.items, NULL)) != -1; at = optind) {
        if (found == 'h') {
            usage_print(usage);
            words->helped = true;
            return OK;
        }
        if (found == ':')
            return FAIL(err, ERR_INVALID, "%s needs a value", argv[at]);
        if (found == '?')
            return FAIL(err, ERR_INVALID, "unknown option '%s'; see 'lockstep %s --help'", argv[at], argv[0]);
        const Setting *setting = found == WORD ? NULL : &usage->settings[found - FIRST_SETTING];
        TRY(setting ? setting_apply(setting, setting->name, optarg ?: "true", target, err)
                    : word_take(words, most, optarg, argv[0], err));
    }
    while (optind < argc)
        TRY(word_take(words, most, argv[optind++], argv[0], err));
    return OK;
}

int settings_exit(Status status, const Error *err) {
    return status == OK ? 0 : complain("%s", err->message);
}

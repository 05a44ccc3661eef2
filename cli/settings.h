/* Flags of the daemon's subcommands. Those of a run are in setup/options.h. */
#pragma once

#include "base/error.h"

/* Stored as bool, const char *, int64_t, int64_t and double. */
typedef enum SettingType {
    SETTING_FLAG,
    SETTING_TEXT,
    SETTING_COUNT,
    SETTING_SIZE,
    SETTING_TIME
} SettingType;

typedef struct Setting {
    const char *name;
    SettingType type;
    size_t offset;
    const char *argument, *fallback, *help;
    bool positive;      /* 0 is refused */
    bool not_inherited; /* no LOCKSTEP_NAME variable stands in for it */
} Setting;

typedef struct Usage {
    const char *text;
    const Setting *settings; /* ends with a NULL name */
} Usage;

#define DATA_SETTING(type)                                                                                   \
    { "data", SETTING_TEXT, offsetof(type, data), "DIR", "data", "the data folder" }

/* The words that were not flags. */
typedef struct Words {
    const char *items[2];
    size_t count;
    bool helped; /* --help was given, and has been answered */
} Words;

/* Fills `target` from the defaults, then the environment, then the flags. Takes `most` words. */
MUST_USE Status settings_parse(const Usage *usage, int argc, char **argv, void *target, size_t most,
                               Words *words, Error *err);

/* Prints any error, and gives the exit status. */
int settings_exit(Status status, const Error *err);

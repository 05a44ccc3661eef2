/* The user's tensors, from a file or folder in any of the formats in docs/inputs.md. The format is
 * told from the content. Every byte is untrusted. */
#pragma once

#include "base/json.h"
#include "formats/spool.h"
#include "model/graph.h"

/* Which half of a test_data_set_N folder to take. */
typedef enum DataRole { DATA_INPUTS, DATA_OUTPUTS } DataRole;

typedef struct Series Series;

/* One value, or one in each record of a series. Protobuf and text do not say all of a value's type, so
 * they wait for entry_value. */
typedef struct Entry {
    const char *name; /* "" if the file gives none */
    const char *hint; /* a name that it may have been meant to have, as its file's stem; or "" */
    int position;     /* where the file states one (arr_2, input_2.pb), else -1 */
    Value *value;
    Bytes proto;
    const json_t *json;
    Series *series;
    const char *key;    /* in JSON Lines */
    const int *columns; /* in a table */
    int column_count;
    bool has_numbers; /* some cell of the column is one */
} Entry;

/* Records that are read one at a time, in any order: lines of JSON, rows of a table, or files. */
struct Series {
    size_t count;
    bool table; /* its records are rows of one sample, unless a batch size cuts them */
    Status (*read)(Ctx *cx, const Entry *entry, size_t record, const Type *type, Value **value);
    void (*describe)(const Series *series, size_t record, Text *label);
    void (*close)(Series *series); /* may be NULL */
};

/* The values of one sample, or of one for each record. */
typedef struct Group {
    const char *label; /* for users */
    Entry *entries;
    size_t count;
    bool lone;      /* the format holds just one value, so it may be only part of a sample */
    bool unordered; /* the order of the entries means nothing */
    bool files;     /* each entry was a file of its own */
} Group;

/* A zeroed Dataset is empty. Groups and values last until the context closes, but entry_value works
 * only until dataset_free. */
typedef struct Dataset {
    VEC(Group) groups;
    VEC(const char *) notes; /* sentences on choices that were made */
    VEC(json_t *) documents;
    VEC(Series *) series;
    Spool spool;
} Dataset;

void dataset_free(Dataset *dataset);
#define LOCAL_DATASET(name) CLEANUP(dataset_free) Dataset name = {0}

/* Appends one or more groups. Errors start with the file's name. */
MUST_USE Status dataset_load(Ctx *cx, const char *path, DataRole role, Dataset *dataset);

/* The same from memory, which must last as long as the run. */
MUST_USE Status dataset_decode(Ctx *cx, const char *label, Bytes bytes, DataRole role, Dataset *dataset);

static inline size_t entry_records(const Entry *entry) {
    return entry->series ? entry->series->count : 1;
}

/* The value in one record, which lasts at least as long as the current scope. `type` (may be NULL) settles
 * only what the file leaves open: the result need not have it. A tensor may be misaligned. */
MUST_USE Status entry_value(Ctx *cx, const Entry *entry, size_t record, const Type *type, Value **value);

/* Makes a series of a group's files, in the natural order of their names. It reorders them. */
MUST_USE Status files_as_series(Ctx *cx, const char *label, Entry *files, size_t count, Entry *series);

/* The user's tensors, from a file or folder in any of the formats in docs/inputs.md. The format is
 * told from the content. Every byte is untrusted. */
#pragma once

#include "base/json.h"
#include "model/graph.h"

/* Which half of a test_data_set_N folder to take. */
typedef enum DataRole { DATA_INPUTS, DATA_OUTPUTS } DataRole;

/* One value. Protobuf and JSON do not say all of a value's type, so they wait for entry_value. */
typedef struct Entry {
    const char *name; /* "" if the file gives none */
    const char *hint; /* a name that it may have been meant to have, as its file's stem; or "" */
    int position;     /* where the file states one (arr_2, input_2.pb), else -1 */
    Value *value;
    Bytes proto;
    const json_t *json;
} Entry;

/* The values of one sample. */
typedef struct Group {
    const char *label; /* for users */
    Entry *entries;
    size_t count;
    bool lone;      /* the format holds just one value, so it may be only part of a sample */
    bool unordered; /* the order of the entries means nothing */
} Group;

/* A zeroed Dataset is empty. Groups and values last until the context closes, but entry_value works
 * only until dataset_free. */
typedef struct Dataset {
    VEC(Group) groups;
    VEC(const char *) notes; /* sentences on choices that were made */
    VEC(json_t *) documents;
} Dataset;

void dataset_free(Dataset *dataset);
#define LOCAL_DATASET(name) CLEANUP(dataset_free) Dataset name = {0}

/* Appends one or more groups. Errors start with the file's name. */
MUST_USE Status dataset_load(Ctx *cx, const char *path, DataRole role, Dataset *dataset);

/* The same from memory, which must last as long as the run. */
MUST_USE Status dataset_decode(Ctx *cx, const char *label, Bytes bytes, DataRole role, Dataset *dataset);

/* The value, until the context closes. `type` (may be NULL) settles only what the file leaves open:
 * the result need not have it. A tensor may be misaligned. */
MUST_USE Status entry_value(Ctx *cx, const Entry *entry, const Type *type, Value **value);

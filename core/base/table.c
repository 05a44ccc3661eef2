#include "base/table.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

typedef struct TableEntry {
    uint64_t hash;
    const char *name;
    int index;
    bool used;
} TableEntry;

uint64_t hash_bytes(const void *bytes, size_t length, uint64_t seed) {
    return XXH3_64bits_withSeed(bytes, length, seed);
}

uint64_t hash_text(const char *text, uint64_t seed) {
    return hash_bytes(text, strlen(text), seed);
}

uint64_t hash_mix(uint64_t hash, uint64_t value) {
    return hash_bytes(&value, sizeof value, hash);
}

/* The key's entry, or the free one where it would go. The table is never full. */
static TableEntry *table_probe(const Table *table, uint64_t hash, const char *name) {
    for (size_t at = hash ^ (hash >> 32);; at++) {
        TableEntry *entry = &table->entries[at & (table->capacity - 1)];
        if (!entry->used || (entry->hash == hash && (!name || strcmp(entry->name, name) == 0)))
            return entry;
    }
}

static Status table_grow(Table *table, Error *err) {
    Table grown = {.count = table->count, .capacity = table->capacity ? table->capacity * 2 : 16};
    grown.entries = calloc(grown.capacity, sizeof *grown.entries);
    if (!grown.entries)
        return FAIL_MEMORY(err);
    for (size_t k = 0; k < table->capacity; k++)
        if (table->entries[k].used)
            *table_probe(&grown, table->entries[k].hash, table->entries[k].name) = table->entries[k];
    free(table->entries);
    *table = grown;
    return OK;
}

static Status table_put(Table *table, uint64_t hash, const char *name, int index, Error *err) {
    if (table->count * 2 >= table->capacity)
        TRY(table_grow(table, err));
    TableEntry *entry = table_probe(table, hash, name);
    table->count += !entry->used;
    *entry = (TableEntry){hash, name, index, true};
    return OK;
}

static int table_find(const Table *table, uint64_t hash, const char *name) {
    const TableEntry *entry = table->capacity ? table_probe(table, hash, name) : NULL;
    return entry && entry->used ? entry->index : -1;
}

Status table_set(Table *table, uint64_t hash, int index, Error *err) {
    return table_put(table, hash, NULL, index, err);
}

int table_get(const Table *table, uint64_t hash) {
    return table_find(table, hash, NULL);
}

Status table_set_name(Table *table, const char *name, int index, Error *err) {
    return table_put(table, hash_text(name, 0), name, index, err);
}

int table_get_name(const Table *table, const char *name) {
    return table_find(table, hash_text(name, 0), name);
}

void table_free(Table *table) {
    free(table->entries);
    *table = (Table){0};
}

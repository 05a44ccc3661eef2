/* A hash table from 64-bit hashes or names to indices. A zeroed Table is empty.
 * Use one table either by hash or by name. */
#pragma once

#include "base/error.h"

typedef struct Table {
    struct TableEntry *entries;
    size_t count, capacity;
} Table;

uint64_t hash_bytes(const void *bytes, size_t length, uint64_t seed);
uint64_t hash_text(const char *text, uint64_t seed);
uint64_t hash_mix(uint64_t hash, uint64_t value);

/* Setting replaces an earlier index. Getting gives -1 for an absent key. Names are borrowed. */
MUST_USE Status table_set(Table *table, uint64_t hash, int index, Error *err);
int table_get(const Table *table, uint64_t hash);
MUST_USE Status table_set_name(Table *table, const char *name, int index, Error *err);
int table_get_name(const Table *table, const char *name);

void table_free(Table *table);

#define LOCAL_TABLE(name) CLEANUP(table_free) Table name = {0}

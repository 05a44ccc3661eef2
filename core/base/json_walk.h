/* The pieces of a JSON object or array, as text. A tree takes up to 80 times the memory of its text, and
 * this takes none. It only finds where pieces end; whether each is valid is for a parser to say. */
#pragma once

#include "base/file.h"

typedef struct JsonWalk {
    Bytes key, value; /* the key has its quotes, and is empty in an array */
    bool is_object;
    bool broken; /* what is being walked is no object or array */
    bool ended;
    Bytes rest;
} JsonWalk;

JsonWalk json_walk(Bytes container);

/* Moves to the next member or item. False at the end, or if the walk is broken. */
bool json_walk_next(JsonWalk *walk);

/* Whether the current key is this name, written without escapes. */
bool json_walk_is_at(const JsonWalk *walk, const char *name);

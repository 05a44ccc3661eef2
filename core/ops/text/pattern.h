/* Regular expressions over UTF-8. The standard asks for RE2's: PCRE2's breadth-first matcher shares its
 * syntax, finds the longest match as it does, and never backtracks. */
#pragma once

#include "tensor/value.h"

/* Lasts until the scope ends. */
typedef struct Pattern Pattern;

typedef struct Match {
    bool found;
    size_t start, end;
} Match;

/* An anchored pattern matches only where the search starts. */
MUST_USE Status pattern_compile(Ctx *cx, Str source, bool anchored, Pattern **pattern);

/* The longest of the leftmost matches from byte `from` on. The text must be valid UTF-8. */
MUST_USE Status pattern_find(Ctx *cx, Pattern *pattern, Str text, size_t from, Match *match);

bool utf8_valid(Str text);

/* Where the character after the one at byte `at` starts; past the end if `at` is the end. */
size_t utf8_next(Str text, size_t at);

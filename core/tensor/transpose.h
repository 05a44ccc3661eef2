/* The transposition of a tile of four-byte elements. */
#pragma once

#include <stddef.h>

/* Fills `rows` by `columns` elements of `to`. Pitches are the distances between stored rows, in elements.
 * Either side may be misaligned. A pool task may call it. */
void words_transpose(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t rows,
                     size_t columns);

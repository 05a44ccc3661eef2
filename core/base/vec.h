/* A growable array. A zeroed one is empty: `VEC(int) list = {0}`. Release it with vec_free. */
#pragma once

#include <stdlib.h>

#include "base/error.h"

#define VEC(type)                                                                                            \
    struct {                                                                                                 \
        type *items;                                                                                         \
        size_t count, capacity;                                                                              \
    }

/* `items` is the address of the array's pointer. */
MUST_USE Status vec_grow(void *items, size_t *capacity, size_t wanted, size_t item_size, Error *err);

/* Frees any VEC, given its address. Usable as `CLEANUP(vec_free)`. */
void vec_free(void *vec);

#define vec_reserve(vec, wanted, err)                                                                        \
    vec_grow(&(vec)->items, &(vec)->capacity, wanted, sizeof(__typeof__(*(vec)->items)), err)

/* Evaluates to a Status. */
#define vec_push(vec, item, err)                                                                             \
    (vec_reserve(vec, (vec)->count + 1, err) != OK                                                           \
         ? ERR_MEMORY                                                                                        \
         : ((vec)->items[(vec)->count] = (item), (vec)->count++, OK))

#define VEC_EACH(pointer, vec)                                                                               \
    for (__typeof__(*(vec)->items) *pointer = (vec)->items;                                                  \
         pointer && pointer < (vec)->items + (vec)->count; pointer++)

typedef VEC(int) IntVec;

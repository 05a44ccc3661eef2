#include "base/vec.h"

#include <string.h>

#include "base/checked.h"

Status vec_grow(void *items, size_t *capacity, size_t wanted, size_t item_size, Error *err) {
    if (wanted <= *capacity)
        return OK;
    size_t room = MAX(wanted, MAX(8, *capacity * 2)), bytes;
    void *old;
    memcpy(&old, items, sizeof old);
    void *grown = size_mul(room, item_size, &bytes) ? realloc(old, bytes) : NULL;
    if (!grown)
        return FAIL_MEMORY(err);
    memcpy(items, &grown, sizeof grown);
    *capacity = room;
    return OK;
}

void vec_free(void *vec) {
    VEC(void) any;
    memcpy(&any, vec, sizeof any);
    free(any.items);
    memset(vec, 0, sizeof any);
}

#include "tensor/ctx.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "tensor/value.h"

/* What an arena spends on a small allocation beyond its bytes, at most. */
enum { ARENA_OVERHEAD = 16 };

Status ctx_open(Ctx *cx, int threads, size_t memory_limit) {
    *cx = (Ctx){.heap.limit = memory_limit};
    return pool_open(threads, &cx->pool, &cx->err);
}

void ctx_close(Ctx *cx) {
    ctx_scope_end(&(CtxScope){cx, 0});
    VEC_EACH (value, &cx->kept)
        value_release(*value);
    VEC_EACH (mapping, &cx->mappings)
        file_unmap(mapping);
    vec_free(&cx->held);
    vec_free(&cx->kept);
    vec_free(&cx->mappings);
    vec_free(&cx->symbols);
    vec_free(&cx->opaque_rows);
    table_free(&cx->symbol_table);
    arena_free(&cx->arena);
    heap_close(&cx->heap);
    pool_close(cx->pool);
    cx->pool = NULL;
}

Status ctx_check_time(Ctx *cx) {
    if (cx->deadline > 0 && clock_seconds() > cx->deadline)
        return FAIL(&cx->err, ERR_LIMIT,
                    "the time limit is met; raise it, or look for a loop that never ends");
    return OK;
}

void *ctx_alloc(Ctx *cx, size_t count, size_t size) {
    size_t bytes;
    if (!size_mul(count, size, &bytes) || !size_add(bytes, ARENA_OVERHEAD, &bytes))
        bytes = SIZE_MAX;
    if (heap_charge(&cx->heap, bytes, &cx->err) != OK)
        return NULL;
    void *block = arena_alloc(&cx->arena, count, size);
    if (!block)
        error_format(&cx->err, ERR_MEMORY, "out of memory");
    return block;
}

void *ctx_copy(Ctx *cx, const void *items, size_t count, size_t size) {
    void *copy = ctx_alloc(cx, count, size);
    return copy && count ? memcpy(copy, items, count * size) : copy;
}

char *ctx_string(Ctx *cx, const char *bytes, size_t length) {
    char *copy = ctx_alloc(cx, length < SIZE_MAX ? length + 1 : length, 1);
    if (copy && length)
        memcpy(copy, bytes, length);
    return copy;
}

char *ctx_printf(Ctx *cx, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *text = ctx_alloc(cx, length < 0 ? SIZE_MAX : (size_t)length + 1, 1);
    if (!text)
        return NULL;
    va_start(args, format);
    vsnprintf(text, (size_t)length + 1, format, args);
    va_end(args);
    return text;
}

Status ctx_map(Ctx *cx, const char *path, Bytes *bytes) {
    TRY(vec_reserve(&cx->mappings, cx->mappings.count + 1, &cx->err));
    TRY(file_map(path, bytes, &cx->err));
    cx->mappings.items[cx->mappings.count++] = *bytes;
    return OK;
}

Value *ctx_keep(Ctx *cx, Value *value) {
    if (!value || vec_push(&cx->kept, value, &cx->err) != OK)
        return NULL;
    return value_retain(value);
}

void *ctx_scratch(Ctx *cx, size_t count, size_t size) {
    size_t bytes;
    if (!size_mul(count, size, &bytes) || bytes > INT64_MAX)
        bytes = INT64_MAX;
    Tensor *scratch = tensor_new(cx, DT_U8, SHAPE((int64_t)bytes));
    return scratch ? scratch->data : NULL;
}

Value *ctx_hold(Ctx *cx, Value *value) {
    if (value && vec_push(&cx->held, value, &cx->err) != OK) {
        value_release(value);
        return NULL;
    }
    return value;
}

void ctx_scope_end(CtxScope *scope) {
    Ctx *cx = scope->cx;
    while (cx->held.count > scope->mark)
        value_release(cx->held.items[--cx->held.count]);
}

Status ctx_symbol(Ctx *cx, const char *name, int64_t *dim) {
    int index = table_get_name(&cx->symbol_table, name);
    if (index < 0) {
        if (cx->symbols.count >= MAX_SYMBOLS)
            return FAIL(&cx->err, ERR_LIMIT, "there are more than %d symbolic dimensions", MAX_SYMBOLS);
        const char *copy = ctx_string(cx, name, strlen(name));
        NEED(cx, copy);
        index = (int)cx->symbols.count;
        TRY(vec_push(&cx->symbols, copy, &cx->err));
        TRY(table_set_name(&cx->symbol_table, copy, index, &cx->err));
    }
    *dim = DIM_UNKNOWN - 1 - index;
    return OK;
}

const char *ctx_symbol_name(const Ctx *cx, int64_t dim) {
    if (dim_known(dim) || dim == DIM_UNKNOWN)
        return NULL;
    size_t index = (size_t)(DIM_UNKNOWN - 1 - dim);
    return index < cx->symbols.count ? cx->symbols.items[index] : NULL;
}

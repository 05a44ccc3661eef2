#include "ops/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <utf8proc.h>

/* The workspace holds the matcher's live states. The limits bound look-arounds and recursion, which
 * RE2 lacks and PCRE2 runs as matches within a match. */
enum { WORKSPACE_INTS = 4096, MOST_DEPTH = 32, MOST_CALLS = 1 << 22 };

struct Pattern {
    pcre2_code *code;
    pcre2_match_data *result;
    pcre2_match_context *limits;
    int workspace[WORKSPACE_INTS];
};

static void *scope_allocate(size_t bytes, void *cx) {
    return ctx_scratch(cx, bytes, 1);
}

static void scope_ignore(void *block, void *cx) {
    (void)block, (void)cx;
}

static Status pattern_failure(Ctx *cx, Status status, const char *what, int code) {
    PCRE2_UCHAR reason[256] = {0};
    if (code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED)
        return ctx_failure(cx);
    pcre2_get_error_message(code, reason, sizeof reason);
    return FAIL(&cx->err, status, "the regular expression %s: %s", what, (const char *)reason);
}

Status pattern_compile(Ctx *cx, Str source, bool anchored, Pattern **pattern) {
    Pattern *fresh = *pattern = ctx_scratch(cx, 1, sizeof **pattern);
    pcre2_general_context *memory = pcre2_general_context_create(scope_allocate, scope_ignore, cx);
    NEED(cx, fresh && memory);
    pcre2_compile_context *compiler = pcre2_compile_context_create(memory);
    fresh->result = pcre2_match_data_create(1, memory);
    fresh->limits = pcre2_match_context_create(memory);
    NEED(cx, compiler && fresh->result && fresh->limits);
    pcre2_set_depth_limit(fresh->limits, MOST_DEPTH);
    pcre2_set_match_limit(fresh->limits, MOST_CALLS);

    uint32_t options =
        PCRE2_UTF | PCRE2_NEVER_BACKSLASH_C | PCRE2_DOLLAR_ENDONLY | (anchored ? PCRE2_ANCHORED : 0);
    int code;
    PCRE2_SIZE offset;
    fresh->code = pcre2_compile((PCRE2_SPTR)source.bytes, source.length, options, &code, &offset, compiler);
    return fresh->code ? OK : pattern_failure(cx, ERR_INVALID, "is not valid", code);
}

Status pattern_find(Ctx *cx, Pattern *pattern, Str text, size_t from, Match *match) {
    TRY(ctx_check_time(cx));
    CTX_SCOPE(cx);
    int code = pcre2_dfa_match(pattern->code, (PCRE2_SPTR)(text.length ? text.bytes : ""), text.length, from,
                               PCRE2_NO_UTF_CHECK, pattern->result, pattern->limits, pattern->workspace,
                               WORKSPACE_INTS);
    *match = (Match){0};
    if (code < 0)
        return code == PCRE2_ERROR_NOMATCH ? OK : pattern_failure(cx, ERR_UNSUPPORTED, "cannot be run", code);
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(pattern->result);
    *match = (Match){true, bounds[0], bounds[1]};
    return OK;
}

bool utf8_valid(Str text) {
    for (size_t at = 0; at < text.length;) {
        utf8proc_int32_t code;
        utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)text.bytes + at,
                                                   (utf8proc_ssize_t)(text.length - at), &code);
        if (length < 1)
            return false;
        at += (size_t)length;
    }
    return true;
}

size_t utf8_next(Str text, size_t at) {
    do
        at++;
    while (at < text.length && (text.bytes[at] & 0xC0) == 0x80);
    return at;
}

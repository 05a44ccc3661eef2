/* Operators on strings. Results point into their inputs' bytes where they can. */
#include <utf8proc.h>

#include "ops/op.h"
#include "ops/text/pattern.h"

static Status run_string_concat(Op *op) {
    Shape shape;
    Tensor *y;
    TRY(shape_broadcast(&op->in[0]->shape, &op->in[1]->shape, &shape, &op->cx->err));
    TRY(op_output(op, DT_STRING, &shape, &y));
    const Tensor *left = tensor_expand(op->cx, op->in[0], &shape),
                 *right = tensor_expand(op->cx, op->in[1], &shape);
    NEED(op->cx, left && right);
    for (size_t k = 0; k < y->count; k++) {
        Str a = ((const Str *)left->data)[k], b = ((const Str *)right->data)[k];
        char *joined = ctx_alloc(op->cx, a.length + b.length + 1, 1);
        NEED(op->cx, joined);
        if (a.length)
            memcpy(joined, a.bytes, a.length);
        if (b.length)
            memcpy(joined + a.length, b.bytes, b.length);
        ((Str *)y->data)[k] = (Str){joined, a.length + b.length};
    }
    return OK;
}

/* What a string is cut into. */
typedef struct Pieces {
    Str *items; /* NULL while only counting */
    size_t count;
} Pieces;

static void pieces_add(Pieces *pieces, Str text, size_t from, size_t to) {
    if (pieces->items)
        pieces->items[pieces->count] = (Str){text.bytes + from, to - from};
    pieces->count++;
}

/* How an operator cuts one string. */
typedef Status (*Cutter)(Op *op, const void *how, Str text, Pieces *pieces);

/* Yields the pieces of input 0's strings along a new last axis, padded to one length. If `marked`, each
 * list goes between the start-of-text and end-of-text characters. `counts` may be NULL. */
static Status yield_pieces(Op *op, Cutter cut, const void *how, Str padding, bool marked, int64_t *counts) {
    const Tensor *x = op->in[0];
    const Str *texts = x->data;
    size_t width = 0;
    for (size_t k = 0; k < x->count; k++) {
        Pieces pieces = {0};
        TRY(cut(op, how, texts[k], &pieces));
        width = MAX(width, pieces.count);
        if (counts)
            counts[k] = (int64_t)pieces.count;
    }
    width += width && marked ? 2 : 0;
    Shape shape = x->shape;
    TRY(shape_push(&shape, (int64_t)width, &op->cx->err));
    Tensor *y = tensor_full(op->cx, tensor_from(op->cx, DT_STRING, SHAPE_SCALAR, &padding), &shape);
    for (size_t k = 0; y && width && k < x->count; k++) {
        Pieces pieces = {(Str *)y->data + k * width};
        if (marked)
            pieces_add(&pieces, (Str){"\x02", 1}, 0, 1);
        TRY(cut(op, how, texts[k], &pieces));
        if (marked)
            pieces_add(&pieces, (Str){"\x03", 1}, 0, 1);
    }
    return op_yield(op, 0, y);
}

static Status declare_pieces(Op *op) {
    Shape shape = op->in[0]->shape;
    TRY(shape_push(&shape, DIM_UNKNOWN, &op->cx->err));
    return op_declare(op, 0, DT_STRING, &shape);
}

typedef struct Splitting {
    Str delimiter;
    uint64_t most; /* splits */
} Splitting;

static bool is_space(char letter) {
    return letter == ' ' || (letter >= '\t' && letter <= '\r');
}

static Status cut_at_spaces(Op *op, const void *how, Str text, Pieces *pieces) {
    (void)op;
    while (text.length && is_space(text.bytes[text.length - 1]))
        text.length--;
    for (size_t at = 0; at < text.length;) {
        while (is_space(text.bytes[at]))
            at++;
        size_t start = at;
        bool last = pieces->count == ((const Splitting *)how)->most;
        while (at < text.length && (last || !is_space(text.bytes[at])))
            at++;
        pieces_add(pieces, text, start, at);
    }
    return OK;
}

static Status cut_at_delimiter(Op *op, const void *how, Str text, Pieces *pieces) {
    (void)op;
    const Splitting *splitting = how;
    size_t at = 0;
    if (!text.length)
        return OK;
    while (pieces->count < splitting->most) {
        const char *found = memmem(text.bytes + at, text.length - at, splitting->delimiter.bytes,
                                   splitting->delimiter.length);
        if (!found)
            break;
        pieces_add(pieces, text, at, (size_t)(found - text.bytes));
        at = (size_t)(found - text.bytes) + splitting->delimiter.length;
    }
    pieces_add(pieces, text, at, text.length);
    return OK;
}

static Status run_string_split(Op *op) {
    TRY(op_declare(op, 1, DT_I64, &op->in[0]->shape));
    if (op->inferring)
        return declare_pieces(op);
    Splitting how = {op_attr(op, "delimiter")->s, (uint64_t)op_int(op, "maxsplit")};
    Tensor *counts = tensor_new(op->cx, DT_I64, &op->in[0]->shape);
    NEED(op->cx, counts);
    TRY(yield_pieces(op, how.delimiter.length ? cut_at_delimiter : cut_at_spaces, &how, (Str){"", 0}, false,
                     counts->data));
    return op_yield(op, 1, counts);
}

typedef struct Tokenising {
    Pattern **patterns;
    size_t count;
    size_t least; /* characters in a token */
} Tokenising;

static bool long_enough(const Tokenising *how, Str text, size_t from, size_t to) {
    size_t characters = 0;
    for (; from < to && characters < how->least; from = utf8_next(text, from))
        characters++;
    return characters == how->least;
}

static Status cut_characters(Op *op, const void *how, Str text, Pieces *pieces) {
    (void)op, (void)how;
    for (size_t at = 0; at < text.length; at = utf8_next(text, at))
        pieces_add(pieces, text, at, utf8_next(text, at));
    return OK;
}

static Status cut_matches(Op *op, const void *context, Str text, Pieces *pieces) {
    const Tokenising *how = context;
    for (size_t at = 0; at < text.length;) {
        Match match;
        TRY(pattern_find(op->cx, how->patterns[0], text, at, &match));
        if (!match.found)
            break;
        bool token = long_enough(how, text, match.start, match.end);
        if (token)
            pieces_add(pieces, text, match.start, match.end);
        at = token ? match.end : utf8_next(text, match.start);
    }
    return OK;
}

/* The first separator cuts the text, and the others in turn cut what it leaves. */
static Status cut_at_separators(Op *op, const void *context, Str text, Pieces *pieces) {
    const Tokenising *how = context;
    Tokenising rest = {how->patterns + 1, how->count - 1, how->least};
    for (size_t at = 0; at < text.length;) {
        Match match;
        TRY(pattern_find(op->cx, how->patterns[0], text, at, &match));
        size_t end = match.found ? match.start : text.length;
        if (long_enough(how, text, at, end) && rest.count)
            TRY(cut_at_separators(op, &rest, (Str){text.bytes + at, end - at}, pieces));
        else if (long_enough(how, text, at, end))
            pieces_add(pieces, text, at, end);
        at = match.found && match.end > end ? match.end : utf8_next(text, end);
    }
    return OK;
}

static Status check_texts(Op *op) {
    for (size_t k = 0; k < op->in[0]->count; k++)
        if (!utf8_valid(((const Str *)op->in[0]->data)[k]))
            return INVALID(op->cx, "string %zu is not valid UTF-8", k);
    return OK;
}

static Status run_tokenizer(Op *op) {
    enum { MOST_SEPARATORS = 256 }; /* each is a level of recursion */
    const Attr *separators = op_attr(op, "separators"), *expression = op_attr(op, "tokenexp");
    if (separators ? !separators->count : !expression || !expression->s.length)
        return INVALID(op->cx, "it needs either separators or tokenexp");
    if (separators && separators->count > MOST_SEPARATORS)
        return FAIL(&op->cx->err, ERR_LIMIT, "it may have at most %d separators", MOST_SEPARATORS);
    if (op_int(op, "mincharnum") < 1)
        return INVALID(op->cx, "mincharnum must be positive");
    /* As in onnxruntime, an empty input gains no axis. */
    if (shape_product(&op->in[0]->shape, 0, op->in[0]->shape.rank) == 0)
        return op_yield(op, 0, op->in[0]);
    if (op->inferring)
        return declare_pieces(op);
    TRY(check_texts(op));

    const Str *sources = separators ? separators->strings : &expression->s;
    Pattern *patterns[MOST_SEPARATORS];
    Tokenising how = {patterns, separators ? separators->count : 1, (size_t)op_int(op, "mincharnum")};
    for (size_t k = 0; k < how.count; k++)
        TRY(pattern_compile(op->cx, sources[k], false, &patterns[k]));
    bool by_character = how.count == 1 && strcmp(sources->bytes, separators ? "" : ".") == 0;
    Cutter cut = separators ? cut_at_separators : cut_matches;
    return yield_pieces(op, by_character ? cut_characters : cut, &how, op_attr(op, "pad_value")->s,
                        op_int(op, "mark"), NULL);
}

static Status run_regex_full_match(Op *op) {
    Tensor *y;
    Pattern *pattern;
    TRY(op_output(op, DT_BOOL, &op->in[0]->shape, &y));
    TRY(check_texts(op));
    TRY(pattern_compile(op->cx, op_attr(op, "pattern")->s, true, &pattern));
    for (size_t k = 0; k < y->count; k++) {
        Str text = ((const Str *)op->in[0]->data)[k];
        Match match;
        TRY(pattern_find(op->cx, pattern, text, 0, &match));
        ((uint8_t *)y->data)[k] = match.found && match.end == text.length;
    }
    return OK;
}

typedef enum LetterCase { CASE_KEEP, CASE_LOWER, CASE_UPPER } LetterCase;

/* A character at a time, in every locale. The result lasts until the buffer's next use. */
static Status change_case(Ctx *cx, LetterCase letter_case, Text *buffer, Str *text) {
    if (letter_case == CASE_KEEP)
        return OK;
    text_clear(buffer);
    for (size_t at = 0; at < text->length; at = utf8_next(*text, at)) {
        utf8proc_int32_t code;
        utf8proc_uint8_t bytes[4];
        if (utf8proc_iterate((const utf8proc_uint8_t *)text->bytes + at,
                             (utf8proc_ssize_t)(text->length - at), &code) < 0)
            return INVALID(cx, "a string is not valid UTF-8");
        /* The sharp s stays: utf8proc gives it a capital that Unicode's simple mapping does not. */
        if (code != 0xDF)
            code = letter_case == CASE_LOWER ? utf8proc_tolower(code) : utf8proc_toupper(code);
        text_append(buffer, bytes, (size_t)utf8proc_encode_char(code, bytes));
    }
    *text = (Str){text_string(buffer), buffer->length};
    return text_status(buffer, &cx->err);
}

static Status hash_word(Op *op, Text *buffer, Str word, uint64_t *hash) {
    TRY(change_case(op->cx, op_int(op, "is_case_sensitive") ? CASE_KEEP : CASE_LOWER, buffer, &word));
    *hash = hash_bytes(word.bytes, word.length, 0);
    return OK;
}

static Status normalise_words(Op *op, LetterCase letter_case, Pieces *kept) {
    LOCAL_TEXT(buffer);
    LOCAL_TABLE(stopwords);
    const Attr *list = op_attr(op, "stopwords");
    uint64_t hash = 0;
    for (size_t k = 0; list && k < list->count; k++) {
        TRY(hash_word(op, &buffer, list->strings[k], &hash));
        TRY(table_set(&stopwords, hash, 0, &op->cx->err));
    }
    for (size_t k = 0; k < op->in[0]->count; k++) {
        Str word = ((const Str *)op->in[0]->data)[k];
        if (stopwords.count)
            TRY(hash_word(op, &buffer, word, &hash));
        if (table_get(&stopwords, hash) >= 0)
            continue;
        TRY(change_case(op->cx, letter_case, &buffer, &word));
        if (letter_case != CASE_KEEP)
            NEED(op->cx, word.bytes = ctx_string(op->cx, word.bytes, word.length));
        kept->items[kept->count++] = word;
    }
    return OK;
}

static Status run_string_normalizer(Op *op) {
    Shape shape = op->in[0]->shape;
    int letter_case;
    TRY(op_choice(op, "case_change_action", (const char *[]){"NONE", "LOWER", "UPPER", NULL}, &letter_case));
    if (shape.rank != 1 && (shape.rank != 2 || !dim_compatible(shape.dims[0], 1)))
        return INVALID(op->cx, "the input must have the shape [C] or [1,C]");
    if (op->inferring) {
        shape.dims[shape.rank - 1] = DIM_UNKNOWN;
        return op_declare(op, 0, DT_STRING, &shape);
    }
    Pieces kept = {ctx_scratch(op->cx, op->in[0]->count + 1, sizeof(Str))};
    NEED(op->cx, kept.items);
    TRY(normalise_words(op, (LetterCase)letter_case, &kept));
    if (!kept.count)
        kept.items[kept.count++] = (Str){"", 0};
    shape.dims[shape.rank - 1] = (int64_t)kept.count;
    return op_yield(op, 0, tensor_from(op->cx, DT_STRING, &shape, kept.items));
}

static const OpDef rows[] = {
    {"StringConcat", 20, "ss:s", 0, run_string_concat},
    {"StringSplit", 20, "s:sl", 0, run_string_split, ATTRS(A_STRING("delimiter", ""), A_INT("maxsplit", -1))},
    {"RegexFullMatch", 20, "s:b", 0, run_regex_full_match, ATTRS(A_STRING("pattern", ""))},
    {"StringNormalizer", 10, "s:s", 0, run_string_normalizer,
     ATTRS(A_STRING("case_change_action", "NONE"), A_INT("is_case_sensitive", 0),
           A_OPTIONAL("locale", ATTR_STRING), A_OPTIONAL("stopwords", ATTR_STRINGS))},
    {"Tokenizer", 1, "s:s", 0, run_tokenizer,
     ATTRS(A_REQUIRED("mark", ATTR_INT), A_REQUIRED("mincharnum", ATTR_INT),
           A_REQUIRED("pad_value", ATTR_STRING), A_OPTIONAL("separators", ATTR_STRINGS),
           A_OPTIONAL("tokenexp", ATTR_STRING)),
     .domain = DOMAIN_MICROSOFT},
};

OP_FAMILY(text_strings_ops, rows);

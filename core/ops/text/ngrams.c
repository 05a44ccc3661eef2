/* Turning tokens into numbers: counts of n-grams, and hashes. */
#include <inttypes.h>

#include "ops/ml/ml.h"
#include "tensor/keys.h"

/* In the table of n-grams, one that is not counted itself but starts a longer one. */
enum { NGRAM_PREFIX = INT32_MAX };

static Status ngram_add(Ctx *cx, Table *ngrams, const uint64_t *tokens, size_t length, int column) {
    uint64_t hash = 0;
    for (size_t k = 0; k < length; k++) {
        hash = hash_mix(hash, tokens[k]);
        if (k + 1 == length || table_get(ngrams, hash) < 0)
            TRY(table_set(ngrams, hash, k + 1 == length ? column : NGRAM_PREFIX, &cx->err));
    }
    return OK;
}

/* Maps the hash of each n-gram of the pool to its column. The pool lists 1-grams, then 2-grams, and so on. */
static Status ngrams_read(Op *op, Table *ngrams) {
    Tensor *pool = ml_list(op, op->in[0]->dtype == DT_STRING ? "pool_strings" : "pool_int64s");
    const uint64_t *tokens = tensor_hashes(op->cx, pool);
    NEED(op->cx, tokens);
    const Attr *starts = op_attr(op, "ngram_counts"), *columns = op_attr(op, "ngram_indexes");
    size_t next = 0;
    for (size_t length = 1; length <= starts->count; length++) {
        size_t at = (size_t)starts->ints[length - 1];
        size_t end = length < starts->count ? (size_t)starts->ints[length] : pool->count;
        if (at > end || end > pool->count || (end - at) % length ||
            (end - at) / length > columns->count - next)
            return INVALID(op->cx, "ngram_counts and ngram_indexes do not fit the pool of %zu items",
                           pool->count);
        for (; at < end; at += length)
            TRY(ngram_add(op->cx, ngrams, tokens + at, length, (int)columns->ints[next++]));
    }
    return OK;
}

static Status ngrams_count(Op *op, const Table *ngrams, const uint64_t *tokens, size_t count, float *counts) {
    size_t shortest = (size_t)op_int(op, "min_gram_length"), longest = (size_t)op_int(op, "max_gram_length");
    size_t most_skipped = longest > 1 ? MIN((size_t)op_int(op, "max_skip_count"), count) : 0;
    for (size_t skipped = 0; skipped <= most_skipped; skipped++) {
        TRY(ctx_check_time(op->cx));
        for (size_t start = 0; start < count; start++) {
            uint64_t hash = 0;
            for (size_t length = 1, at = start; length <= longest && at < count;
                 length++, at += skipped + 1) {
                int column = table_get(ngrams, hash = hash_mix(hash, tokens[at]));
                if (column < 0)
                    break;
                if (column != NGRAM_PREFIX && length >= shortest && (length > 1 || !skipped))
                    counts[column]++;
            }
        }
    }
    return OK;
}

/* The weights go with the pool's n-grams, not with the columns. */
static Status ngrams_weigh(Op *op, bool once, Tensor *y) {
    const Attr *columns = op_attr(op, "ngram_indexes"), *weights = op_attr(op, "weights");
    size_t width = (size_t)y->shape.dims[y->shape.rank - 1];
    Tensor *by_column = tensor_full(op->cx, tensor_scalar(op->cx, DT_F32, 1), SHAPE((int64_t)width));
    NEED(op->cx, by_column);
    float *factors = by_column->data, *counts = y->data;
    for (size_t k = 0; weights && k < weights->count; k++)
        factors[columns->ints[k]] = weights->floats[k];
    for (size_t k = 0; k < y->count; k++)
        if (counts[k] > 0)
            counts[k] = (once ? 1 : counts[k]) * factors[k % width];
    return OK;
}

static Status ngrams_width(Op *op, int64_t *width) {
    const Attr *columns = op_attr(op, "ngram_indexes");
    *width = 0;
    for (size_t k = 0; k < columns->count; k++) {
        if (columns->ints[k] < 0 || columns->ints[k] >= NGRAM_PREFIX)
            return INVALID(op->cx, "ngram_indexes cannot hold %" PRId64, columns->ints[k]);
        *width = MAX(*width, columns->ints[k] + 1);
    }
    return *width ? OK : INVALID(op->cx, "ngram_indexes is empty");
}

static Status run_tf_idf(Op *op) {
    enum { MODE_TF, MODE_IDF, MODE_TFIDF };
    Tensor *x = op->in[0], *y;
    Shape shape = x->shape.rank ? x->shape : *SHAPE(1);
    int mode;
    int64_t width, length = shape.dims[shape.rank - 1], shortest = op_int(op, "min_gram_length");
    TRY(op_choice(op, "mode", (const char *[]){"TF", "IDF", "TFIDF", NULL}, &mode));
    TRY(ngrams_width(op, &width));
    if (shape.rank > 2)
        return INVALID(op->cx, "the input must have the shape [C] or [N,C]");
    if (shortest < 1 || op_int(op, "max_gram_length") < shortest || op_int(op, "max_skip_count") < 0)
        return INVALID(op->cx, "min_gram_length, max_gram_length or max_skip_count is out of range");
    const Attr *weights = op_attr(op, "weights");
    if (weights && weights->count && weights->count != op_attr(op, "ngram_indexes")->count)
        return INVALID(op->cx, "weights must have one value for each of ngram_indexes");
    shape.dims[shape.rank - 1] = width;
    TRY(op_output(op, DT_F32, &shape, &y));

    LOCAL_TABLE(ngrams);
    TRY(ngrams_read(op, &ngrams));
    const uint64_t *tokens = tensor_hashes(op->cx, x);
    NEED(op->cx, tokens);
    float *counts = memset(y->data, 0, tensor_bytes(y));
    for (size_t row = 0; row < y->count / (size_t)width; row++)
        TRY(ngrams_count(op, &ngrams, tokens + row * (size_t)length, (size_t)length,
                         counts + row * (size_t)width));
    return mode == MODE_TF ? OK : ngrams_weigh(op, mode == MODE_IDF, y);
}

static uint32_t rotate_left(uint32_t word, int bits) {
    return word << bits | word >> (32 - bits);
}

/* MurmurHash3, x86 32-bit form. */
static uint32_t murmur_hash(Str key, uint32_t hash) {
    for (size_t at = 0; at < key.length; at += 4) {
        uint32_t word = 0;
        memcpy(&word, key.bytes + at, MIN(4, key.length - at));
        hash ^= rotate_left(word * 0xCC9E2D51U, 15) * 0x1B873593U;
        if (key.length - at >= 4)
            hash = rotate_left(hash, 13) * 5 + 0xE6546B64U;
    }
    hash ^= (uint32_t)key.length;
    hash = (hash ^ hash >> 16) * 0x85EBCA6BU;
    hash = (hash ^ hash >> 13) * 0xC2B2AE35U;
    return hash ^ hash >> 16;
}

static Status run_murmur_hash(Op *op) {
    Tensor *x = op->in[0], *y;
    TRY(op_output(op, op_int(op, "positive") ? DT_U32 : DT_I32, &x->shape, &y));
    uint32_t seed = (uint32_t)op_int(op, "seed");
    for (size_t k = 0; k < x->count; k++) {
        Str key =
            x->dtype == DT_STRING ? ((const Str *)x->data)[k] : (Str){tensor_at(x, k), dtype_size(x->dtype)};
        ((uint32_t *)y->data)[k] = murmur_hash(key, seed);
    }
    return OK;
}

static const OpDef rows[] = {
    {"TfIdfVectorizer", 9, "T:r", TYPES_INDEX | TYPE(DT_STRING), run_tf_idf,
     ATTRS(A_REQUIRED("mode", ATTR_STRING), A_REQUIRED("min_gram_length", ATTR_INT),
           A_REQUIRED("max_gram_length", ATTR_INT), A_REQUIRED("max_skip_count", ATTR_INT),
           A_REQUIRED("ngram_counts", ATTR_INTS), A_REQUIRED("ngram_indexes", ATTR_INTS),
           A_OPTIONAL("pool_int64s", ATTR_INTS), A_OPTIONAL("pool_strings", ATTR_STRINGS),
           A_OPTIONAL("weights", ATTR_FLOATS))},
    {"MurmurHash3", 1, "T:t", ML_NUMBERS | TYPE(DT_U32) | TYPE(DT_U64) | TYPE(DT_STRING), run_murmur_hash,
     ATTRS(A_INT("positive", 1), A_INT("seed", 0)), .domain = DOMAIN_MICROSOFT},
};

OP_FAMILY(text_ngrams_ops, rows);

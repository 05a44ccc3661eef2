#include "store/row_keys.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/checked.h"

/* A block ends at either. Readers take blocks of any size. */
enum { BLOCK_ROWS = 100, BLOCK_BYTES = 1 << 20 };

enum { MARK, BASELINE_KIND, CANDIDATE_KIND, BASELINE_OP, CANDIDATE_OP, BASELINE_NAME, CANDIDATE_NAME, TEXTS };

/* Packed as two little-endian doubles and then the texts, each between a byte of its length (255 for any
 * longer) and a NUL. An error that was not measured is -1, and a missing text empty. Names are in lower
 * case, and the second is empty if it is the first. */
typedef struct Keys {
    double errors[2]; /* cumulative and local */
    const char *texts[TEXTS];
} Keys;

/* clang-format off */
/* A non-finite figure is a string. */
#define ERROR_OF(metrics) \
    "iif(json_type(body, '$." metrics ".abs') = 'text' OR body ->> '$." metrics ".dnan' > 0, 9e999, " \
    "ifnull(body ->> '$." metrics ".abs', -1))"

static const char select_keys[] =
    "SELECT id, " ERROR_OF("metrics") ", " ERROR_OF("local_metrics") ", body ->> '$.mark', "
    "body ->> '$.baseline.kind', body ->> '$.candidate.kind', "
    "body ->> '$.baseline.op_type', body ->> '$.candidate.op_type', lower(body ->> '$.baseline.name'), "
    "lower(nullif(body ->> '$.candidate.name', body ->> '$.baseline.name')) "
    "FROM row_bodies WHERE " ROWS_OF_RUN " ORDER BY id";
/* clang-format on */

/* Takes a block's worth of the rows of select_keys. */
static Status block_insert(Query *rows, int64_t *size) {
    LOCAL_TEXT(packed);
    int64_t id = query_int(rows, 0), count = 0;
    double largest[2] = {-1, -1};
    for (; rows->has_row && count < BLOCK_ROWS && packed.length < BLOCK_BYTES; count++) {
        for (int i = 0; i < 2; i++) {
            double error = query_real(rows, 1 + i);
            largest[i] = fmax(largest[i], error);
            text_append(&packed, &error, sizeof error);
        }
        for (int i = 0; i < TEXTS; i++) {
            const char *text = query_text(rows, 3 + i);
            size_t length = strlen(text);
            text_append(&packed, &(uint8_t){(uint8_t)MIN(length, (size_t)UINT8_MAX)}, 1);
            text_append(&packed, text, length + 1);
        }
        TRY(query_next(rows));
    }
    TRY(text_status(&packed, rows->txn->err));
    *size += (int64_t)packed.length;
    return SQL_DO(rows->txn, "INSERT INTO row_keys VALUES (?, ?, ?, ?, ?)", P_INT(id), P_INT(count),
                  P_REAL(largest[0]), P_REAL(largest[1]), P_BLOB(&packed));
}

Status row_keys_insert(Txn *txn, int64_t run, int64_t *size) {
    LOCAL_QUERY(rows);
    TRY(query_start(&rows, txn, select_keys, PARAMS(P_INT(run))));
    while (rows.has_row)
        TRY(block_insert(&rows, size));
    return OK;
}

/* What is left to read of a block, and the index of its next row. */
typedef struct Block {
    const char *at, *end;
    int64_t index;
} Block;

/* False at the block's end. */
static bool block_next(Block *block, Keys *keys) {
    if ((size_t)(block->end - block->at) <= sizeof keys->errors)
        return false;
    memcpy(keys->errors, block->at, sizeof keys->errors);
    block->at += sizeof keys->errors;
    for (int i = 0; i < TEXTS; i++) {
        if (block->at == block->end)
            return false;
        const char *text = keys->texts[i] = block->at + 1;
        size_t length = (uint8_t)*block->at, room = (size_t)(block->end - text);
        if (length == UINT8_MAX)
            length = strnlen(text, room);
        if (length >= room || text[length])
            return false;
        block->at = text + length + 1;
    }
    return true;
}

/* A quick look, which spares reading the rows of most blocks where matches are rare. */
static bool block_may_hold(const Block *block, const char *text) {
    return !text || (block->at && memmem(block->at, (size_t)(block->end - block->at), text, strlen(text)));
}

static bool either_is(const char *const sides[static 2], const char *wanted) {
    return !wanted || (*wanted && (strcmp(sides[0], wanted) == 0 || strcmp(sides[1], wanted) == 0));
}

static bool filter_passes(const RowFilter *filter, const Keys *keys) {
    const char *const *texts = keys->texts;
    return (filter->min_error < 0 || keys->errors[0] >= filter->min_error) &&
           (filter->min_local_error < 0 || keys->errors[1] >= filter->min_local_error) &&
           (!filter->marks || strpbrk(texts[MARK], filter->marks)) &&
           either_is(texts + BASELINE_KIND, filter->kind) &&
           either_is(texts + BASELINE_OP, filter->op_type) &&
           (!filter->name || strstr(texts[BASELINE_NAME], filter->name) ||
            strstr(texts[CANDIDATE_NAME], filter->name));
}

static RowRank rank_of(const Keys *keys, int64_t index, RowOrder order) {
    return (RowRank){order == ROWS_BY_INDEX ? 0 : keys->errors[order == ROWS_BY_LOCAL_ERROR], index};
}

static bool precedes(RowRank a, RowRank b) {
    return a.error > b.error || (a.error == b.error && a.index < b.index);
}

static int rank_order(const void *left, const void *right) {
    RowRank a = *(const RowRank *)left, b = *(const RowRank *)right;
    return precedes(b, a) - precedes(a, b);
}

typedef struct Search {
    int64_t run;
    RowFilter filter;
    Query blocks;
    size_t wanted;
    RowRank first, last; /* no row outside these can be on the page */
    RowRanks *found;
} Search;

/* The block that holds a row, or else the last before it. Valid until the next call. */
static Status block_read(Search *search, int64_t index, Block *block) {
    TRY(query_run(&search->blocks, PARAMS(P_INT(search->run), P_INT(index))));
    *block = (Block){0};
    if (search->blocks.has_row) {
        Bytes packed = query_blob(&search->blocks, 1);
        if (!packed.data)
            return FAIL_MEMORY(search->blocks.txn->err);
        const char *start = (const char *)packed.data;
        *block = (Block){start, start + packed.size, query_int(&search->blocks, 0)};
    }
    return OK;
}

/* Starts the search at the cursor's row. If there is no such row, nothing will be found. */
static Status search_resume(Search *search, int64_t cursor, int64_t *block_start) {
    Block block;
    TRY(block_read(search, MIN(cursor, UINT32_MAX), &block));
    *block_start = block.index;
    search->first = search->last;
    for (Keys keys; block_next(&block, &keys); block.index++)
        if (block.index == cursor)
            search->first = rank_of(&keys, cursor, search->filter.order);
    return OK;
}

static void search_trim(Search *search) {
    RowRanks *found = search->found;
    if (found->count > 1)
        qsort(found->items, found->count, sizeof *found->items, rank_order);
    if (found->count >= search->wanted) {
        found->count = search->wanted;
        search->last = found->items[found->count - 1];
    }
}

static Status search_block(Search *search, int64_t start, Error *err) {
    RowRanks *found = search->found;
    Block block;
    TRY(block_read(search, start, &block));
    if (!block_may_hold(&block, search->filter.name) || !block_may_hold(&block, search->filter.op_type))
        return OK;
    for (Keys keys; block_next(&block, &keys); block.index++) {
        RowRank rank = rank_of(&keys, block.index, search->filter.order);
        if (precedes(rank, search->first) || !precedes(rank, search->last) ||
            !filter_passes(&search->filter, &keys))
            continue;
        TRY(vec_push(found, rank, err));
        if (found->count % search->wanted == 0)
            search_trim(search);
    }
    return OK;
}

#define BLOCKS(error)                                                                                        \
    "SELECT " error ", id & 0xFFFFFFFF FROM row_keys WHERE id >= (?1 << 32) + ?2 AND id < (?1 + 1) << 32 "

/* Takes the blocks in the order of the best rank that each could hold, until none can reach the page. */
static Status search_blocks(Search *search, Txn *txn, int64_t from) {
    static const char *const orders[] = {[ROWS_BY_INDEX] = BLOCKS("0") "ORDER BY id",
                                         [ROWS_BY_ERROR] = BLOCKS("error") "ORDER BY 1 DESC, 2",
                                         [ROWS_BY_LOCAL_ERROR] = BLOCKS("local_error") "ORDER BY 1 DESC, 2"};
    RowOrder order = search->filter.order;
    LOCAL_QUERY(bests);
    TRY(query_start(&bests, txn, orders[order],
                    PARAMS(P_INT(search->run), P_INT(order == ROWS_BY_INDEX ? from : 0))));
    while (bests.has_row && precedes((RowRank){query_real(&bests, 0), query_int(&bests, 1)}, search->last)) {
        TRY(search_block(search, query_int(&bests, 1), txn->err));
        TRY(query_next(&bests));
    }
    search_trim(search);
    return OK;
}

static void search_close(Search *search) {
    query_close(&search->blocks);
}

Status row_keys_search(Txn *txn, int64_t run, const RowFilter *filter, Page page, RowRanks *found) {
    CLEANUP(search_close)
    Search search = {.run = run,
                     .filter = *filter,
                     .wanted = (size_t)page.limit + 1,
                     .first = {INFINITY, 0},
                     .last = {-INFINITY, INT64_MAX},
                     .found = found};
    LOCAL_TEXT(name);
    for (const char *at = filter->name; at && *at; at++)
        text_append(&name, &(char){(char)tolower((unsigned char)*at)}, 1);
    TRY(text_status(&name, txn->err));
    search.filter.name = name.bytes;

    TRY(query_prepare(
        &search.blocks, txn,
        "SELECT id & 0xFFFFFFFF, packed FROM row_keys WHERE id >= ?1 << 32 AND id <= (?1 << 32) + ?2 "
        "ORDER BY id DESC LIMIT 1"));
    int64_t from = 0;
    if (page.cursor >= 0)
        TRY(search_resume(&search, page.cursor, &from));
    return search_blocks(&search, txn, from);
}

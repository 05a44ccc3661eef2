#include "store/heads.h"

#include <string.h>

#include "base/checked.h"
#include "base/json_walk.h"

enum {
    LARGEST_HEAD = 64 << 20,
    LARGEST_PIECE = 256 << 10, /* that SQLite is given to parse, which takes 8 times its length */
    LONGEST_STRING = 16 << 20,
    DEEPEST_BULK = 16,
    BLOCK_BYTES = 256 << 10
};

/* What the server says of a run, whatever its worker does. */
static const char *const own_members[] = {
    "id",      "kind",   "state",      "verdict",    "passed",      "diagnosis",  "project",
    "branch",  "commit", "created_at", "started_at", "finished_at", "row_count",  "labels",
    "request", "rows",   "progress",   "url",        "changes",     "file_names", "written"};

static Status head_refuse(Txn *txn) {
    return FAIL(txn->err, ERR_INVALID, "the worker left a broken report");
}

static Status head_read(FILE *file, Text *head, Error *err) {
    char piece[1 << 14];
    for (size_t length; (length = fread(piece, 1, sizeof piece, file));) {
        if (head->length + length > LARGEST_HEAD)
            return FAIL(err, ERR_INVALID, "the report is larger than the limit of %d MiB, without its rows",
                        LARGEST_HEAD >> 20);
        text_append(head, piece, length);
    }
    return ferror(file) ? disk_failure("read the report", err) : text_status(head, err);
}

/* `is_valid` is the statement SELECT json_valid(?). */
static Status value_check(Query *is_valid, Bytes value, int depth) {
    if (value.size <= LARGEST_PIECE || (value.data[0] == '"' && value.size <= LONGEST_STRING)) {
        TRY(query_run(is_valid, PARAMS(P_BYTES(value))));
        return query_int(is_valid, 0) ? OK : head_refuse(is_valid->txn);
    }
    JsonWalk walk = json_walk(value);
    if (depth == DEEPEST_BULK)
        return head_refuse(is_valid->txn);
    while (json_walk_next(&walk)) {
        if (walk.is_object)
            TRY(value_check(is_valid, walk.key, DEEPEST_BULK));
        TRY(value_check(is_valid, walk.value, depth + 1));
    }
    return walk.broken ? head_refuse(is_valid->txn) : OK;
}

static Status head_check(Txn *txn, Bytes head) {
    LOCAL_QUERY(is_valid);
    if (!json_walk(head).is_object || memchr(head.data, 0, head.size))
        return head_refuse(txn);
    TRY(query_prepare(&is_valid, txn, "SELECT json_valid(?)"));
    return value_check(&is_valid, head, 0);
}

/* The object itself or, if it is too large to parse, a copy in `spare` without its bulky members. */
static Bytes object_lighten(Bytes object, Text *spare) {
    if (object.size <= LARGEST_PIECE)
        return object;
    text_clear(spare);
    text_add(spare, "{");
    for (JsonWalk walk = json_walk(object); json_walk_next(&walk) && spare->length < LARGEST_PIECE;) {
        if (walk.key.size + walk.value.size > LARGEST_PIECE / 8)
            continue;
        text_add(spare, spare->length > 1 ? "," : "");
        text_append(spare, walk.key.data, walk.key.size);
        text_add(spare, ":");
        text_append(spare, walk.value.data, walk.value.size);
    }
    text_add(spare, "}");
    return text_bytes(spare);
}

/* Runs a statement for each object of a list, with the run, the object's place, and the object. */
static Status list_index(Txn *txn, int64_t run, Bytes list, const char *sql) {
    LOCAL_QUERY(insert);
    LOCAL_TEXT(spare);
    TRY(query_prepare(&insert, txn, sql));
    JsonWalk walk = json_walk(list);
    for (int64_t place = 0; json_walk_next(&walk); place++) {
        if (walk.is_object || !json_walk(walk.value).is_object)
            return head_refuse(txn);
        Bytes object = object_lighten(walk.value, &spare);
        TRY(text_status(&spare, txn->err));
        TRY(query_run(&insert, PARAMS(P_INT(run), P_INT(place), P_BYTES(object))));
    }
    return walk.broken ? head_refuse(txn) : OK;
}

static Status member_index(Txn *txn, int64_t run, const JsonWalk *member) {
    if (json_walk_is_at(member, "summary") && member->value.data[0] == '"')
        return SQL_DO(txn, "UPDATE reports SET summary = substr(? ->> '$', 1, 4000) WHERE run = ?",
                      P_BYTES(member->value), P_INT(run));
    if (json_walk_is_at(member, "sample"))
        return SQL_DO(txn, "UPDATE reports SET sample = CAST(? AS INTEGER) WHERE run = ?",
                      P_BYTES(member->value), P_INT(run));
    if (json_walk_is_at(member, "culprits"))
        return list_index(txn, run, member->value,
                          "INSERT INTO reported_culprits VALUES ((?1 << 32) + ?2, ?3)");
    if (json_walk_is_at(member, "outputs"))
        return list_index(
            txn, run, member->value,
            "INSERT OR IGNORE INTO outputs SELECT seq, ?3 ->> 'name', project, branch, ?3 ->> 'status', "
            "?3 -> 'metrics', nullif(?3 -> 'pooled', 'null'), ?3 ->> 'top1' NOT NULL FROM runs WHERE seq = "
            "?1");
    return OK;
}

/* The part of head_blocks that is being written. */
typedef struct Blocks {
    Txn *txn;
    int64_t run, count, bytes;
    Text pending;
} Blocks;

static void blocks_free(Blocks *blocks) {
    text_free(&blocks->pending);
}

static Status blocks_flush(Blocks *blocks) {
    TRY(text_status(&blocks->pending, blocks->txn->err));
    if (blocks->pending.length)
        TRY(SQL_DO(blocks->txn, "INSERT INTO head_blocks VALUES ((? << 32) + ?, pack(?))", P_INT(blocks->run),
                   P_INT(blocks->count++), P_BYTES(text_bytes(&blocks->pending))));
    blocks->bytes += (int64_t)blocks->pending.length;
    text_clear(&blocks->pending);
    return OK;
}

static Status blocks_add(Blocks *blocks, const char *before, Bytes json) {
    text_add(&blocks->pending, before);
    for (size_t at = 0, end; at < json.size; at = end) {
        end = MIN(json.size, at + BLOCK_BYTES / 8);
        /* Escaping goes by whole characters. */
        for (int i = 0; i < 3 && end < json.size && (json.data[end] & 0xC0) == 0x80; i++)
            end++;
        text_add_for(&blocks->pending, (const char *)json.data + at, end - at, MEDIUM_JSON);
        if (blocks->pending.length >= BLOCK_BYTES)
            TRY(blocks_flush(blocks));
    }
    return OK;
}

static bool member_is_own(const JsonWalk *member) {
    for (size_t i = 0; i < COUNT_OF(own_members); i++)
        if (json_walk_is_at(member, own_members[i]))
            return true;
    return memchr(member->key.data, '\\', member->key.size) != NULL; /* it could spell one of them */
}

static Status members_insert(Txn *txn, int64_t run, Bytes head) {
    CLEANUP(blocks_free) Blocks blocks = {txn, run};
    for (JsonWalk member = json_walk(head); json_walk_next(&member);) {
        if (member_is_own(&member))
            continue;
        TRY(blocks_add(&blocks, ",\n", member.key));
        TRY(blocks_add(&blocks, ": ", member.value));
        TRY(member_index(txn, run, &member));
    }
    TRY(blocks_flush(&blocks));
    return SQL_DO(txn, "UPDATE reports SET head_bytes = ? WHERE run = ?", P_INT(blocks.bytes), P_INT(run));
}

Status head_insert(Txn *txn, int64_t run, FILE *file) {
    LOCAL_TEXT(head);
    LOCAL_TEXT(spare);
    TRY(head_read(file, &head, txn->err));
    TRY(head_check(txn, text_bytes(&head)));
    Bytes light = object_lighten(text_bytes(&head), &spare);
    TRY(text_status(&spare, txn->err));
    TRY(SQL_DO(txn,
               "UPDATE runs SET state = ?1 ->> 'state', verdict = substr(?1 ->> 'verdict', 1, 32), "
               "diagnosis = substr(?1 ->> 'diagnosis', 1, 32), "
               "passed = ?1 ->> 'state' = 'done' AND ?1 -> 'passed' IS 'true' "
               "WHERE seq = ?2 AND ?1 ->> 'state' IN ('done', 'failed', 'cancelled')",
               P_BYTES(light), P_INT(run)));
    return sqlite3_changes(txn->db) ? members_insert(txn, run, text_bytes(&head)) : head_refuse(txn);
}

#include "store/verify.h"

#include <sys/file.h>
#include <unistd.h>

#include "store/blobs.h"

typedef struct Audit {
    Txn *txn;
    FILE *out;
    Findings *findings;
} Audit;

PRINTF_LIKE(2, 3) static void fault_tell(Audit *audit, const char *format, ...) {
    LOCAL_TEXT(line);
    va_list args;
    va_start(args, format);
    text_vprintf_line(&line, format, args);
    va_end(args);
    fprintf(audit->out, "%s\n", text_string(&line));
    audit->findings->faults++;
}

static Status database_verify(Audit *audit) {
    LOCAL_QUERY(faults);
    TRY(query_start(
        &faults, audit->txn,
        "SELECT integrity_check FROM pragma_integrity_check WHERE integrity_check != 'ok' UNION ALL "
        "SELECT DISTINCT 'a row of ' || \"table\" || ' has lost its row in ' || parent "
        "FROM pragma_foreign_key_check",
        PARAMS(NO_PARAMS)));
    while (faults.has_row) {
        fault_tell(audit, "The database is damaged: %s", query_text(&faults, 0));
        TRY(query_next(&faults));
    }
    return OK;
}

#define UNPACKED(table)                                                                                      \
    "(SELECT total(length(CAST(unpack(packed) AS BLOB))) FROM " table " WHERE " OF_RUN("?1") ")"

static Status reports_verify(Audit *audit) {
    LOCAL_QUERY(runs);
    LOCAL_QUERY(is_whole);
    TRY(query_prepare(&is_whole, audit->txn,
                      "SELECT head_bytes = " UNPACKED("head_blocks") " AND row_bytes = " UNPACKED(
                          "row_blocks") " AND " UNPACKED("culprits") " >= 0 FROM reports WHERE run = ?1"));
    TRY(query_start(&runs, audit->txn, "SELECT seq, id FROM runs", PARAMS(NO_PARAMS)));
    while (runs.has_row) {
        if (query_run(&is_whole, PARAMS(P_INT(query_int(&runs, 0)))) != OK || !query_int(&is_whole, 0))
            fault_tell(audit, "The report of run %s is damaged; delete the run, or restore a backup.",
                       query_text(&runs, 1));
        TRY(query_next(&runs));
    }
    return OK;
}

static Status blob_blame(Audit *audit, const char *sha256, bool missing) {
    LOCAL_QUERY(uses);
    TRY(query_start(
        &uses, audit->txn,
        "SELECT count(DISTINCT run), group_concat(iif(project = '', '', project || ':') || name, ', ') "
        "FROM blob_uses LEFT JOIN baselines ON seq = baseline WHERE sha256 = ?",
        PARAMS(P_TEXT(sha256))));
    const char *baselines = query_text(&uses, 1);
    fault_tell(audit,
               "The blob %s is %s (runs that use it: %lld; baselines: %s); upload the file again, or repeat "
               "the fix that made it.",
               sha256, missing ? "missing" : "damaged", (long long)query_int(&uses, 0),
               *baselines ? baselines : "none");
    return OK;
}

static Status blobs_verify(Audit *audit) {
    LOCAL_QUERY(blobs);
    TRY(query_start(&blobs, audit->txn, "SELECT sha256 FROM blobs", PARAMS(NO_PARAMS)));
    for (; blobs.has_row; audit->findings->blobs++) {
        const char *sha256 = query_text(&blobs, 0);
        Path path = blob_path(audit->txn->store->folder.text, sha256);
        bool sound;
        TRY(file_has_digest(path.text, sha256, &sound, audit->txn->err));
        if (!sound)
            TRY(blob_blame(audit, sha256, access(path.text, F_OK) != 0));
        TRY(query_next(&blobs));
    }
    return OK;
}

Status store_verify(Storage *store, FILE *out, Findings *findings, Error *err) {
    CLEANUP(descriptor_close) int lock = blobs_lock(store, LOCK_SH);
    if (lock < 0)
        return disk_failure("lock the blobs", err);
    READ_TXN(txn, store, err);
    Audit audit = {&txn, out, findings};
    int64_t is_packed;
    *findings = (Findings){0};
    if (database_verify(&audit) != OK)
        fault_tell(&audit, "The database cannot be read through (%s).", err->message);
    if (findings->faults)
        return OK; /* what it says of the rest cannot be trusted */
    TRY(SQL_INT(&txn, &findings->runs, "SELECT count(*) FROM runs", NO_PARAMS));
    /* Only a server migrates, and reports have had checksums since the second schema. */
    TRY(SQL_INT(&txn, &is_packed, "SELECT user_version >= 2 FROM pragma_user_version", NO_PARAMS));
    if (is_packed)
        TRY(reports_verify(&audit));
    return blobs_verify(&audit);
}

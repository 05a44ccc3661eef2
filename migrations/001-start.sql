-- Times are milliseconds since 1970. The project '' holds what belongs to no project.

-- Also the queue. Only what lists filter on is here, so that a scan of every run stays quick.
CREATE TABLE runs (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'queued',
    verdict TEXT,
    passed INTEGER NOT NULL DEFAULT 0,
    project TEXT NOT NULL,
    branch TEXT,
    commit_id TEXT,
    created_at INTEGER NOT NULL,
    started_at INTEGER,
    finished_at INTEGER,
    attempts INTEGER NOT NULL DEFAULT 0,
    row_count INTEGER NOT NULL DEFAULT 0,
    size INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX runs_by_project ON runs (project, seq, branch, state, verdict, passed, kind, created_at);
CREATE INDEX runs_by_branch ON runs (branch, seq, project, state, verdict, passed, kind, created_at);
CREATE INDEX runs_by_verdict ON runs (verdict, seq, state, passed, kind, created_at);
CREATE INDEX runs_by_state ON runs (state, seq, passed, kind, created_at);
CREATE INDEX runs_by_commit ON runs (commit_id, project) WHERE commit_id IS NOT NULL;
CREATE INDEX runs_unfinished ON runs (seq, state) WHERE finished_at IS NULL;

CREATE TABLE reports (
    run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    summary TEXT NOT NULL DEFAULT '',
    request TEXT NOT NULL,
    head TEXT
) STRICT;

CREATE TABLE labels (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (run, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX labels_by_value ON labels (key, value, run);

CREATE TABLE idempotency_keys (
    run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    project TEXT NOT NULL,
    key TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    UNIQUE (project, key)
) STRICT;

CREATE TABLE outputs (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    name TEXT NOT NULL,
    project TEXT NOT NULL,
    branch TEXT,
    status TEXT NOT NULL,
    metrics TEXT,
    PRIMARY KEY (run, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX outputs_by_name ON outputs (project, name, run, branch, status);

-- A row's JSON, under the id (run << 32) + position. It is kept apart from what filters read.
CREATE TABLE row_bodies (id INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;
CREATE TRIGGER runs_take_their_rows AFTER DELETE ON runs BEGIN
    DELETE FROM row_bodies WHERE id >= old.seq << 32 AND id < (old.seq + 1) << 32;
END;

-- An error that was not measured is -1.
CREATE TABLE row_keys (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    position INTEGER NOT NULL,
    mark TEXT,
    error REAL NOT NULL,
    local_error REAL NOT NULL,
    baseline_kind TEXT,
    candidate_kind TEXT,
    baseline_op TEXT,
    candidate_op TEXT,
    names TEXT NOT NULL,
    PRIMARY KEY (run, position)
) STRICT, WITHOUT ROWID;
CREATE INDEX rows_by_error ON row_keys (run, error DESC, position);
CREATE INDEX rows_by_local_error ON row_keys (run, local_error DESC, position);

CREATE TABLE blobs (sha256 TEXT PRIMARY KEY, size INTEGER NOT NULL, used_at INTEGER NOT NULL) STRICT, WITHOUT ROWID;

-- The projects that have shown that they hold a blob's content.
CREATE TABLE blob_owners (
    sha256 TEXT NOT NULL REFERENCES blobs ON DELETE CASCADE,
    project TEXT NOT NULL,
    PRIMARY KEY (sha256, project)
) STRICT, WITHOUT ROWID;

CREATE TABLE baselines (
    seq INTEGER PRIMARY KEY,
    project TEXT NOT NULL,
    name TEXT NOT NULL,
    updated_at INTEGER NOT NULL,
    request TEXT NOT NULL,
    UNIQUE (project, name)
) STRICT;

-- Each use is by a run or by a baseline.
CREATE TABLE blob_uses (
    sha256 TEXT NOT NULL REFERENCES blobs,
    run INTEGER REFERENCES runs ON DELETE CASCADE,
    baseline INTEGER REFERENCES baselines ON DELETE CASCADE
) STRICT;
CREATE INDEX uses_by_blob ON blob_uses (sha256);
CREATE INDEX uses_by_run ON blob_uses (run) WHERE run IS NOT NULL;
CREATE INDEX uses_by_baseline ON blob_uses (baseline) WHERE baseline IS NOT NULL;

-- A revoked token stays, so that revoking the last one does not open the server to everyone.
CREATE TABLE tokens (
    id INTEGER PRIMARY KEY,
    sha256 TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    project TEXT,
    created_at INTEGER NOT NULL,
    revoked_at INTEGER
) STRICT;

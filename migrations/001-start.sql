-- Times are milliseconds since 1970. The project '' holds what belongs to no project.

-- Also the queue. Each runs_by_ index holds the columns of the filters that may go with its own, so that
-- a list never has to look a run up to reject it.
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
CREATE INDEX runs_by_seq ON runs (seq, passed, kind, created_at);
CREATE INDEX runs_by_commit ON runs (commit_id, seq, project, branch, state, verdict, passed, kind, created_at)
    WHERE commit_id IS NOT NULL;
CREATE INDEX runs_by_time ON runs (created_at);
CREATE INDEX runs_unfinished ON runs (seq, state) WHERE finished_at IS NULL;

CREATE TABLE reports (
    run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    summary TEXT NOT NULL DEFAULT '',
    request TEXT NOT NULL,
    head TEXT
) STRICT;

-- A label repeats what lists filter its run on, so that it too serves as such an index.
CREATE TABLE labels (
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    passed INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    kind TEXT NOT NULL,
    state TEXT NOT NULL,
    verdict TEXT,
    project TEXT NOT NULL,
    branch TEXT,
    commit_id TEXT,
    PRIMARY KEY (key, value, run)
) STRICT, WITHOUT ROWID;
CREATE UNIQUE INDEX labels_by_run ON labels (run, key);
CREATE TRIGGER labels_follow_their_runs AFTER UPDATE OF state, verdict, passed ON runs BEGIN
    UPDATE labels SET state = new.state, verdict = new.verdict, passed = new.passed WHERE run = new.seq;
END;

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
CREATE INDEX outputs_by_name ON outputs (project, name, run, status);
CREATE INDEX outputs_by_branch ON outputs (project, name, branch, run, status);

-- A row's JSON, under the id (run << 32) + position.
CREATE TABLE row_bodies (id INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;

-- What filters read of `count` rows, under the first one's id, with the largest of their errors.
-- server/store/row_keys.c describes `packed`. All of it can be made anew from row_bodies.
CREATE TABLE row_keys (
    id INTEGER PRIMARY KEY,
    count INTEGER NOT NULL,
    error REAL NOT NULL,
    local_error REAL NOT NULL,
    packed BLOB NOT NULL
) STRICT;

CREATE TRIGGER runs_take_their_rows AFTER DELETE ON runs BEGIN
    DELETE FROM row_bodies WHERE id >= old.seq << 32 AND id < (old.seq + 1) << 32;
    DELETE FROM row_keys WHERE id >= old.seq << 32 AND id < (old.seq + 1) << 32;
END;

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

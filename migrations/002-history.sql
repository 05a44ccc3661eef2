-- server/store/packing.h describes the functions pack, unpack and visible.
-- What belongs to a run in bulk is kept under the id (run << 32) + position.

ALTER TABLE runs ADD diagnosis TEXT;
CREATE INDEX runs_by_diagnosis ON runs (diagnosis, seq, project, branch, state, verdict, passed, kind, created_at)
    WHERE diagnosis IS NOT NULL;

-- All of a run's labels as JSON, in the order of their keys, to find the last run like it.
ALTER TABLE runs ADD label_set TEXT NOT NULL DEFAULT '{}';
UPDATE runs SET label_set =
    (SELECT json_group_object(key, value) FROM (SELECT key, value FROM labels WHERE run = seq ORDER BY key));
CREATE INDEX runs_by_series ON runs (project, branch, label_set, kind, seq) WHERE state = 'done';

ALTER TABLE outputs ADD pooled TEXT;
ALTER TABLE outputs ADD is_scores INTEGER NOT NULL DEFAULT 0; -- whether its pooled top1 and kl mean anything

-- The XXH3 of content that was seen to have its SHA-256. It is checked at each use, being five times as quick.
ALTER TABLE blobs ADD checksum INTEGER;
ALTER TABLE blobs ADD damaged INTEGER NOT NULL DEFAULT 0;
-- Whether a client has sent it or asked for it, and no run or baseline has named it since.
ALTER TABLE blobs ADD awaited INTEGER NOT NULL DEFAULT 1;

-- The file name of a blob that the run made: a fix's model. NULL for one that it was given.
ALTER TABLE blob_uses ADD made_as TEXT;

-- Rows

DROP TRIGGER runs_take_their_rows;
DROP TABLE row_keys;

-- Rows of JSON, a line each, under the first one's id. A block may hold any number.
CREATE TABLE row_blocks (id INTEGER PRIMARY KEY, packed BLOB NOT NULL) STRICT;

-- What filters read of a row. An error that was not measured is -1. Names are in lower case. What the
-- candidate has in common with the baseline is NULL.
CREATE TABLE row_keys (
    id INTEGER PRIMARY KEY,
    error REAL NOT NULL,
    local_error REAL NOT NULL,
    mark TEXT,
    baseline_kind TEXT,
    candidate_kind TEXT,
    baseline_op TEXT,
    candidate_op TEXT,
    baseline_name TEXT,
    candidate_name TEXT
) STRICT;

-- Inserting into one of the reported_ views indexes a piece of a report. A non-finite figure is a string.
CREATE VIEW reported_rows (id, body) AS SELECT NULL, NULL;
CREATE TRIGGER rows_get_keys INSTEAD OF INSERT ON reported_rows BEGIN
    INSERT INTO row_keys VALUES (
        new.id,
        iif(json_type(new.body, '$.metrics.abs') = 'text' OR new.body ->> '$.metrics.dnan' > 0,
            9e999, ifnull(new.body ->> '$.metrics.abs', -1)),
        iif(json_type(new.body, '$.local_metrics.abs') = 'text' OR new.body ->> '$.local_metrics.dnan' > 0,
            9e999, ifnull(new.body ->> '$.local_metrics.abs', -1)),
        new.body ->> '$.mark',
        new.body ->> '$.baseline.kind',
        nullif(new.body ->> '$.candidate.kind', new.body ->> '$.baseline.kind'),
        nullif(new.body ->> '$.baseline.op_type', ''),
        nullif(nullif(new.body ->> '$.candidate.op_type', ''), new.body ->> '$.baseline.op_type'),
        lower(new.body ->> '$.baseline.name'),
        lower(nullif(new.body ->> '$.candidate.name', new.body ->> '$.baseline.name')));
END;

INSERT INTO reported_rows SELECT id, body FROM row_bodies;
INSERT INTO row_blocks
    SELECT id, pack(visible((SELECT group_concat(body || char(10), '') FROM
        (SELECT body FROM row_bodies WHERE id BETWEEN first.id AND first.id + 47 ORDER BY id))))
    FROM row_bodies AS first WHERE (id & 0xFFFFFFFF) % 48 = 0;
DROP TABLE row_bodies;

-- Culprits

-- `place` stands in for the fingerprint of a culprit that has none: its nature, and the node to look at.
CREATE TABLE culprits (
    id INTEGER PRIMARY KEY,
    project TEXT NOT NULL,
    nature TEXT,
    cause TEXT,
    evidence TEXT,
    accepted INTEGER NOT NULL,
    fingerprint TEXT,
    place TEXT NOT NULL,
    packed BLOB NOT NULL
) STRICT;
CREATE INDEX culprits_by_project ON culprits (project, id, nature, cause, evidence, accepted);
CREATE INDEX culprits_by_cause ON culprits (cause, id, project, nature, evidence, accepted);
CREATE INDEX culprits_by_fingerprint ON culprits (fingerprint) WHERE fingerprint IS NOT NULL;

-- The operators of a culprit's nodes, on either side.
CREATE TABLE culprit_operators (
    op_type TEXT NOT NULL,
    culprit INTEGER NOT NULL REFERENCES culprits ON DELETE CASCADE,
    PRIMARY KEY (op_type, culprit)
) STRICT, WITHOUT ROWID;
CREATE INDEX operators_by_culprit ON culprit_operators (culprit);

CREATE VIEW reported_culprits (id, body) AS SELECT NULL, NULL;
CREATE TRIGGER culprits_get_keys INSTEAD OF INSERT ON reported_culprits BEGIN
    INSERT INTO culprits
        SELECT new.id, project, new.body ->> 'nature', new.body ->> 'cause', new.body ->> 'evidence',
            new.body ->> 'accepted' IS 1, new.body ->> 'fingerprint',
            json_array(new.body ->> 'nature', node ->> 'op_type', node ->> 'path',
                       coalesce(nullif(node ->> 'name', ''), node ->> '$.outputs[0]', new.body ->> 'message')),
            pack(visible(new.body))
        FROM runs, (SELECT ifnull(
            new.body -> printf('$.baseline.nodes[%u]', new.body ->> '$.difference.baseline_node'),
            new.body -> printf('$.candidate.nodes[%u]', new.body ->> '$.difference.candidate_node')) AS node)
        WHERE seq = new.id >> 32;
    INSERT OR IGNORE INTO culprit_operators
        SELECT value ->> 'op_type', new.id FROM json_each(new.body, '$.baseline.nodes') UNION
        SELECT value ->> 'op_type', new.id FROM json_each(new.body, '$.candidate.nodes');
END;

INSERT INTO reported_culprits
    SELECT (run << 32) + key, value FROM reports, json_each(head, '$.culprits') WHERE type = 'object';

-- Heads

-- The members of a head that `runs` does not hold, each as `,\n"KEY": VALUE`, cut into blocks anywhere.
CREATE TABLE head_blocks (id INTEGER PRIMARY KEY, packed BLOB NOT NULL) STRICT;

ALTER TABLE reports ADD sample INTEGER NOT NULL DEFAULT 0; -- that the rows show

UPDATE reports SET summary = substr(summary, 1, 4000), sample = ifnull(head ->> 'sample', 0), head = visible((
    SELECT group_concat(',' || char(10) || json_quote(key) || ': ' || (json -> fullkey), '')
    FROM json_each(json_insert(head, '$.outputs', json('[]'), '$.culprits', json('[]'), '$.warnings', json('[]')))
    WHERE key NOT IN ('kind', 'state', 'verdict', 'passed')))
    WHERE head IS NOT NULL;

-- Their lengths when unpacked.
ALTER TABLE reports ADD head_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE reports ADD row_bytes INTEGER NOT NULL DEFAULT 0;
UPDATE reports SET head_bytes = ifnull(length(CAST(head AS BLOB)), 0), row_bytes =
    (SELECT total(length(CAST(unpack(packed) AS BLOB))) FROM row_blocks WHERE id >= run << 32 AND id < (run + 1) << 32);

WITH RECURSIVE starts (run, at, size) AS (
    SELECT run, 0, head_bytes FROM reports WHERE head_bytes
    UNION ALL SELECT run, at + (1 << 20), size FROM starts WHERE at + (1 << 20) < size)
INSERT INTO head_blocks
    SELECT (run << 32) + (at >> 20), pack(substr(CAST(head AS BLOB), at + 1, 1 << 20)) FROM starts JOIN reports USING (run);
ALTER TABLE reports DROP head;

-- Space

-- About what a report takes on disk, which is what the quota counts.
CREATE VIEW report_sizes (run, size) AS SELECT seq,
    (SELECT total(length(packed)) FROM head_blocks WHERE id >= seq << 32 AND id < (seq + 1) << 32) +
    (SELECT total(length(packed)) FROM row_blocks WHERE id >= seq << 32 AND id < (seq + 1) << 32) +
    (SELECT total(60 + ifnull(length(baseline_name), 0) + ifnull(length(candidate_name), 0))
        FROM row_keys WHERE id >= seq << 32 AND id < (seq + 1) << 32) +
    (SELECT total(300 + length(place) + length(packed)) FROM culprits WHERE id >= seq << 32 AND id < (seq + 1) << 32) +
    (SELECT total(100 + 3 * length(name) + ifnull(length(metrics), 0) + ifnull(length(pooled), 0))
        FROM outputs WHERE run = seq)
    FROM runs;
UPDATE runs SET size = (SELECT size FROM report_sizes WHERE run = seq);

-- Deleted runs whose bulk is still there. It goes a little at a time, which even a full disk has room to log.
CREATE TABLE discarded (run INTEGER PRIMARY KEY) STRICT;
CREATE TRIGGER runs_leave_their_bulk AFTER DELETE ON runs BEGIN
    INSERT INTO discarded VALUES (old.seq);
END;

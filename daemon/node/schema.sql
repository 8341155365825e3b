-- Times are seconds since 1970. Version 1.

CREATE TABLE series (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    study_uid TEXT NOT NULL,
    uid TEXT NOT NULL,
    frame_uid TEXT NOT NULL,
    modality TEXT NOT NULL,
    sender TEXT NOT NULL,
    received REAL NOT NULL,     -- When its latest object arrived.
    changes INTEGER NOT NULL,   -- Objects that routing has not seen yet.
    UNIQUE (study_uid, uid)
);
CREATE INDEX series_by_frame ON series (frame_uid);
CREATE INDEX series_changed ON series (changes) WHERE changes > 0;

CREATE TABLE objects (
    series_id INTEGER NOT NULL REFERENCES series ON DELETE CASCADE,
    uid TEXT NOT NULL,
    file TEXT NOT NULL,         -- Under spool/.
    digest TEXT NOT NULL,
    PRIMARY KEY (series_id, uid)
) WITHOUT ROWID;

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    series_id INTEGER REFERENCES series ON DELETE SET NULL,
    route TEXT NOT NULL,
    kind TEXT NOT NULL,         -- spect, pet, forward, or unreadable.
    priority INTEGER NOT NULL,
    state TEXT NOT NULL,
    reason TEXT NOT NULL,
    due REAL NOT NULL,
    created REAL NOT NULL,
    updated REAL NOT NULL,
    accession TEXT NOT NULL DEFAULT '',
    scanner TEXT NOT NULL DEFAULT '',
    UNIQUE (series_id, route, kind)
);
CREATE INDEX jobs_by_state ON jobs (state, due);

CREATE TABLE results (
    fingerprint TEXT PRIMARY KEY,   -- Names its folder under outbox/.
    job_id INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    kept INTEGER NOT NULL,          -- Whether that folder still exists.
    received REAL NOT NULL,         -- When the last of its inputs arrived.
    record TEXT NOT NULL            -- JSON: model, parameters, notes, quality, timings and series UIDs.
);
CREATE INDEX results_by_job ON results (job_id);

CREATE TABLE own_series (
    uid TEXT PRIMARY KEY,
    fingerprint TEXT NOT NULL REFERENCES results ON DELETE CASCADE
) WITHOUT ROWID;
CREATE INDEX own_series_by_result ON own_series (fingerprint);

CREATE TABLE deliveries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    fingerprint TEXT NOT NULL REFERENCES results ON DELETE CASCADE,
    destination TEXT NOT NULL,
    state TEXT NOT NULL,        -- held, sending, committing or done.
    attempts INTEGER NOT NULL DEFAULT 0,
    due REAL NOT NULL DEFAULT 0,
    error TEXT NOT NULL DEFAULT '',
    transaction_uid TEXT,
    finished REAL,
    UNIQUE (fingerprint, destination)
);
CREATE INDEX deliveries_open ON deliveries (destination, due) WHERE state IN ('sending', 'committing');

CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    job_id INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    time REAL NOT NULL,
    event TEXT NOT NULL,
    fields TEXT NOT NULL,       -- JSON.
    logged INTEGER NOT NULL
);
CREATE INDEX events_by_job ON events (job_id);
CREATE INDEX events_to_log ON events (id) WHERE NOT logged;

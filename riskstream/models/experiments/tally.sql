-- One experiment's events, joined to their labels and verdicts. It can be rebuilt from the archive.
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS state (id INTEGER PRIMARY KEY, progress BLOB, sums BLOB);
CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY) WITHOUT ROWID;
-- An event whose first decision was outside the experiment has only a key.
CREATE TABLE IF NOT EXISTS events (
    key INTEGER PRIMARY KEY, arm INTEGER, unit_group INTEGER, time INTEGER, outcome INTEGER,
    asked REAL, amount REAL, verdict INTEGER, label INTEGER, review TEXT
);
CREATE INDEX IF NOT EXISTS events_by_time ON events (time) WHERE time IS NOT NULL;
CREATE INDEX IF NOT EXISTS events_by_review ON events (review) WHERE review IS NOT NULL;
CREATE TABLE IF NOT EXISTS units (unit INTEGER, arm INTEGER, PRIMARY KEY (unit, arm)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS labels (
    key INTEGER, bad INTEGER, time INTEGER, kind TEXT, source TEXT, received_at INTEGER
);
CREATE INDEX IF NOT EXISTS labels_by_key ON labels (key);
-- `answers` is the outcome of the decision that the verdict is about.
CREATE TABLE IF NOT EXISTS verdicts (
    review TEXT PRIMARY KEY, outcome INTEGER, answers INTEGER
) WITHOUT ROWID;

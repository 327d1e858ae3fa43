-- Where each archived event is, and every label. All of it can be rebuilt from the archive.
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
-- An order that has been applied is a file with an empty day.
-- `lacking` has a bit for each slice whose rows of the file have not been added.
CREATE TABLE IF NOT EXISTS files (
    id INTEGER PRIMARY KEY, name TEXT UNIQUE, day TEXT, lacking INTEGER DEFAULT 0
);
-- The day and the id of the latest file that has been added for each slice.
CREATE TABLE IF NOT EXISTS progress (slice INTEGER PRIMARY KEY, day TEXT, file INTEGER DEFAULT 0);
-- Files that could not be read for some slices, whose progress may have gone past them.
CREATE TABLE IF NOT EXISTS unread (name TEXT, slice INTEGER, PRIMARY KEY (name, slice));
CREATE TABLE IF NOT EXISTS events (key INTEGER PRIMARY KEY, file INTEGER, time INTEGER, declined INTEGER);
CREATE TABLE IF NOT EXISTS labels (
    key INTEGER, flow TEXT, event_id TEXT, bad INTEGER, time INTEGER, kind TEXT, source TEXT,
    received_at INTEGER
);
CREATE INDEX IF NOT EXISTS labels_by_key ON labels (key);
-- Events whose marks in Redis are out of date.
CREATE TABLE IF NOT EXISTS pending (key INTEGER PRIMARY KEY, flow TEXT);
-- The decided events whose label in effect is bad.
CREATE TABLE IF NOT EXISTS bad_events (
    key INTEGER PRIMARY KEY, flow TEXT, time REAL, model TEXT, score REAL, outcome TEXT,
    went_through INTEGER, owner TEXT
);
CREATE INDEX IF NOT EXISTS bad_events_by_slice ON bad_events ({slice}, flow, time);
-- When each event's marks were last written, in case Redis loses them.
CREATE TABLE IF NOT EXISTS settled (key INTEGER PRIMARY KEY, flow TEXT, time REAL);
CREATE INDEX IF NOT EXISTS settled_by_time ON settled (time);

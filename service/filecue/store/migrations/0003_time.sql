-- How far a source's schedule has got: wall times, by name.
CREATE TABLE marks (
    source INTEGER NOT NULL,
    name TEXT NOT NULL,
    time REAL NOT NULL,
    PRIMARY KEY (source, name)
) WITHOUT ROWID;

-- What has come since the last deadline, for a trigger that expects files.
-- A row with no firing is a file that was counted, at `time`, while it was still settling.
CREATE TABLE arrivals (
    source INTEGER NOT NULL,
    path BLOB NOT NULL,
    firing INTEGER,
    time REAL NOT NULL
);
CREATE INDEX arrivals_of_path ON arrivals (source, path);

-- How many characters at the start of `path` name the dated folder that it came in.
ALTER TABLE files ADD COLUMN dated INTEGER NOT NULL DEFAULT 0;

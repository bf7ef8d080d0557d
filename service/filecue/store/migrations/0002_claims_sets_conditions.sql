-- companion, folder, inside or matched; NULL for a file in its own right. A folder's row has its marker's path.
ALTER TABLE files ADD COLUMN role TEXT;
-- For each member of a set, the path of the file that leads it.
ALTER TABLE files ADD COLUMN lead BLOB;
-- Once it has been claimed: the working folder, and its path there.
ALTER TABLE files ADD COLUMN root BLOB;
ALTER TABLE files ADD COLUMN claimed_as BLOB;
CREATE INDEX files_of_set ON files (firing, lead) WHERE lead IS NOT NULL;

-- How many claims, and earlier firings of its paths, it still waits for.
ALTER TABLE runs ADD COLUMN blocked INTEGER NOT NULL DEFAULT 0;
-- JSON: a control file's params, a condition's measurement, or the problem that fails it.
ALTER TABLE runs ADD COLUMN detail TEXT;
DROP INDEX runs_by_state;
CREATE INDEX runs_by_state ON runs (instance, state, job, blocked) WHERE ended IS NULL;

-- A claim is an intent too. The one for a set's lead starts in the state `placing`.
ALTER TABLE intents ADD COLUMN claim INTEGER NOT NULL DEFAULT 0;
ALTER TABLE intents ADD COLUMN under TEXT NOT NULL DEFAULT '';
ALTER TABLE intents ADD COLUMN undo INTEGER NOT NULL DEFAULT 0;
-- It waits for those of its set that have a lower turn.
ALTER TABLE intents ADD COLUMN lead BLOB;
ALTER TABLE intents ADD COLUMN turn INTEGER NOT NULL DEFAULT 0;
CREATE INDEX intents_of_set ON intents (firing, lead, turn) WHERE lead IS NOT NULL;
CREATE INDEX intents_of_path ON intents (source, path, claim);

-- A claim frees its path's ledger row, so these keep the open firings of one path in line.
CREATE TABLE line (
    key INTEGER PRIMARY KEY,
    source INTEGER NOT NULL,
    path BLOB NOT NULL,
    firing INTEGER NOT NULL
);
CREATE INDEX line_of_path ON line (source, path);

-- Control files that were kept after a success, which the next of their name replaces.
CREATE TABLE kept (
    source INTEGER NOT NULL,
    path BLOB NOT NULL,
    root BLOB NOT NULL,
    claimed_as BLOB NOT NULL,
    version TEXT NOT NULL,
    PRIMARY KEY (source, path, root, claimed_as)
) WITHOUT ROWID;

-- Since when a version of a file has waited for its set, where `incomplete_after` asks.
CREATE TABLE incomplete (
    source INTEGER NOT NULL,
    path BLOB NOT NULL,
    version TEXT NOT NULL,
    since REAL NOT NULL,
    PRIMARY KEY (source, path)
) WITHOUT ROWID;

CREATE TABLE conditions (
    source INTEGER PRIMARY KEY,
    -- JSON: what it asks, and whether it has fired or ended.
    memory TEXT NOT NULL,
    -- Its last firing.
    firing INTEGER
);

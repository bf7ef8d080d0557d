-- Paths are bytes, relative to their source. Times are seconds since the epoch.

-- One row for each place that a trigger watches, or once watched.
CREATE TABLE sources (
    key INTEGER PRIMARY KEY,
    instance TEXT NOT NULL,
    trigger_name TEXT NOT NULL,
    url BLOB NOT NULL,
    -- When a config last held it.
    configured REAL NOT NULL,
    -- JSON: the trigger's jobs and its selection in that config.
    jobs TEXT NOT NULL,
    selection TEXT NOT NULL,
    -- JSON: the root's identity, its mounts, the open baselines and the move targets inside it.
    memory TEXT NOT NULL,
    -- An operator's `accept` that the service has yet to act on.
    accepted INTEGER NOT NULL DEFAULT 0,
    UNIQUE (instance, trigger_name, url)
);

-- Mounts that have held a source's move targets.
CREATE TABLE target_mounts (
    source INTEGER NOT NULL,
    point BLOB NOT NULL,
    PRIMARY KEY (source, point)
) WITHOUT ROWID;

CREATE TABLE ledger (
    source INTEGER NOT NULL,
    folder BLOB NOT NULL,
    shard INTEGER NOT NULL,
    name BLOB NOT NULL,
    version TEXT NOT NULL,
    sha256 TEXT,
    gone INTEGER NOT NULL DEFAULT 0,
    own INTEGER NOT NULL DEFAULT 0,
    torn INTEGER NOT NULL DEFAULT 0,
    firing INTEGER,
    PRIMARY KEY (source, folder, shard, name)
) WITHOUT ROWID;

CREATE TABLE firings (
    key INTEGER PRIMARY KEY,
    source INTEGER NOT NULL,
    created REAL NOT NULL,
    -- For a batch: how many files have joined, and how much of its byte limit they take.
    size INTEGER NOT NULL DEFAULT 0,
    weight INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE files (
    firing INTEGER NOT NULL,
    source INTEGER NOT NULL,
    path BLOB NOT NULL,
    position INTEGER NOT NULL,
    event TEXT NOT NULL,
    version TEXT NOT NULL,
    sha256 TEXT,
    -- The ledger row before the firing, to be put back if the file is withdrawn.
    before_version TEXT,
    before_sha256 TEXT,
    before_gone INTEGER,
    before_own INTEGER,
    before_torn INTEGER,
    -- superseded or vanished.
    withdrawn TEXT,
    -- What disposal did, and the absolute path at which it left the file.
    disposed TEXT,
    location BLOB,
    PRIMARY KEY (firing, source, path)
) WITHOUT ROWID;

CREATE TABLE runs (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    firing INTEGER NOT NULL,
    source INTEGER NOT NULL,
    instance TEXT NOT NULL,
    job TEXT NOT NULL,
    -- The firing's jobs that succeeded before this one, with spaces between.
    done TEXT NOT NULL,
    -- gathering, delayed, waiting, held or running; then the outcome.
    state TEXT NOT NULL DEFAULT 'waiting',
    -- NULL, `limited` or `follow_up`; and whether more files may still join.
    batch TEXT,
    room INTEGER NOT NULL DEFAULT 0,
    not_before REAL NOT NULL DEFAULT 0,
    -- Ended attempts, how many of them failed, and whether the last was cut off.
    attempts INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    interrupted INTEGER NOT NULL DEFAULT 0,
    -- Who is running the present attempt, and since when.
    owner TEXT,
    started REAL,
    -- Why it is delayed or held, or why it ended as it did; and since when it has been in the way.
    reason TEXT,
    obstructed REAL,
    ended REAL
);
CREATE INDEX runs_of_firing ON runs (firing);
CREATE INDEX runs_by_state ON runs (instance, state, job) WHERE ended IS NULL;
CREATE INDEX runs_delayed ON runs (instance, not_before) WHERE state = 'delayed';
CREATE INDEX runs_batched ON runs (source, room) WHERE ended IS NULL AND batch IS NOT NULL;

CREATE TABLE attempts (
    run INTEGER NOT NULL,
    number INTEGER NOT NULL,
    started REAL NOT NULL,
    ended REAL NOT NULL,
    outcome TEXT NOT NULL,
    detail TEXT NOT NULL,
    output BLOB NOT NULL,
    PRIMARY KEY (run, number)
) WITHOUT ROWID;

-- Disposals that have not finished.
CREATE TABLE intents (
    source INTEGER NOT NULL,
    firing INTEGER NOT NULL,
    path BLOB NOT NULL,
    -- Names the private file.
    id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    folder BLOB,
    created REAL NOT NULL,
    -- waiting: the file is untouched. taking: it may be under its private name. taken: it is.
    state TEXT NOT NULL,
    destination BLOB,
    -- The ledger row that is reserved for the destination.
    reserved_source INTEGER,
    reserved_path BLOB,
    not_before REAL NOT NULL DEFAULT 0,
    reason TEXT,
    PRIMARY KEY (firing, source, path)
) WITHOUT ROWID;
CREATE INDEX intents_due ON intents (source, not_before);

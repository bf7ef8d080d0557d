-- An operator's `paused` or `stopped`, and JSON with what the service last said of the source.
ALTER TABLE sources ADD COLUMN mode TEXT;
ALTER TABLE sources ADD COLUMN status TEXT;

-- An operator has asked to cancel it while it ran; and when one took note of its failure.
ALTER TABLE runs ADD COLUMN cancelling INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN dismissed REAL;

-- For finding runs. None of these is touched when a run begins or succeeds.
CREATE INDEX runs_by_id ON runs (id);
-- `job <> ''` always holds. It keeps these two from queries that don't ask for them, which would otherwise go through
-- all of a source's history to find its few open runs.
CREATE INDEX runs_of_source ON runs (source, job) WHERE job <> '';
CREATE INDEX runs_of_job ON runs (job) WHERE job <> '';
CREATE INDEX runs_by_outcome ON runs (state, key, source, job) WHERE ended IS NOT NULL AND state <> 'succeeded';
CREATE INDEX runs_unhandled ON runs (source, state) WHERE state IN ('failed', 'missed') AND dismissed IS NULL;
CREATE INDEX files_by_path ON files (path);

-- What operators have done. The service acts on those that are `pending`.
CREATE TABLE commands (
    key INTEGER PRIMARY KEY,
    instance TEXT NOT NULL,
    time REAL NOT NULL,
    actor TEXT NOT NULL,
    verb TEXT NOT NULL,
    trigger_name TEXT NOT NULL,
    run_id TEXT,
    pending INTEGER NOT NULL DEFAULT 1
);
CREATE INDEX commands_pending ON commands (instance) WHERE pending = 1;
CREATE INDEX commands_of_run ON commands (run_id) WHERE run_id IS NOT NULL;

-- How many files fired, and how many runs failed or were missed, in the `span` minutes from a minute since the epoch.
-- Each is counted twice: by the minute, and for long plots by the hour.
CREATE TABLE activity (
    span INTEGER NOT NULL,
    minute INTEGER NOT NULL,
    source INTEGER NOT NULL,
    arrivals INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    PRIMARY KEY (span, minute, source)
) WITHOUT ROWID;

-- It reports on its source, so what holds the source's other runs doesn't hold it.
ALTER TABLE runs ADD COLUMN exempt INTEGER NOT NULL DEFAULT 0;

-- What a notice's run has to tell, as JSON.
CREATE TABLE notices (
    key INTEGER PRIMARY KEY,
    firing INTEGER NOT NULL,
    content TEXT NOT NULL
);
CREATE INDEX notices_of_firing ON notices (firing);

-- The latest firing for each audience, how many notices it has, and when it is or was due.
CREATE TABLE digests (
    source INTEGER NOT NULL,
    audience TEXT NOT NULL,
    firing INTEGER NOT NULL,
    size INTEGER NOT NULL,
    due REAL NOT NULL,
    PRIMARY KEY (source, audience)
) WITHOUT ROWID;

-- It has been reported as down, and not yet as back.
ALTER TABLE sources ADD COLUMN told_down INTEGER NOT NULL DEFAULT 0;

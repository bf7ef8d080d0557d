-- While some replica can't reach a source, whether this one can: 1, 0, or NULL until it knows.
ALTER TABLE offers ADD COLUMN reaches smallint;
CREATE INDEX offers_with_reach ON offers (source) WHERE reaches IS NOT NULL;

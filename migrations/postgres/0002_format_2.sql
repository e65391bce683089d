-- The columns are explained in the SQLite schema of the same number.

ALTER TABLE items ADD COLUMN checksum BIGINT;
ALTER TABLE unfinished ADD COLUMN wait BIGINT, ADD COLUMN waits_for TEXT COLLATE "C";
ALTER TABLE finished ADD COLUMN wait BIGINT, ADD COLUMN waits_for TEXT COLLATE "C";
CREATE INDEX unfinished_parked ON unfinished (queue, target, waits_for, at, seq) WHERE phase = 6;

ALTER TABLE counts RENAME TO old_counts;
ALTER INDEX counts_pkey RENAME TO old_counts_pkey;
CREATE TABLE counts (
    slot      BIGINT NOT NULL,
    queue     TEXT COLLATE "C" NOT NULL,
    target    TEXT COLLATE "C" NOT NULL,
    waits_for TEXT COLLATE "C" NOT NULL,
    phase     BIGINT NOT NULL,
    cause     TEXT COLLATE "C" NOT NULL,
    n         BIGINT NOT NULL,
    PRIMARY KEY (slot, queue, target, waits_for, phase, cause)
) WITH (fillfactor = 20, vacuum_truncate = off);
INSERT INTO counts SELECT slot, queue, target, '', phase, cause, n FROM old_counts;
DROP TABLE old_counts;

DROP TABLE fenced;

CREATE TABLE corrections (
    seq          BIGINT PRIMARY KEY,
    set_at       BIGINT NOT NULL,
    original_at  BIGINT NOT NULL,
    corrected_at BIGINT NOT NULL
);

CREATE TABLE unreadable (
    seq BIGINT PRIMARY KEY
);

ALTER TABLE nodes ADD COLUMN renewals BIGINT NOT NULL DEFAULT 0;
DELETE FROM nodes WHERE EXISTS (SELECT FROM nodes other WHERE other.slot = nodes.slot AND other.run > nodes.run);
CREATE UNIQUE INDEX nodes_by_slot ON nodes (slot);

-- A node of format 1 may have been frozen through the upgrade. It does not know this column, so it can no longer renew its
-- lease. Nor can it change any item, because it does not know the new key of `counts`.
ALTER TABLE nodes ALTER renewals DROP DEFAULT;

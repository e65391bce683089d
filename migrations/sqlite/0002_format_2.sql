-- An item's MessagePack values also have more fields, and `progress` has a checksum in front.

-- ALTER TABLE would read every page of a STRICT table. These columns may be null, so it is enough to change the schema's
-- text, as SQLite's manual describes under "Making Other Kinds Of Table Schema Changes".
PRAGMA writable_schema = ON;

-- `checksum` is a CRC-32 of the ID and `head` in its high half, and one of `body` in its low half. A half that is 0 is unknown.
UPDATE sqlite_schema SET sql = replace(sql, ') STRICT', '    , checksum INTEGER
) STRICT') WHERE name = 'items';

-- `wait` is how far ahead `at` was when it was set. With it, a time that a wrong clock set can be found and corrected.
-- `waits_for` names the connector that a parked item needs next. The phase of such an item is 6.
UPDATE sqlite_schema SET sql = replace(sql, ') STRICT', '    , wait INTEGER, waits_for TEXT
) STRICT') WHERE name IN ('unfinished', 'finished');

PRAGMA writable_schema = RESET;

CREATE INDEX unfinished_parked ON unfinished (queue, target, waits_for, at) WHERE phase = 6;

ALTER TABLE counts RENAME TO old_counts;
CREATE TABLE counts (
    slot      INTEGER NOT NULL,
    queue     TEXT NOT NULL,
    target    TEXT NOT NULL,
    waits_for TEXT NOT NULL,     -- empty if the items wait for no connector
    phase     INTEGER NOT NULL,  -- an item's, or -1 for all that have ever been scheduled
    cause     TEXT NOT NULL,
    n         INTEGER NOT NULL,
    PRIMARY KEY (slot, queue, target, waits_for, phase, cause)
) STRICT, WITHOUT ROWID;
INSERT INTO counts SELECT 0, queue, target, '', phase, cause, sum(n) FROM old_counts GROUP BY 2, 3, 5, 6;
DROP TABLE old_counts;

DROP TABLE fenced;

-- Due times that were corrected after the clock stepped back. If that step is undone, so is the correction.
CREATE TABLE corrections (
    seq          INTEGER PRIMARY KEY,
    set_at       INTEGER NOT NULL,
    original_at  INTEGER NOT NULL,
    corrected_at INTEGER NOT NULL
) STRICT;

-- Items with a row on or beside a page that cannot be read. Claims and operators' actions pass over them.
CREATE TABLE unreadable (
    seq INTEGER PRIMARY KEY
) STRICT;

-- How often the lease has been renewed. A node that finds it lower than it left it knows that commits have been lost.
ALTER TABLE nodes ADD COLUMN renewals INTEGER NOT NULL DEFAULT 0;
-- A slot is part of every item ID that its node makes.
CREATE UNIQUE INDEX nodes_by_slot ON nodes (slot);

-- An item's MessagePack values also have more fields, and `progress` has a checksum in front.

-- A CRC-32 of the ID and `head` in its high half, and one of `body` in its low half. A half that is 0 is unknown.
ALTER TABLE items ADD COLUMN checksum INTEGER;

-- How far ahead `at` was when it was set. With it, a time that was set by a wrong clock can be found and corrected.
ALTER TABLE unfinished ADD COLUMN wait INTEGER;
ALTER TABLE finished ADD COLUMN wait INTEGER;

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

-- Times are milliseconds since the Unix epoch. `head` and `progress` are MessagePack.

-- What was asked. Written once, unless an operator edits the body.
CREATE TABLE items (
    seq        INTEGER PRIMARY KEY,
    secret     BLOB NOT NULL,
    created_at INTEGER NOT NULL,
    dedupe     BLOB,             -- digest of the idempotency key and its scope
    order_key  BLOB,
    head       BLOB NOT NULL,    -- the request but for its body
    body       BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX items_by_dedupe ON items (dedupe) WHERE dedupe IS NOT NULL;
-- For finding a key. It is read through, since an index in the keys' order would take a page of the log for each item.
CREATE INDEX items_keyed ON items (seq, order_key) WHERE order_key IS NOT NULL;
-- For finding a time, which the sequence numbers of all other items give to within a second.
CREATE INDEX items_out_of_step ON items (created_at)
    WHERE (seq >> 21) + 1577836800000 - created_at NOT BETWEEN -1000 AND 1000;

-- Every item has one row in `unfinished` or one in `finished`. They are apart so that claiming costs the same however
-- much history is kept.
CREATE TABLE unfinished (
    seq        INTEGER PRIMARY KEY,
    queue      TEXT NOT NULL,
    target     TEXT NOT NULL,    -- "service NAME", "connector NAME" or "agent NAME"
    phase      INTEGER NOT NULL, -- 0 waiting, 1 running, 2 blocked by its key, 3 broken
    at         INTEGER NOT NULL, -- when it is due, or when it ended
    attempts   INTEGER NOT NULL,
    fence      INTEGER NOT NULL, -- raised by each claim; the end of an attempt must match it
    runner     INTEGER,          -- nodes.run, while it is running
    started_at INTEGER,
    chain      INTEGER,          -- digest of the ordering key and its scope
    place      INTEGER,          -- in that chain
    cause      TEXT,
    reason     INTEGER,          -- 0 exhausted, 1 rejected, 2 unknown
    error      BLOB,
    failed_at  INTEGER,
    expires_at INTEGER,
    progress   BLOB              -- history, result and checkpoint
) STRICT;
CREATE INDEX unfinished_waiting ON unfinished (queue, target, at) WHERE phase = 0;
CREATE INDEX unfinished_running ON unfinished (seq) WHERE phase = 1;
CREATE INDEX unfinished_broken ON unfinished (seq) WHERE phase = 3;
CREATE INDEX unfinished_by_chain ON unfinished (chain, place) WHERE chain IS NOT NULL;
CREATE INDEX unfinished_by_cause ON unfinished (queue, cause, phase, failed_at) WHERE cause IS NOT NULL;
CREATE INDEX unfinished_by_expiry ON unfinished (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE finished (
    seq        INTEGER PRIMARY KEY,
    queue      TEXT NOT NULL,
    target     TEXT NOT NULL,
    phase      INTEGER NOT NULL, -- 4 succeeded, 5 cancelled
    at         INTEGER NOT NULL,
    attempts   INTEGER NOT NULL,
    fence      INTEGER NOT NULL,
    runner     INTEGER,
    started_at INTEGER,
    chain      INTEGER,
    place      INTEGER,          -- held by a cancelled item until a later one overtakes it
    cause      TEXT,
    reason     INTEGER,
    error      BLOB,
    failed_at  INTEGER,
    expires_at INTEGER,
    progress   BLOB
) STRICT;
CREATE INDEX finished_by_chain ON finished (chain, place) WHERE place IS NOT NULL;
CREATE INDEX finished_by_expiry ON finished (expires_at) WHERE expires_at IS NOT NULL;

-- Always empty. Adding a row fails the transaction, which is how a late attempt's end is refused with no extra trip.
CREATE TABLE fenced (
    attempts INTEGER NOT NULL CHECK (attempts = 0)
) STRICT;

-- Kept counts. Each node adds to its own slot's rows, so only their sum means anything.
CREATE TABLE counts (
    slot   INTEGER NOT NULL,
    queue  TEXT NOT NULL,
    target TEXT NOT NULL,
    phase  INTEGER NOT NULL,     -- an item's, or -1 for all that have ever been scheduled
    cause  TEXT NOT NULL,
    n      INTEGER NOT NULL,
    PRIMARY KEY (slot, queue, target, phase, cause)
) STRICT, WITHOUT ROWID;

-- One row for each start of a node.
CREATE TABLE nodes (
    run        INTEGER PRIMARY KEY,
    slot       INTEGER NOT NULL,
    name       TEXT NOT NULL,
    seen_at    INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    report     BLOB NOT NULL     -- JSON
) STRICT;

-- Pauses, limits, stops, orders to nodes, and the latest run of each schedule.
CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL,
    at    INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE audit (
    id     INTEGER PRIMARY KEY,
    at     INTEGER NOT NULL,
    who    TEXT NOT NULL,
    node   TEXT NOT NULL,
    action TEXT NOT NULL,
    target TEXT NOT NULL
) STRICT;

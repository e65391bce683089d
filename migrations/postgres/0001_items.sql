-- The columns are explained in the SQLite schema of the same number.

CREATE TABLE items (
    seq        BIGINT PRIMARY KEY,
    secret     BYTEA NOT NULL,
    created_at BIGINT NOT NULL,
    dedupe     BYTEA,
    order_key  BYTEA,
    head       BYTEA NOT NULL,
    body       BYTEA NOT NULL
);
CREATE UNIQUE INDEX items_by_dedupe ON items (dedupe) WHERE dedupe IS NOT NULL;
CREATE INDEX items_keyed ON items (seq, order_key) WHERE order_key IS NOT NULL;
CREATE INDEX items_out_of_step ON items (created_at, seq)
    WHERE (seq >> 21) + 1577836800000 - created_at NOT BETWEEN -1000 AND 1000;

CREATE TABLE unfinished (
    seq        BIGINT PRIMARY KEY,
    queue      TEXT COLLATE "C" NOT NULL,
    target     TEXT COLLATE "C" NOT NULL,
    phase      BIGINT NOT NULL,
    at         BIGINT NOT NULL,
    attempts   BIGINT NOT NULL,
    fence      BIGINT NOT NULL,
    runner     BIGINT,
    started_at BIGINT,
    chain      BIGINT,
    place      BIGINT,
    cause      TEXT COLLATE "C",
    reason     BIGINT,
    error      BYTEA,
    failed_at  BIGINT,
    expires_at BIGINT,
    progress   BYTEA
);
CREATE INDEX unfinished_waiting ON unfinished (queue, target, at, seq) WHERE phase = 0;
CREATE INDEX unfinished_running ON unfinished (seq) WHERE phase = 1;
CREATE INDEX unfinished_broken ON unfinished (seq) WHERE phase = 3;
CREATE INDEX unfinished_by_chain ON unfinished (chain, place, seq) WHERE chain IS NOT NULL;
CREATE INDEX unfinished_by_cause ON unfinished (queue, cause, phase, failed_at) WHERE cause IS NOT NULL;
CREATE INDEX unfinished_by_expiry ON unfinished (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE finished (
    seq        BIGINT PRIMARY KEY,
    queue      TEXT COLLATE "C" NOT NULL,
    target     TEXT COLLATE "C" NOT NULL,
    phase      BIGINT NOT NULL,
    at         BIGINT NOT NULL,
    attempts   BIGINT NOT NULL,
    fence      BIGINT NOT NULL,
    runner     BIGINT,
    started_at BIGINT,
    chain      BIGINT,
    place      BIGINT,
    cause      TEXT COLLATE "C",
    reason     BIGINT,
    error      BYTEA,
    failed_at  BIGINT,
    expires_at BIGINT,
    progress   BYTEA
);
CREATE INDEX finished_by_chain ON finished (chain, place) WHERE place IS NOT NULL;
CREATE INDEX finished_by_expiry ON finished (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE fenced (
    attempts BIGINT NOT NULL CHECK (attempts = 0)
);

CREATE TABLE counts (
    slot   BIGINT NOT NULL,
    queue  TEXT COLLATE "C" NOT NULL,
    target TEXT COLLATE "C" NOT NULL,
    phase  BIGINT NOT NULL,
    cause  TEXT COLLATE "C" NOT NULL,
    n      BIGINT NOT NULL,
    PRIMARY KEY (slot, queue, target, phase, cause)
);

CREATE TABLE nodes (
    run        BIGINT PRIMARY KEY,
    slot       BIGINT NOT NULL,
    name       TEXT COLLATE "C" NOT NULL,
    seen_at    BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    report     BYTEA NOT NULL
);

CREATE TABLE settings (
    name  TEXT COLLATE "C" PRIMARY KEY,
    value TEXT COLLATE "C" NOT NULL,
    at    BIGINT NOT NULL
);

CREATE TABLE audit (
    id     BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at     BIGINT NOT NULL,
    who    TEXT COLLATE "C" NOT NULL,
    node   TEXT COLLATE "C" NOT NULL,
    action TEXT COLLATE "C" NOT NULL,
    target TEXT COLLATE "C" NOT NULL
);

-- Compressing a body costs more than writing it.
ALTER TABLE items ALTER body SET STORAGE EXTERNAL;
-- These are small and churn, so they are vacuumed by how much has changed, not by what share of them has.
ALTER TABLE unfinished SET (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000, vacuum_truncate = off);
ALTER TABLE counts SET (fillfactor = 20, vacuum_truncate = off);
ALTER TABLE nodes SET (fillfactor = 20, vacuum_truncate = off);

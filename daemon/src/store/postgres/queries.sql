-- Every statement that runs on PostgreSQL. The SQLite schema explains the columns.
--
-- Phases: 0 waiting, 1 running, 2 blocked, 3 broken, 4 succeeded, 5 cancelled, 6 parked.
-- Where a statement has NULL in place of `progress`, that column may be long or damaged and is not needed.
--
-- A table's statistics may say that it is empty a moment before it has a million rows. So no statement leaves the
-- planner a choice:
-- * A join is written `seq = ANY (ARRAY[other.seq])`. That can only be a look-up, where `=` could be a merge.
-- * The end of an index is read with ORDER BY and LIMIT, and not with min or max.
-- * `phase + 0` and `queue || ''` keep the planner from using an index on that column.

-- name: write
-- All the changes of one commit, in one trip to the server. An array that is shorter than the others is made up with nulls.
-- $1 is the node's slot, $2 its run, $3 the time now, and $4 the most bytes that a claimed item brings with it.
--
-- The server pays for every part of a statement, even one that has no rows. So a part that follows a line `-- if NAME`
-- is sent only if the commit has such changes. The statement is also valid whole. For the same reason, a plain
-- NULL is sent in place of the `unnest` of a column that is null in every row.
-- A change with no old_phase adds an item, and one with no phase deletes an item.
WITH changes AS (
    SELECT generate_series(0, cardinality($14::bigint[]) - 1)::bigint AS nth,
           unnest($14) AS seq, unnest($15::text[]) AS queue, unnest($16::text[]) AS target,
           unnest($17::bigint[]) AS phase, unnest($18::bigint[]) AS at, unnest($19::bigint[]) AS attempts,
           unnest($20::bigint[]) AS fence, unnest($21::bigint[]) AS runner, unnest($22::bigint[]) AS started_at,
           unnest($23::bigint[]) AS chain, unnest($24::bigint[]) AS place, unnest($25::text[]) AS cause,
           unnest($26::bigint[]) AS reason, unnest($27::bytea[]) AS error, unnest($28::bigint[]) AS failed_at,
           unnest($29::bigint[]) AS expires_at, unnest($30::bytea[]) AS progress, unnest($31::bigint[]) AS wait,
           unnest($32::text[]) AS waits_for, unnest($33::bigint[]) AS old_phase, unnest($34::bigint[]) AS old_fence,
           unnest($35::text[]) AS old_cause, unnest($36::text[]) AS old_waits_for
)
-- if requests
, new_requests AS (
    INSERT INTO items
    SELECT unnest($6::bigint[]), unnest($7::bytea[]), unnest($8::bigint[]), unnest($9::bytea[]), unnest($10::bytea[]),
           unnest($11::bytea[]), unnest($12::bytea[]), unnest($13::bigint[])
)
-- if updated
, updated AS (
    UPDATE unfinished s
    SET phase = c.phase, at = c.at, attempts = c.attempts, runner = c.runner, started_at = c.started_at,
        cause = c.cause, reason = c.reason, error = c.error, failed_at = c.failed_at, expires_at = c.expires_at,
        progress = coalesce(c.progress, s.progress), wait = c.wait, waits_for = c.waits_for
    FROM changes c
    WHERE c.old_phase NOT IN (4, 5) AND c.phase NOT IN (4, 5)
      AND s.seq = ANY (ARRAY[c.seq]) AND s.fence = c.old_fence AND s.phase + 0 = c.old_phase
    RETURNING c.nth
)
-- if left_unfinished
, left_unfinished AS (
    DELETE FROM unfinished s USING changes c
    WHERE c.old_phase NOT IN (4, 5) AND coalesce(c.phase, 4) IN (4, 5)
      AND s.seq = ANY (ARRAY[c.seq]) AND s.fence = c.old_fence AND s.phase + 0 = c.old_phase
    RETURNING c.nth
)
-- if left_finished
, left_finished AS (
    DELETE FROM finished s USING changes c
    WHERE c.old_phase IN (4, 5) AND s.seq = ANY (ARRAY[c.seq]) AND s.fence = c.old_fence AND s.phase = c.old_phase
    RETURNING c.nth
)
-- always
-- These are the changes whose rows are no longer as they were read. Everything below skips them.
, stale AS (
    SELECT '{}'::bigint[]
-- if old_states
    || ARRAY(SELECT nth FROM changes WHERE old_phase IS NOT NULL
-- if updated
             EXCEPT TABLE updated
-- if left_unfinished
             EXCEPT TABLE left_unfinished
-- if left_finished
             EXCEPT TABLE left_finished
-- if old_states
    )
-- always
)
-- if new_unfinished
, new_unfinished AS (
    INSERT INTO unfinished
    SELECT seq, queue, target, phase, at, attempts, fence, runner, started_at, chain, place, cause, reason, error,
           failed_at, expires_at, progress, wait, waits_for
    FROM changes WHERE nth <> ALL ((TABLE stale)::bigint[]) AND phase NOT IN (4, 5) AND coalesce(old_phase, 4) IN (4, 5)
)
-- if new_finished
, new_finished AS (
    INSERT INTO finished
    SELECT seq, queue, target, phase, at, attempts, fence, runner, started_at, chain, place, cause, reason, error,
           failed_at, expires_at, progress, wait, waits_for
    FROM changes WHERE nth <> ALL ((TABLE stale)::bigint[]) AND phase IN (4, 5)
)
-- if deleted
, deleted_requests AS (
    DELETE FROM items
    WHERE seq = ANY (ARRAY(SELECT seq FROM changes WHERE nth <> ALL ((TABLE stale)::bigint[]) AND phase IS NULL))
)
-- if claims
, claims AS MATERIALIZED (
    SELECT generate_series(0, cardinality($37::text[]) - 1)::bigint AS nth, unnest($37) AS queue,
           unnest($38::text[]) AS target, unnest($39::text[]) AS waits_for, unnest($40::bigint[]) AS due_from,
           unnest($41::bigint[]) AS wanted
)
, due AS MATERIALIZED (
    SELECT c.nth, s.* FROM claims c, LATERAL (
        SELECT * FROM unfinished
        WHERE c.waits_for IS NULL AND phase = 0 AND queue = c.queue AND target = c.target AND at BETWEEN c.due_from AND $3
        ORDER BY at, seq LIMIT c.wanted FOR UPDATE SKIP LOCKED) s
    UNION ALL
    SELECT c.nth, s.* FROM claims c, LATERAL (
        SELECT * FROM unfinished
        WHERE phase = 6 AND queue = c.queue AND target = c.target AND waits_for = c.waits_for AND at BETWEEN c.due_from AND $3
        ORDER BY at, seq LIMIT c.wanted FOR UPDATE SKIP LOCKED) s
)
, claimed AS (
    UPDATE unfinished SET phase = 1, runner = $2, started_at = $3, attempts = attempts + 1, fence = fence + 2
    WHERE seq = ANY (ARRAY(SELECT seq FROM due))
)
-- always
-- The node has added up its changes as if none were stale. If $5 is true, a row is written even if nothing has changed.
, counted AS (
    INSERT INTO counts
    SELECT $1, queue, target, coalesce(waits_for, ''), phase, coalesce(cause, ''), sum(n) FROM (
        SELECT unnest($42::text[]), unnest($43::text[]), unnest($44::text[]), unnest($45::bigint[]), unnest($46::text[]),
               unnest($47::bigint[])
-- if old_states
        UNION ALL
        SELECT queue, target, undone.waits_for, undone.phase, CASE WHEN undone.phase NOT IN (4, 5) THEN undone.cause END, n
        FROM changes c,
             LATERAL (VALUES (old_waits_for, old_phase, old_cause, 1), (c.waits_for, c.phase, c.cause, -1))
                 AS undone (waits_for, phase, cause, n)
        WHERE (TABLE stale) <> '{}' AND nth = ANY ((TABLE stale)::bigint[]) AND undone.phase IS NOT NULL
-- if claims
        UNION ALL SELECT queue, target, waits_for, phase, cause, -1 FROM due
        UNION ALL SELECT queue, target, waits_for, 1, cause, 1 FROM due
-- always
    ) AS each_row (queue, target, waits_for, phase, cause, n)
    GROUP BY 2, 3, 4, 5, 6 HAVING sum(n) <> 0 OR $5
    ON CONFLICT (slot, queue, target, waits_for, phase, cause) DO UPDATE SET n = counts.n + excluded.n
)
-- There is a row for each stale change, for each claim's next due time, and for each claimed item as it was before.
SELECT * FROM (
    SELECT unnest((TABLE stale)) AS stale_change, NULL::bigint AS claim, NULL::bigint AS next_due
-- if claims
    UNION ALL
    SELECT NULL, nth, CASE WHEN c.waits_for IS NULL
        THEN (SELECT at FROM unfinished WHERE phase = 0 AND queue = c.queue AND target = c.target AND at > $3
              ORDER BY at LIMIT 1)
        ELSE (SELECT at FROM unfinished
              WHERE phase = 6 AND queue = c.queue AND target = c.target AND waits_for = c.waits_for AND at > $3
              ORDER BY at LIMIT 1) END
    FROM claims c
-- always
) AS notes
-- if claims
FULL JOIN (
    SELECT nth, s.seq, queue, target, phase, at, attempts, fence, runner, started_at, chain, place, cause, reason, error,
           failed_at, expires_at, CASE WHEN size <= $4 THEN coalesce(progress, '') END, wait, waits_for,
           i.seq, secret, created_at, dedupe, order_key, head, CASE WHEN size <= $4 THEN body END, checksum, size
    FROM due s JOIN items i ON i.seq = ANY (ARRAY[s.seq]),
         LATERAL (SELECT length(body)::bigint + coalesce(length(progress), 0) AS size) AS measured
) AS claimed_items ON false;

-- name: lock_keys
-- The numbers are written into the text, so that this can share a trip with BEGIN. The first is "RAIN" in ASCII.
SELECT count(pg_advisory_xact_lock(1380010318, stripe)) FROM unnest('{stripes}'::int[]) AS stripe;

-- name: find_keys
-- As a join, this would let the planner read the whole of a partial index.
SELECT * FROM (SELECT key, (SELECT seq FROM items WHERE dedupe = key) AS seq FROM unnest($1) AS key OFFSET 0) AS found
WHERE seq IS NOT NULL;

-- name: read_chains
-- For each chain: its last place, the last place that a cancelled item holds, and its first two items.
SELECT key,
       (SELECT place FROM unfinished WHERE chain = key AND place IS NOT NULL ORDER BY place DESC LIMIT 1),
       (SELECT place FROM finished WHERE chain = key AND place IS NOT NULL ORDER BY place DESC LIMIT 1),
       front.*
FROM unnest($1) AS key LEFT JOIN LATERAL (
    SELECT seq, queue, target, phase, at, attempts, fence, runner, started_at, chain, place, cause, reason, error,
           failed_at, expires_at, NULL::bytea, wait, waits_for
    FROM unfinished WHERE chain = key ORDER BY place, seq LIMIT 2) AS front ON true;

-- name: lock_next_in_chain
SELECT seq, queue, target, phase, at, attempts, fence, runner, started_at, chain, place, cause, reason, error,
       failed_at, expires_at, NULL::bytea, wait, waits_for
FROM unfinished WHERE chain = $1 AND place > $2 ORDER BY place, seq LIMIT 1 FOR UPDATE;

-- name: read_outlines
SELECT seq, chain, coalesce(length(progress), 0)::bigint FROM unfinished WHERE seq = ANY ($1)
UNION ALL
SELECT seq, chain, coalesce(length(progress), 0) FROM finished WHERE seq = ANY ($1);

-- name: lock_states
SELECT seq, queue, target, phase, at, attempts, fence, runner, started_at, chain, place, cause, reason, error,
       failed_at, expires_at, NULL::bytea, wait, waits_for
FROM unfinished WHERE seq = ANY ($1) FOR UPDATE;

-- name: lock_items
WITH not_running AS (SELECT * FROM unfinished WHERE seq = ANY ($1) AND phase <> 1 FOR UPDATE),
ended AS (SELECT * FROM finished WHERE seq = ANY ($1) FOR UPDATE)
SELECT i.seq, secret, created_at, dedupe, order_key, s.*
FROM (TABLE not_running UNION ALL TABLE ended) s JOIN items i ON i.seq = ANY (ARRAY[s.seq]);

-- name: lock_expired
SELECT seq, queue, target, phase, at, attempts, fence, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
       waits_for
FROM finished WHERE expires_at <= $1 ORDER BY expires_at LIMIT $2 FOR UPDATE SKIP LOCKED;

-- name: read_claimed_by
SELECT seq, queue, target, phase, at, attempts, fence, runner, started_at, chain, place, cause, reason, error,
       failed_at, expires_at, NULL::bytea, wait, waits_for
FROM unfinished WHERE phase = 1 AND runner = $1;

-- name: clear_places_before
UPDATE finished SET place = NULL WHERE chain = $1 AND place < $2;

-- name: replace_body
UPDATE items SET body = $2, checksum = (coalesce(checksum, 0) >> 32 << 32) | $3 WHERE seq = $1;

-- name: save_progress_if_current
UPDATE unfinished SET progress = $3 WHERE seq = $1 AND fence = $2 AND phase + 0 = 1 RETURNING seq;

-- name: read_items
-- Progress of over $2 bytes is left out. $3 is 1 for the head too, and 2 for the head and the body.
SELECT s.seq, queue, target, phase, at, attempts, fence, runner, started_at, chain, place, cause, reason, error,
       failed_at, expires_at, CASE WHEN coalesce(length(progress), 0) <= $2 THEN coalesce(progress, '') END, wait,
       waits_for, i.seq, i.secret, created_at, dedupe, order_key,
       CASE WHEN $3 >= 1 THEN head END, CASE WHEN $3 = 2 THEN body END, CASE WHEN $3 = 2 THEN checksum END,
       length(body)::bigint + coalesce(length(progress), 0), blocker.*
FROM (SELECT * FROM unfinished WHERE seq = ANY ($1) UNION ALL SELECT * FROM finished WHERE seq = ANY ($1)) s
JOIN items i ON i.seq = ANY (ARRAY[s.seq])
LEFT JOIN LATERAL (
    SELECT seq, (SELECT secret FROM items WHERE seq = first.seq) FROM unfinished first
    WHERE s.phase = 2 AND chain = s.chain ORDER BY place, seq LIMIT 1) AS blocker ON true;

-- name: read_sizes
SELECT seq, length(body)::bigint + coalesce((SELECT length(progress) FROM unfinished WHERE seq = i.seq),
                                            (SELECT length(progress) FROM finished WHERE seq = i.seq), 0)
FROM items i WHERE seq = ANY ($1);

-- name: read_still_pending
SELECT seq FROM unfinished WHERE seq = ANY ($1) AND phase <> 3;

-- name: read_expired_broken
SELECT seq FROM unfinished WHERE expires_at <= $1 ORDER BY expires_at LIMIT $2;

-- name: read_due
-- $1 queue, $2 target, $3 the connector that the lane waits for, $4 to $5 the due times, $6 how many.
(SELECT seq FROM unfinished WHERE $3 IS NULL AND phase = 0 AND queue = $1 AND target = $2 AND at BETWEEN $4 AND $5
 ORDER BY at, seq LIMIT $6)
UNION ALL
(SELECT seq FROM unfinished WHERE phase = 6 AND queue = $1 AND target = $2 AND waits_for = $3 AND at BETWEEN $4 AND $5
 ORDER BY at, seq LIMIT $6);

-- name: read_counts
-- The last column is the earliest due time.
SELECT queue, target, nullif(waits_for, ''), phase, n, CASE phase
    WHEN 0 THEN (SELECT at FROM unfinished s WHERE s.phase = 0 AND s.queue = c.queue AND s.target = c.target
                 ORDER BY at LIMIT 1)
    WHEN 6 THEN (SELECT at FROM unfinished s
                 WHERE s.phase = 6 AND s.queue = c.queue AND s.target = c.target AND s.waits_for = c.waits_for
                 ORDER BY at LIMIT 1)
END
FROM (SELECT queue, target, waits_for, phase, sum(n)::bigint AS n FROM counts GROUP BY 1, 2, 3, 4) AS c
WHERE n <> 0;

-- name: read_causes
-- Waiting and parked items are counted together.
WITH by_phase AS (
    SELECT queue, cause, phase, sum(n) AS n FROM counts
    WHERE cause <> '' AND phase IN (0, 3, 6) GROUP BY 1, 2, 3 HAVING sum(n) > 0 ORDER BY phase = 3 DESC, 4 DESC LIMIT 2 * $1),
with_times AS (
    SELECT *,
        (SELECT failed_at FROM unfinished s WHERE s.queue = c.queue AND s.cause = c.cause AND s.phase = c.phase
         AND failed_at IS NOT NULL ORDER BY failed_at LIMIT 1) AS first,
        (SELECT failed_at FROM unfinished s WHERE s.queue = c.queue AND s.cause = c.cause AND s.phase = c.phase
         AND failed_at IS NOT NULL ORDER BY failed_at DESC LIMIT 1) AS last
    FROM by_phase c)
SELECT queue, (phase = 3)::int::bigint, cause, sum(n)::bigint, coalesce(min(first), 0), coalesce(max(last), 0)
FROM with_times GROUP BY 1, 2, 3 ORDER BY 2 DESC, 4 DESC, 3 LIMIT $1;

-- name: count_blocking_keys
SELECT queue, count(*)
FROM (SELECT queue, chain, place FROM unfinished WHERE phase = 3 ORDER BY seq DESC LIMIT 5000) AS broken
WHERE (SELECT 1 FROM unfinished s WHERE s.chain = broken.chain AND s.place > broken.place LIMIT 1) = 1
GROUP BY 1;

-- name: compact_counts
-- Gathers each cause's rows into the slot $1, and drops those that come to nothing.
WITH gathered AS (
    DELETE FROM counts WHERE (slot, queue, target, waits_for, phase, cause) IN (
        SELECT slot, queue, target, waits_for, phase, cause FROM counts WHERE cause <> '' AND (n = 0 OR slot <> $1)
        FOR UPDATE SKIP LOCKED)
    RETURNING *)
INSERT INTO counts
SELECT $1, queue, target, waits_for, phase, cause, sum(n) FROM gathered GROUP BY 2, 3, 4, 5, 6 HAVING sum(n) <> 0
ON CONFLICT (slot, queue, target, waits_for, phase, cause) DO UPDATE SET n = counts.n + excluded.n;

-- name: scan
-- A search is put together from this, one `rows_` part, and the `filter_` parts that it needs.
-- $1 to $2 are the sequence numbers to look through, and $3 is how many to find.
SELECT * FROM (
    SELECT s.seq FROM {rows} AND s.seq BETWEEN $1 AND $2 {filters} ORDER BY seq {direction} LIMIT $3) AS part;

-- name: scan_window_end
SELECT seq FROM {rows} AND s.seq BETWEEN $1 AND $2 ORDER BY seq {direction} LIMIT 1 OFFSET $3;

-- name: scan_key
SELECT count(*), min(seq), max(seq) FROM (
    SELECT seq FROM items WHERE order_key = $4 AND seq BETWEEN $1 AND $2 ORDER BY seq {direction} LIMIT $3) AS found
HAVING count(*) > 0;

-- name: scan_out_of_step
-- The condition must be written just as it is in the index items_out_of_step.
SELECT min(seq + 0), max(seq + 0) FROM items
WHERE (seq >> 21) + 1577836800000 - created_at NOT BETWEEN -1000 AND 1000 AND created_at >= $1 AND created_at < $2;

-- name: rows_keyed
items s WHERE s.order_key IS NOT NULL

-- name: filter_key
s.seq = ANY (ARRAY(SELECT seq FROM items WHERE order_key = $4 AND seq BETWEEN $1 AND $2))

-- name: filter_queue
s.queue || '' = $5

-- name: filter_service
s.target || '' = $6

-- name: filter_connector
s.target || '' = $7

-- name: filter_exact_cause
s.cause || '' = $8

-- name: filter_cause
strpos(lower(s.cause), lower($9)) > 0

-- name: filter_reason
s.reason = $10

-- name: filter_since
(SELECT created_at FROM items i WHERE i.seq = s.seq) >= $11

-- name: filter_until
(SELECT created_at FROM items i WHERE i.seq = s.seq) < $12

-- name: filter_text_in_cause
strpos(lower(s.cause), lower($13)) > 0

-- name: filter_text_in_error_or_body
(strpos(lower(encode(s.error, 'escape') COLLATE "C"), encode($14, 'escape')) > 0
 OR (SELECT strpos(lower(encode(body, 'escape') COLLATE "C"), encode($14, 'escape')) FROM items i WHERE i.seq = s.seq) > 0)

-- name: read_clock
SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint;

-- name: find_stranded
-- Looks at $2 items after the item $1. Returns the last of them, and how many were made due at a time after $3.
SELECT max(seq), count(*) FILTER (WHERE phase <> 3 AND at - wait > $3)
FROM (SELECT seq, phase, at, wait FROM unfinished WHERE seq > $1 ORDER BY seq LIMIT $2) AS part;

-- name: remember_corrections
-- $1 to $2 are the items, $3 is the time now, and $4 is the least change that counts as a step of the clock.
INSERT INTO corrections SELECT seq, at - wait, at, $3 + wait FROM unfinished
WHERE seq > $1 AND seq <= $2 AND phase <> 3 AND at - wait > $3 + $4 AND wait > $4
ON CONFLICT (seq) DO UPDATE SET corrected_at = excluded.corrected_at;

-- name: correct_due_times
UPDATE unfinished SET at = $3 + wait WHERE seq > $1 AND seq <= $2 AND phase <> 3 AND at - wait > $3 + $4 RETURNING seq;

-- name: find_correction_to_undo
SELECT seq FROM corrections WHERE set_at <= $1 LIMIT 1;

-- name: undo_corrections
UPDATE unfinished s SET at = c.original_at FROM corrections c
WHERE c.set_at <= $1 AND s.seq = ANY (ARRAY[c.seq]) AND at = c.corrected_at AND phase <> 3;

-- name: forget_corrections
DELETE FROM corrections WHERE set_at <= $1;

-- name: correct_leases
UPDATE nodes SET expires_at = now + expires_at - seen_at, seen_at = now
FROM (SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint AS now) AS clock
WHERE seen_at > now + $1;

-- name: forget_old_nodes
-- Removes the run $1, and those last seen before $2. A start of the node $3 whose lease ended before $4 is no longer listed.
WITH gone AS (DELETE FROM nodes WHERE run = $1 OR seen_at < $2)
UPDATE nodes SET expires_at = 0 WHERE name = $3 AND expires_at < $4 AND run <> $1 AND seen_at >= $2;

-- name: read_slots
SELECT slot, expires_at FROM nodes ORDER BY seen_at;

-- name: add_node
-- It takes the slot $2 from any node that had it.
INSERT INTO nodes VALUES ($1, $2, $3, $4, $4 + $5, '', 0)
ON CONFLICT (slot) DO UPDATE SET run = $1, name = $3, seen_at = $4, expires_at = $4 + $5, report = '', renewals = 0;

-- name: read_highest_seq
SELECT seq FROM items ORDER BY seq DESC LIMIT 1;

-- name: renew_lease
-- Returns the number of renewals as it was before this statement.
INSERT INTO nodes SELECT $1, $2, $3, now, now + $4, $5, $6
FROM (SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint AS now) AS clock
ON CONFLICT (run) DO UPDATE SET seen_at = excluded.seen_at, expires_at = excluded.expires_at, report = excluded.report,
                                renewals = greatest(nodes.renewals, excluded.renewals)
RETURNING (SELECT renewals FROM nodes WHERE run = $1);

-- name: remove_node
DELETE FROM nodes WHERE run = $1;

-- name: read_other_nodes
SELECT run, name, seen_at, expires_at - now, report
FROM nodes, (SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint AS now) AS clock
WHERE run <> $1 AND expires_at > now - $2 ORDER BY name;

-- name: read_orphans
-- A step of the clock ends every lease at once, so there are none unless the lease of the run $1 is still good.
WITH live AS (SELECT run FROM nodes WHERE expires_at > (extract(epoch FROM clock_timestamp()) * 1000)::bigint)
SELECT seq, fence, (SELECT name FROM nodes WHERE run = runner) FROM unfinished
WHERE phase = 1 AND runner NOT IN (TABLE live) AND $1 IN (TABLE live)
ORDER BY seq LIMIT $2;

-- name: end_frozen_transactions
-- A node is frozen if it has not renewed its lease for $1 milliseconds.
WITH silent AS (
    SELECT name FROM nodes GROUP BY 1 HAVING max(seen_at) < extract(epoch FROM clock_timestamp()) * 1000 - $1),
frozen AS MATERIALIZED (
    SELECT pid, name FROM silent JOIN pg_stat_activity ON application_name = left('raincheckd ' || name, 63)
    WHERE datname = current_database() AND usename = current_user AND wait_event_type = 'Client'
      AND xact_start IS NOT NULL AND state_change < clock_timestamp() - interval '1 s')
SELECT name FROM frozen WHERE pg_terminate_backend(pid);

-- name: notify_nodes
SELECT 1::bigint FROM pg_notify($1, $2);

-- name: read_vitals
-- The size of the database, and the age and owner of the transaction that has held vacuum back longest.
SELECT pg_database_size(current_database()), oldest.* FROM (SELECT) AS always LEFT JOIN (
    SELECT (extract(epoch FROM clock_timestamp() - xact_start) * 1000)::bigint,
           format('process %s (%s, user %s)', pid, application_name, usename)
    FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND xact_start IS NOT NULL
      AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL)
    ORDER BY xact_start LIMIT 1) AS oldest ON true;

-- name: read_settings
SELECT name, value, at FROM settings;

-- name: set_setting
INSERT INTO settings VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET value = $2, at = $3;

-- name: delete_settings
DELETE FROM settings WHERE starts_with(name, $1) AND at < $2;

-- name: take_turn
-- A turn that was taken while the clock was more than $3 ahead keeps back no other turn.
INSERT INTO settings VALUES ($1, '', $2) ON CONFLICT (name) DO UPDATE SET at = $2
WHERE settings.at < $2 OR (settings.at > $2 AND settings.at > extract(epoch FROM clock_timestamp()) * 1000 + $3)
RETURNING at;

-- name: add_audit_entry
INSERT INTO audit (at, who, node, action, target) VALUES ($1, $2, $3, $4, $5);

-- name: read_audit
SELECT at, who, node, action, target FROM audit ORDER BY id DESC LIMIT $1;

-- name: trim_audit
DELETE FROM audit WHERE id <= (SELECT max(id) FROM audit) - $1;

-- name: mark_unreadable
-- Long values are kept apart from their rows, so the rows themselves are sound, and claims need not pass over them.
INSERT INTO unreadable SELECT unnest($1) ON CONFLICT DO NOTHING RETURNING seq;

-- name: count_unreadable
SELECT count(*) FROM unreadable u WHERE EXISTS (SELECT FROM items WHERE seq = u.seq);

-- name: inspect_seqs
-- The `inspect_` statements also run on a store of format 1, whose tables lack their last columns.
SELECT seq FROM {table} WHERE seq >= $1 ORDER BY seq LIMIT $2;

-- name: inspect_requests
SELECT * FROM items WHERE seq = ANY ($1) AND length(body) <= $2;

-- name: inspect_states
SELECT * FROM {table} WHERE seq = ANY ($1) AND coalesce(length(progress), 0) <= $2;

-- Every statement that runs on SQLite. The schema explains the columns.
--
-- Phases: 0 waiting, 1 running, 2 blocked, 3 broken, 4 succeeded, 5 cancelled, 6 parked.
-- A list is passed as a JSON array. A unary plus, as in `+phase`, keeps the planner from using an index on that column.
-- Any failure rolls the whole transaction back, so `OR ROLLBACK` spares SQLite a journal for each statement.
-- Where a statement has NULL in place of `progress`, that column may be long or damaged and is not needed.

-- name: insert_request
INSERT OR ROLLBACK INTO items VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8);

-- name: delete_request
DELETE FROM items WHERE seq = ?1;

-- name: insert_unfinished
INSERT OR ROLLBACK INTO unfinished
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18, ?19);

-- name: insert_finished
INSERT OR ROLLBACK INTO finished
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18, ?19);

-- name: update_unfinished_if_current
-- ?20 and ?21 are the phase and the fence that the row must still have.
UPDATE OR ROLLBACK unfinished
SET phase = ?4, at = ?5, attempts = ?6, runner = ?8, started_at = ?9, cause = ?12, reason = ?13, error = ?14,
    failed_at = ?15, expires_at = ?16, progress = coalesce(?17, progress), wait = ?18, waits_for = ?19
WHERE seq = ?1 AND +phase = ?20 AND fence = ?21;

-- name: delete_unfinished_if_current
DELETE FROM unfinished WHERE seq = ?1 AND +phase = ?2 AND fence = ?3;

-- name: delete_finished_if_current
DELETE FROM finished WHERE seq = ?1 AND phase = ?2 AND fence = ?3;

-- name: read_due
-- ?1 queue, ?2 target, ?3 the connector that the lane waits for, ?4 to ?5 the due times, ?6 how many.
SELECT seq FROM (
    SELECT seq, at FROM unfinished
    WHERE ?3 IS NULL AND phase = 0 AND queue = ?1 AND target = ?2 AND at BETWEEN ?4 AND ?5 AND +seq NOT IN unreadable
    ORDER BY at, seq LIMIT +?6)
UNION ALL
SELECT seq FROM (
    SELECT seq, at FROM unfinished
    WHERE phase = 6 AND queue = ?1 AND target = ?2 AND waits_for = ?3 AND at BETWEEN ?4 AND ?5
      AND +seq NOT IN unreadable
    ORDER BY at, seq LIMIT +?6);

-- name: read_next_due
-- The lane is as in read_due. ?4 is the time now.
SELECT CASE WHEN ?3 IS NULL
    THEN (SELECT min(at) FROM unfinished WHERE phase = 0 AND queue = ?1 AND target = ?2 AND at > ?4)
    ELSE (SELECT min(at) FROM unfinished WHERE phase = 6 AND queue = ?1 AND target = ?2 AND waits_for = ?3 AND at > ?4)
END;

-- name: read_for_claim
-- An item of over ?2 bytes comes without its body and progress.
SELECT s.seq, queue, target, phase, at, attempts, fence, runner, started_at, chain, place, cause, reason, error,
       failed_at, expires_at,
       CASE WHEN length(body) + coalesce(length(progress), 0) <= ?2 THEN coalesce(progress, x'') END, wait, waits_for,
       i.seq, secret, created_at, dedupe, order_key, head,
       CASE WHEN length(body) + coalesce(length(progress), 0) <= ?2 THEN body END, checksum,
       length(body) + coalesce(length(progress), 0)
FROM unfinished s CROSS JOIN items i
WHERE s.seq = ?1 AND i.seq = ?1;

-- name: claim
UPDATE OR ROLLBACK unfinished SET phase = 1, runner = ?2, started_at = ?3, attempts = attempts + 1, fence = fence + 2
WHERE seq = ?1;

-- name: add_to_count
-- There is only one node, so the slot is always 0.
INSERT OR ROLLBACK INTO counts VALUES (0, ?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET n = n + excluded.n;

-- name: find_keys
SELECT dedupe, seq FROM json_each(?1) CROSS JOIN items WHERE dedupe = unhex(value);

-- name: read_chains
-- For each chain: its last place, the last place that a cancelled item holds, and its first two items.
SELECT value,
       (SELECT max(place) FROM unfinished WHERE chain = value),
       (SELECT max(place) FROM finished WHERE chain = value AND place IS NOT NULL),
       seq, queue, target, phase, at, attempts, fence, runner, started_at, chain, place, cause, reason, error,
       failed_at, expires_at, NULL, wait, waits_for
FROM json_each(?1)
LEFT JOIN unfinished ON seq IN (SELECT seq FROM unfinished WHERE chain = value ORDER BY place, seq LIMIT 2);

-- name: lock_next_in_chain
SELECT seq, queue, target, phase, at, attempts, fence, runner, started_at, chain, place, cause, reason, error,
       failed_at, expires_at, NULL, wait, waits_for
FROM unfinished WHERE chain = ?1 AND place > ?2 ORDER BY place, seq LIMIT 1;

-- name: read_outlines
WITH wanted AS (SELECT value FROM json_each(?1) WHERE value NOT IN unreadable)
SELECT seq, chain, coalesce(length(progress), 0) FROM wanted CROSS JOIN unfinished WHERE seq = value
UNION ALL
SELECT seq, chain, coalesce(length(progress), 0) FROM wanted CROSS JOIN finished WHERE seq = value;

-- name: lock_states
SELECT seq, queue, target, phase, at, attempts, fence, runner, started_at, chain, place, cause, reason, error,
       failed_at, expires_at, NULL, wait, waits_for
FROM json_each(?1) CROSS JOIN unfinished WHERE seq = value;

-- name: lock_items
WITH wanted AS (SELECT DISTINCT value FROM json_each(?1) WHERE value NOT IN unreadable),
states AS (
    SELECT s.* FROM wanted CROSS JOIN unfinished s WHERE seq = value AND phase <> 1
    UNION ALL
    SELECT s.* FROM wanted CROSS JOIN finished s WHERE seq = value)
SELECT i.seq, secret, created_at, dedupe, order_key, s.* FROM states s CROSS JOIN items i WHERE i.seq = s.seq;

-- name: lock_expired
SELECT seq, queue, target, phase, at, attempts, fence, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
       waits_for
FROM finished WHERE expires_at <= ?1 ORDER BY expires_at LIMIT +?2;

-- name: read_claimed_by
SELECT seq, queue, target, phase, at, attempts, fence, runner, started_at, chain, place, cause, reason, error,
       failed_at, expires_at, NULL, wait, waits_for
FROM unfinished WHERE phase = 1 AND runner = ?1;

-- name: clear_places_before
UPDATE finished SET place = NULL WHERE chain = ?1 AND place < ?2;

-- name: replace_body
UPDATE items SET body = ?2, checksum = (coalesce(checksum, 0) >> 32 << 32) | ?3 WHERE seq = ?1;

-- name: save_progress_if_current
UPDATE unfinished SET progress = ?3 WHERE seq = ?1 AND fence = ?2 AND +phase = 1 RETURNING seq;

-- name: read_items
-- Progress of over ?2 bytes is left out. ?3 is 1 for the head too, and 2 for the head and the body.
WITH states AS (
    SELECT seq, queue, target, phase, at, attempts, fence, runner, started_at, chain, place, cause, reason, error,
           failed_at, expires_at,
           CASE WHEN coalesce(length(progress), 0) <= ?2 THEN coalesce(progress, x'') END AS progress, wait, waits_for
    FROM json_each(?1) CROSS JOIN unfinished WHERE seq = value
    UNION ALL
    SELECT seq, queue, target, phase, at, attempts, fence, runner, started_at, chain, place, cause, reason, error,
           failed_at, expires_at,
           CASE WHEN coalesce(length(progress), 0) <= ?2 THEN coalesce(progress, x'') END, wait, waits_for
    FROM json_each(?1) CROSS JOIN finished WHERE seq = value)
SELECT s.*, i.seq, i.secret, i.created_at, i.dedupe, i.order_key,
       CASE WHEN ?3 >= 1 THEN i.head END, CASE WHEN ?3 = 2 THEN i.body END, CASE WHEN ?3 = 2 THEN i.checksum END,
       length(i.body) + coalesce(length(s.progress), 0), blocker.seq, blocker.secret
FROM states s CROSS JOIN items i ON i.seq = s.seq
LEFT JOIN items blocker ON blocker.seq =
    CASE WHEN s.phase = 2 THEN (SELECT seq FROM unfinished WHERE chain = s.chain ORDER BY place, seq LIMIT 1) END;

-- name: read_sizes
SELECT i.seq, length(body) + coalesce(length(u.progress), length(f.progress), 0)
FROM json_each(?1) CROSS JOIN items i ON i.seq = value
LEFT JOIN unfinished u ON u.seq = value LEFT JOIN finished f ON f.seq = value;

-- name: read_expired_broken
SELECT seq FROM unfinished WHERE expires_at <= ?1 ORDER BY expires_at LIMIT ?2;

-- name: read_counts
-- The phase -1 counts every item that has ever arrived. The last column is the earliest due time.
SELECT queue, target, nullif(waits_for, ''), phase, n, CASE phase
    WHEN 0 THEN (SELECT min(at) FROM unfinished s WHERE s.phase = 0 AND s.queue = c.queue AND s.target = c.target)
    WHEN 6 THEN (SELECT min(at) FROM unfinished s
                 WHERE s.phase = 6 AND s.queue = c.queue AND s.target = c.target AND s.waits_for = c.waits_for)
END
FROM (SELECT queue, target, waits_for, phase, sum(n) AS n FROM counts GROUP BY 1, 2, 3, 4) AS c
WHERE n <> 0;

-- name: read_causes
-- Waiting and parked items are counted together.
WITH by_phase AS (
    SELECT queue, cause, phase, sum(n) AS n FROM counts
    WHERE cause <> '' AND phase IN (0, 3, 6) GROUP BY 1, 2, 3 HAVING sum(n) > 0 ORDER BY phase = 3 DESC, 4 DESC LIMIT 2 * ?1),
with_times AS (
    SELECT *,
        (SELECT min(failed_at) FROM unfinished s WHERE s.queue = c.queue AND s.cause = c.cause AND s.phase = c.phase) AS first,
        (SELECT max(failed_at) FROM unfinished s WHERE s.queue = c.queue AND s.cause = c.cause AND s.phase = c.phase) AS last
    FROM by_phase c)
SELECT queue, phase = 3, cause, sum(n), coalesce(min(first), 0), coalesce(max(last), 0)
FROM with_times GROUP BY 1, 2, 3 ORDER BY 2 DESC, 4 DESC, 3 LIMIT ?1;

-- name: count_blocking_keys
SELECT queue, count(*)
FROM (SELECT queue, chain, place FROM unfinished WHERE phase = 3 ORDER BY seq DESC LIMIT 5000) AS broken
WHERE EXISTS (SELECT 1 FROM unfinished s WHERE s.chain = broken.chain AND s.place > broken.place)
GROUP BY 1;

-- name: compact_counts
DELETE FROM counts WHERE cause <> '' AND n = 0;

-- name: scan
-- A search is put together from this, one `rows_` part, and the `filter_` parts that it needs.
-- ?1 to ?2 are the sequence numbers to look through, and ?3 is how many to find.
SELECT * FROM (
    SELECT s.seq FROM {rows} AND s.seq BETWEEN ?1 AND ?2 {filters} ORDER BY seq {direction} LIMIT ?3) AS part;

-- name: scan_window_end
SELECT seq FROM {rows} AND s.seq BETWEEN ?1 AND ?2 ORDER BY seq {direction} LIMIT 1 OFFSET ?3;

-- name: scan_key
SELECT count(*), min(seq), max(seq) FROM (
    SELECT seq FROM items INDEXED BY items_keyed
    WHERE order_key = ?4 AND seq BETWEEN ?1 AND ?2 ORDER BY seq {direction} LIMIT ?3)
HAVING count(*) > 0;

-- name: scan_out_of_step
-- The condition must be written just as it is in the index items_out_of_step.
SELECT min(+seq), max(+seq) FROM items
WHERE (seq >> 21) + 1577836800000 - created_at NOT BETWEEN -1000 AND 1000 AND created_at >= ?1 AND created_at < ?2;

-- name: rows_keyed
items s INDEXED BY items_keyed WHERE s.order_key IS NOT NULL

-- name: filter_key
s.seq IN (SELECT seq FROM items INDEXED BY items_keyed WHERE order_key = ?4 AND seq BETWEEN ?1 AND ?2)

-- name: filter_queue
+s.queue = ?5

-- name: filter_service
+s.target = ?6

-- name: filter_connector
+s.target = ?7

-- name: filter_exact_cause
+s.cause = ?8

-- name: filter_cause
instr(lower(s.cause), lower(?9)) > 0

-- name: filter_reason
s.reason = ?10

-- name: filter_since
(SELECT created_at FROM items i WHERE i.seq = s.seq) >= ?11

-- name: filter_until
(SELECT created_at FROM items i WHERE i.seq = s.seq) < ?12

-- name: filter_text_in_cause
instr(lower(s.cause), lower(?13)) > 0

-- name: filter_text_in_error_or_body
(instr(CAST(lower(s.error) AS BLOB), ?14) > 0
 OR (SELECT instr(CAST(lower(body) AS BLOB), ?14) FROM items i WHERE i.seq = s.seq) > 0)

-- name: read_clock
SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER);

-- name: find_stranded
-- Looks at ?2 items after the item ?1. Returns the last of them, and how many were made due at a time after ?3.
SELECT max(seq), count(*) FILTER (WHERE phase <> 3 AND at - wait > ?3)
FROM (SELECT seq, phase, at, wait FROM unfinished WHERE seq > ?1 ORDER BY seq LIMIT ?2);

-- name: remember_corrections
-- ?1 to ?2 are the items, ?3 is the time now, and ?4 is the least change that counts as a step of the clock.
INSERT INTO corrections SELECT seq, at - wait, at, ?3 + wait FROM unfinished
WHERE seq > ?1 AND seq <= ?2 AND phase <> 3 AND at - wait > ?3 + ?4 AND wait > ?4
ON CONFLICT (seq) DO UPDATE SET corrected_at = excluded.corrected_at;

-- name: correct_due_times
UPDATE unfinished SET at = ?3 + wait WHERE seq > ?1 AND seq <= ?2 AND phase <> 3 AND at - wait > ?3 + ?4 RETURNING seq;

-- name: find_correction_to_undo
SELECT seq FROM corrections WHERE set_at <= ?1 LIMIT 1;

-- name: undo_corrections
UPDATE unfinished SET at = c.original_at FROM corrections c
WHERE c.set_at <= ?1 AND unfinished.seq = c.seq AND at = c.corrected_at AND phase <> 3;

-- name: forget_corrections
DELETE FROM corrections WHERE set_at <= ?1;

-- name: forget_old_nodes
-- This daemon holds the lock file, so every earlier node is dead, whatever its lease says.
DELETE FROM nodes;

-- name: read_slots
SELECT slot, expires_at FROM nodes ORDER BY seen_at;

-- name: add_node
INSERT INTO nodes VALUES (?1, ?2, ?3, ?4, ?4 + ?5, x'', 0);

-- name: read_highest_seq
SELECT max(seq) FROM items;

-- name: read_orphans
-- These are the attempts of earlier starts, whose nodes are no longer listed.
SELECT seq, fence, NULL FROM unfinished
WHERE phase = 1 AND runner <> ?1 AND +seq NOT IN unreadable ORDER BY seq LIMIT ?2;

-- name: read_settings
SELECT name, value, at FROM settings;

-- name: set_setting
INSERT INTO settings VALUES (?1, ?2, ?3) ON CONFLICT (name) DO UPDATE SET value = ?2, at = ?3;

-- name: delete_settings
DELETE FROM settings WHERE substr(name, 1, length(?1)) = ?1 AND at < ?2;

-- name: take_turn
-- A turn that was taken while the clock was more than ?3 ahead keeps back no other turn.
INSERT INTO settings VALUES (?1, '', ?2) ON CONFLICT (name) DO UPDATE SET at = ?2
WHERE at < ?2 OR (at > ?2 AND at > unixepoch('subsec') * 1000 + ?3)
RETURNING at;

-- name: add_audit_entry
INSERT INTO audit (at, who, node, action, target) VALUES (?1, ?2, ?3, ?4, ?5);

-- name: read_audit
SELECT at, who, node, action, target FROM audit ORDER BY id DESC LIMIT ?1;

-- name: trim_audit
DELETE FROM audit WHERE id <= (SELECT max(id) FROM audit) - ?1;

-- name: mark_unreadable
INSERT INTO unreadable SELECT value FROM json_each(?1) WHERE true ON CONFLICT DO NOTHING RETURNING seq;

-- name: count_unreadable
SELECT count(*) FROM unreadable;

-- name: read_space
SELECT page_count * page_size, freelist_count * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size;

-- name: read_blocked
SELECT seq, queue, target, phase, at, attempts, fence, runner, started_at, chain, place FROM unfinished
WHERE phase = 2 GROUP BY chain;

-- name: inspect_seqs
-- The `inspect_` statements also run on a store of format 1, whose tables lack their last columns.
SELECT seq FROM {table} WHERE seq >= ?1 ORDER BY seq LIMIT ?2;

-- name: inspect_requests
SELECT i.* FROM json_each(?1) CROSS JOIN items i WHERE seq = value AND length(body) <= ?2;

-- name: inspect_states
SELECT s.* FROM json_each(?1) CROSS JOIN {table} s WHERE seq = value AND coalesce(length(progress), 0) <= ?2;

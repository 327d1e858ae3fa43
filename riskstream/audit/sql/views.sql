-- riskstream's views, format 1. Columns may be added.

-- The steps have a schema of their own, so that a list of tables shows only what is documented.
CREATE SCHEMA IF NOT EXISTS _internal;

CREATE OR REPLACE VIEW _internal.flows AS
SELECT flow, is_loan, delay_us::BIGINT AS delay_us, maturity_us::BIGINT AS maturity_us,
    sources::VARCHAR[] AS sources
FROM (VALUES {flows}) AS own (flow, is_loan, delay_us, maturity_us, sources);

-- With no file this fails, so that an archive which is not mounted never looks empty.
CREATE OR REPLACE VIEW _internal.audit AS
SELECT key, flow, event_id, event_time, decided_at, outcome, score, model, record, "offset",
    filename, file_row_number
FROM read_parquet({audit}, filename = true, file_row_number = true)
WHERE key IS NOT NULL;

-- These two folders may have no file yet, so each is joined to an empty table with its columns.
CREATE OR REPLACE VIEW _internal.labels AS
SELECT key, flow, event_id, bad, time, kind, source, received_at, filename, file_row_number
FROM (
    SELECT NULL::BIGINT AS key, NULL::VARCHAR AS flow, NULL::VARCHAR AS event_id,
        NULL::BOOLEAN AS bad, NULL::TIMESTAMPTZ AS time, NULL::VARCHAR AS kind,
        NULL::VARCHAR AS source, NULL::TIMESTAMPTZ AS received_at, NULL::VARCHAR AS filename,
        NULL::BIGINT AS file_row_number
    WHERE false
    UNION ALL BY NAME
    FROM read_parquet({labels}, allow_empty = true, filename = true, file_row_number = true)
)
WHERE key IS NOT NULL;

CREATE OR REPLACE VIEW _internal.verdicts AS
SELECT DISTINCT ON (key, sequence) key, flow, event_id, sequence, outcome, "by", decided_at,
    record::JSON AS record, (record ->> 'overrides') IS NOT NULL AS is_override
FROM (
    SELECT NULL::BIGINT AS key, NULL::VARCHAR AS flow, NULL::VARCHAR AS event_id,
        NULL::INTEGER AS sequence, NULL::VARCHAR AS outcome, NULL::VARCHAR AS "by",
        NULL::TIMESTAMPTZ AS decided_at, NULL::VARCHAR AS record
    WHERE false
    UNION ALL BY NAME
    FROM read_parquet({verdicts}, allow_empty = true)
)
WHERE key IS NOT NULL;

-- The record that was published first stands. A pack's name does not place it among its day's
-- files, so within a day that goes by the offset. Few ids repeat, and only those are sorted.
CREATE OR REPLACE VIEW _internal.repeats AS
SELECT filename, file_row_number,
    row_number() OVER (PARTITION BY key, event_time ORDER BY published) AS of_event,
    row_number() OVER (PARTITION BY key ORDER BY published) AS of_id
FROM (
    SELECT key, event_time, filename, file_row_number,
        (parse_dirpath(filename), "offset", filename, file_row_number) AS published
    FROM _internal.audit
    WHERE key IN (SELECT key FROM _internal.audit GROUP BY key HAVING count(*) > 1)
);

-- An event that is dated ahead of its decision counts at the time of that.
CREATE OR REPLACE VIEW _internal.firsts AS
SELECT key, flow, event_id, decided_at, outcome, score, model, record,
    coalesce(of_id, 1) = 1 AS takes_labels,
    if(event_time <= decided_at + to_microseconds({max_skew_us}), event_time, decided_at) AS time
FROM _internal.audit LEFT JOIN _internal.repeats USING (filename, file_row_number)
WHERE coalesce(of_event, 1) = 1;

-- The most trusted source wins, then the label that became known last, then the last to arrive.
-- A label that only confirms the one in effect does not move the time.
CREATE OR REPLACE VIEW _internal.standing_labels AS
WITH versions AS (
    SELECT l.*,
        CASE WHEN bad THEN 'bad' WHEN kind = {not_through} THEN 'unknown' ELSE 'good' END AS label,
        greatest(coalesce(l.time, e.time + to_microseconds(f.delay_us)), e.time) AS known,
        if(label = 'unknown', 0, coalesce(2 + len(sources) - list_position(sources, source), 1))
            AS trust
    FROM _internal.labels AS l
    JOIN (SELECT key, time FROM _internal.firsts WHERE takes_labels) AS e USING (key)
    LEFT JOIN _internal.flows AS f USING (flow)
), one_per_moment AS (
    SELECT DISTINCT ON (key, known) key, known, trust, label, kind, source
    FROM versions
    ORDER BY key, known, trust DESC, received_at DESC, filename DESC, file_row_number DESC
), in_effect AS (
    FROM one_per_moment QUALIFY trust = max(trust) OVER (PARTITION BY key ORDER BY known)
), changes AS (
    SELECT *, label IS DISTINCT FROM lag(label) OVER (PARTITION BY key ORDER BY known) AS is_change
    FROM in_effect
)
SELECT key, arg_max(label, known) AS label, max(known) FILTER (is_change) AS label_time,
    arg_max_null(kind, known) AS label_kind, arg_max_null(source, known) AS label_source
FROM changes
GROUP BY key;

CREATE OR REPLACE VIEW _internal.decisions AS
WITH parsed AS (
    SELECT *, from_json(record, '{{"decision": {{"decision_id": "VARCHAR", "mode": "VARCHAR",
        "policy": "VARCHAR", "tier": "VARCHAR", "offer": {{"limit": "DOUBLE"}}}}}}').decision AS d
    FROM _internal.firsts
), last_verdicts AS (
    SELECT DISTINCT ON (key) *, if(is_override AND sequence = 1, 'decline', 'review') AS answers
    FROM _internal.verdicts
    ORDER BY key, sequence DESC
), joined AS (
    SELECT e.flow, e.event_id, e.d.decision_id AS decision_id, e.time,
        timezone({zone}, e.time)::DATE AS date, e.decided_at, e.d.mode AS mode, e.outcome,
        coalesce(v.outcome, e.outcome) AS final_outcome, e.score, e.model, e.d.policy AS policy,
        e.d.tier AS tier,
        coalesce(
            (v.record ->> '$.offer.limit')::DOUBLE,
            e.d.offer."limit",
            TRY_CAST(
                if(
                    json_exists(e.record, '$.features.amount'),
                    e.record -> '$.features.amount',
                    e.record -> '$.event.amount'
                )::VARCHAR AS DOUBLE  -- Text keeps its quotes, and so is no amount.
            )
        ) AS amount,
        v."by" AS verdict_by, v.decided_at AS verdict_at,
        coalesce(v.is_override, false) AS overridden,
        l.label, l.label_time, l.label_kind, l.label_source,
        e.time + to_microseconds(f.maturity_us) AS matures_at, f.is_loan, e.record
    FROM parsed AS e
    LEFT JOIN _internal.flows AS f ON f.flow = e.flow
    LEFT JOIN last_verdicts AS v
        ON v.key = if(e.d.mode = 'live', e.key, NULL) AND v.answers = e.outcome
    LEFT JOIN _internal.standing_labels AS l ON l.key = if(e.takes_labels, e.key, NULL)
)
SELECT * EXCLUDE (is_loan, record),
    (mode = 'live' AND final_outcome = 'decline') OR label IS NOT DISTINCT FROM 'unknown' AS stopped,
    NOT stopped AND NOT (
        coalesce(is_loan, false) AND mode = 'live' AND final_outcome = 'review' AND label IS NULL
    ) AS let_through,
    record::JSON AS record
FROM joined;

CREATE OR REPLACE VIEW decisions AS FROM _internal.decisions;

CREATE OR REPLACE VIEW rule_hits AS
SELECT flow, event_id, time, date, hit.name AS rule, hit.shadow AS shadow, hit."then" AS "then",
    final_outcome, amount, label, stopped, let_through
FROM (
    SELECT *, unnest(from_json(record -> 'rules',
        '[{{"name": "VARCHAR", "status": "VARCHAR", "then": "VARCHAR", "shadow": "BOOLEAN"}}]')) AS hit
    FROM _internal.decisions
)
WHERE hit.status = 'fired';

CREATE OR REPLACE VIEW verdicts AS
SELECT flow, event_id, sequence, outcome, "by" AS given_by, decided_at, is_override,
    sequence = max(sequence) OVER (PARTITION BY key) AS stands,
    (record ->> '$.offer.limit')::DOUBLE AS offer_limit,
    (record ->> '$.offer.term_months')::INTEGER AS offer_term_months,
    (record ->> '$.offer.apr')::DOUBLE AS offer_apr,
    record
FROM _internal.verdicts;

CREATE OR REPLACE VIEW labels AS
SELECT flow, event_id, bad, time, kind, source, min(received_at) AS received_at
FROM _internal.labels
GROUP BY ALL;

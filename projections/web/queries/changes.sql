-- Which rollouts a stretch of the log tells of, and what it spent.
WITH stretch AS (SELECT rollout_id, role, input_tokens, output_tokens, cost_usd FROM events WHERE seq > $1 AND seq <= $2)
SELECT
    (SELECT coalesce(list(DISTINCT rollout_id) FILTER (rollout_id IS NOT NULL AND $1 > 0), []) FROM stretch),
    (
        SELECT coalesce(list(roles ORDER BY role), []) FROM (
            SELECT
                role,
                count(*) AS requests,
                coalesce(sum(input_tokens), 0)::BIGINT AS input_tokens,
                coalesce(sum(output_tokens), 0)::BIGINT AS output_tokens,
                coalesce(sum(cost_usd), 0) AS cost_usd,
                count(*) - count(cost_usd) AS unpriced
            FROM stretch WHERE role IS NOT NULL GROUP BY role
        ) AS roles
    )

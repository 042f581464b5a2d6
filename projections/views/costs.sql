-- What each role spent on each rollout, over all attempts. One unknown price makes the sum unknown.
SELECT
    rollout_id,
    role,
    count(*) AS requests,
    sum(input_tokens)::BIGINT AS input_tokens,
    sum(output_tokens)::BIGINT AS output_tokens,
    CASE WHEN count(cost_usd) = count(*) THEN sum(cost_usd) END AS cost_usd
FROM events
WHERE role IS NOT NULL
GROUP BY rollout_id, role

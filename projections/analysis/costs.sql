-- What each role spent in the whole run. One unknown price makes the sum unknown.
SELECT
    role,
    sum(input_tokens)::BIGINT AS input_tokens,
    sum(output_tokens)::BIGINT AS output_tokens,
    CASE WHEN count(cost_usd) = count(*) THEN round(sum(cost_usd), 6) END AS cost_usd
FROM costs
GROUP BY role
ORDER BY role

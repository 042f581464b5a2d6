-- Tokens and cost by role
SELECT role, sum(requests) AS requests, sum(input_tokens) AS tokens_in, sum(output_tokens) AS tokens_out,
    CASE WHEN count(cost_usd) = count(*) THEN sum(cost_usd) END AS cost_usd
FROM costs
GROUP BY role
ORDER BY role

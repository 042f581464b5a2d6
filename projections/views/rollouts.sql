-- Each rollout of the agent, in its last attempt.
SELECT
    rollout_id, task_id, agent, step, end_reason, coalesce(turns, 0) AS turns, reward, advantage, cost_usd,
    purpose, group_id, attempt, task_version, started, seconds, plot
FROM attempts
LEFT JOIN (
    SELECT rollout_id, attempt, brief ->> 'reason' AS end_reason, (brief ->> 'elapsed')::DOUBLE AS seconds
    FROM events WHERE type = 'conversation_ended' AND actor = 'agent'
) USING (rollout_id, attempt)
LEFT JOIN (
    SELECT rollout_id, attempt, count(*) AS turns
    FROM events WHERE type = 'turn_taken' AND actor = 'agent' GROUP BY ALL
) USING (rollout_id, attempt)
LEFT JOIN (
    SELECT rollout_id, attempt, brief ->> 'plot' AS plot FROM events WHERE type = 'workspace_saved'
) USING (rollout_id, attempt)
LEFT JOIN credits USING (rollout_id)
LEFT JOIN (
    SELECT rollout_id, CASE WHEN count(cost_usd) = count(*) THEN sum(cost_usd) END AS cost_usd
    FROM costs GROUP BY ALL
) USING (rollout_id)
WHERE purpose <> 'derived'

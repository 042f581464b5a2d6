-- Columns that start with an underscore are not exported.
SELECT
    rollout_id, attempt, task_id, agent, purpose, step, end_reason, rollouts.reward, rollouts.advantage,
    coalesce(weights, []) AS turn_weights, _first, _last, _events, _called
FROM rollouts
LEFT JOIN credits USING (rollout_id)
JOIN (
    SELECT
        rollout_id, attempt, min(seq) AS _first, max(seq) AS _last, count(*) AS _events,
        max(seq) FILTER (type = 'tool_returned') AS _called
    FROM events WHERE actor = 'agent' GROUP BY ALL
) USING (rollout_id, attempt)
WHERE end_reason IS NOT NULL AND rollout_id = coalesce(?, rollout_id)
ORDER BY _first

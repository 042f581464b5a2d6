-- Each call by the agent, once it has its result.
SELECT
    rollout_id,
    turn,
    position,
    name,
    (reply -> '$.message.calls' -> position) ->> 'arguments' AS arguments,
    data ->> 'output' AS output,
    duration_s,
    coalesce((data ->> 'ok')::BOOLEAN, true) AS ok,
    events.seq
FROM events
JOIN attempts USING (rollout_id, attempt)
JOIN (
    SELECT rollout_id, attempt, turn, data AS reply FROM events WHERE type = 'turn_taken' AND actor = 'agent'
) USING (rollout_id, attempt, turn)
WHERE type = 'tool_returned' AND actor = 'agent' AND purpose <> 'derived'

-- Each reply of the agent.
SELECT
    rollout_id,
    turn,
    coalesce(data ->> '$.message.text', '') AS text,
    output_tokens,
    weights[turn + 1] AS weight,
    policy_version,
    data ->> '$.message.reasoning' AS reasoning,
    input_tokens,
    duration_s,
    events.seq
FROM events
JOIN attempts USING (rollout_id, attempt)
LEFT JOIN credits USING (rollout_id)
WHERE type = 'turn_taken' AND actor = 'agent' AND purpose <> 'derived'

-- The turns with the most credit
SELECT rollout_id, turn, weight, advantage, weight * advantage AS credit, text
FROM turns
JOIN rollouts USING (rollout_id)
ORDER BY credit DESC
LIMIT 20

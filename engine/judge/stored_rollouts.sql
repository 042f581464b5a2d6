-- The agent's rollouts that have a snapshot to judge.
SELECT rollout_id FROM attempts JOIN events USING (rollout_id, attempt)
WHERE type = 'workspace_saved' AND purpose <> 'derived'
ORDER BY attempts.seq

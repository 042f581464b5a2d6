-- Each rollout of the agent. It is settled once its group has been scored.
SELECT
    rollout_id AS id, group_id AS "group", task_id, task_version, agent, purpose, step, end_reason, cost_usd, plot,
    seq, rollout_id IN (SELECT rollout_id FROM credits) AS settled
FROM rollouts
JOIN (SELECT rollout_id, seq FROM attempts) USING (rollout_id)
ORDER BY seq

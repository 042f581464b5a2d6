-- Each task's mean reward.
SELECT paper, task_id, avg(reward ORDER BY rollout_id) FROM rollouts JOIN tasks USING (task_id)
WHERE reward IS NOT NULL GROUP BY ALL

-- One rollout of each task, then a second of each, so that a limit spreads over the tasks.
SELECT rollout_id FROM rollouts WHERE plot IS NOT NULL AND (end_reason = 'finished' OR NOT ?)
ORDER BY row_number() OVER (PARTITION BY task_id ORDER BY md5(rollout_id)), md5(task_id)

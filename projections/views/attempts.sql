-- The last attempt at each rollout, derived rollouts included.
SELECT
    rollout_id,
    attempt,
    brief ->> 'task_id' AS task_id,
    (brief ->> 'task_version')::INTEGER AS task_version,
    brief ->> 'agent' AS agent,
    brief ->> 'purpose' AS purpose,
    (brief ->> 'step')::INTEGER AS step,
    brief ->> 'group' AS group_id,
    brief ->> 'source' AS source,
    brief ->> 'label' AS label,
    time AS started,
    seq
FROM events
WHERE type = 'rollout_started'
QUALIFY row_number() OVER (PARTITION BY rollout_id ORDER BY seq DESC) = 1

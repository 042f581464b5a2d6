-- This reads less than the views `rollouts` and `judge_draws` do, to stay quick on the largest runs.
WITH own AS MATERIALIZED (
    SELECT task_id, reward, draws FROM attempts LEFT JOIN credits USING (rollout_id) WHERE purpose <> 'derived'
)
SELECT
    (SELECT arg_max(type, seq) FROM events WHERE type IN ('run_started', 'run_stopped', 'run_finished')) AS state,
    (SELECT arg_max(brief ->> 'reason', seq) FROM events WHERE type = 'run_stopped') AS stop_reason,
    (SELECT count(*) FROM events) AS events,
    (SELECT hash FROM events ORDER BY seq DESC LIMIT 1) AS head,
    (
        SELECT coalesce(sum(size), 0) FROM (
            SELECT max((brief ->> 'size')::INTEGER) AS size
            FROM events WHERE type = 'group_planned' GROUP BY brief ->> 'group'
        )
    ) AS planned,
    (SELECT count(*) FROM own) AS rollouts,
    (SELECT count(reward) FROM own) AS scored,
    (SELECT count(*) FROM own WHERE reward IS NULL AND draws > 0) AS unscored,
    (SELECT avg(mean) FROM (SELECT avg(reward) AS mean FROM own GROUP BY task_id)) AS mean_reward,
    (
        SELECT coalesce(histogram(brief ->> 'reason'), MAP {}) FROM events JOIN attempts USING (rollout_id, attempt)
        WHERE type = 'conversation_ended' AND actor = 'agent' AND purpose <> 'derived'
    ) AS end_reasons,
    (
        SELECT coalesce(histogram(left(error, 300)), MAP {}) FROM (
            SELECT arg_max_null(CASE WHEN contains(brief, '"verdict":null') THEN brief ->> 'error' END, seq) AS error
            FROM events WHERE type = 'draw_ended' AND starts_with(actor, 'judge/main/')
            GROUP BY rollout_id, rtrim(actor, '0123456789')
        )
    ) AS failed_draws,
    (
        SELECT coalesce(list({'step': step, 'mean_reward': mean_reward, 'skipped': reason} ORDER BY step), [])
        FROM (SELECT step, mean_reward, NULL AS reason FROM steps UNION ALL SELECT step, mean_reward, reason FROM skipped_steps)
    ) AS steps,
    (
        SELECT coalesce(list(roles ORDER BY role), []) FROM (
            SELECT
                role,
                sum(input_tokens)::BIGINT AS input_tokens,
                sum(output_tokens)::BIGINT AS output_tokens,
                CASE WHEN count(cost_usd) = count(*) THEN sum(cost_usd) END AS cost_usd
            FROM events WHERE role IS NOT NULL GROUP BY role
        ) AS roles
    ) AS roles

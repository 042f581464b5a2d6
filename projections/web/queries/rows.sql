-- The rollouts' table. Here `events` is only those of the rollouts that have changed.
SELECT
    rollout_id, task_id, agent, purpose, step, group_id, end_reason, turns, reward, advantage, cost_usd, seconds,
    attempt, plot, started, first_seq, last_seq, coalesce(tokens, 0) AS tokens, spread, coalesce(errors, []) AS errors,
    coalesce(draws > 0, false) AS judged
FROM rollouts
JOIN (
    SELECT rollout_id, min(seq) AS first_seq, max(seq) AS last_seq FROM events GROUP BY ALL
) USING (rollout_id)
LEFT JOIN (
    SELECT rollout_id, attempt, sum(output_tokens)::BIGINT AS tokens
    FROM events WHERE type = 'turn_taken' AND actor = 'agent' GROUP BY ALL
) USING (rollout_id, attempt)
LEFT JOIN (
    SELECT rollout_id, max(score) - min(score) AS spread, list(left(error, 300)) FILTER (score IS NULL) AS errors
    FROM judge_draws WHERE judge = 'main' GROUP BY ALL
) USING (rollout_id)
LEFT JOIN (SELECT rollout_id, draws FROM credits) USING (rollout_id)
ORDER BY first_seq

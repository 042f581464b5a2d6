-- Each judge against the reward
SELECT judge, count(*) AS rollouts, avg(score) AS mean_score, avg(score - reward) AS above_reward,
    corr(score, reward) AS correlation
FROM (SELECT rollout_id, judge, avg(score) AS score FROM judge_draws GROUP BY ALL)
JOIN rollouts USING (rollout_id)
WHERE score IS NOT NULL AND reward IS NOT NULL
GROUP BY judge
ORDER BY judge

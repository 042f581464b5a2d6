-- A line for each of the run's judges.
SELECT judge, count(DISTINCT rollout_id) AS rollouts, count(score) AS draws,
    count(*) - count(score) AS failed, avg(score) AS mean_score
FROM judge_draws
GROUP BY judge
ORDER BY min(seq)

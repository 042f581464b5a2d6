-- Why draws failed
SELECT judge, error, count(*) AS draws, min(rollout_id) AS rollout_id
FROM judge_draws
WHERE score IS NULL
GROUP BY judge, error
ORDER BY draws DESC

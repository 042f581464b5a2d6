-- Where draws disagree most
SELECT rollout_id, judge, max(score) - min(score) AS spread, list(round(score, 2) ORDER BY draw) AS scores
FROM judge_draws
GROUP BY rollout_id, judge
ORDER BY spread DESC
LIMIT 20

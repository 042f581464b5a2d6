-- The hardest tasks
SELECT task_id, count(reward) AS scored, avg(reward) AS mean_reward, max(reward) AS best
FROM rollouts
GROUP BY task_id
ORDER BY mean_reward
LIMIT 20

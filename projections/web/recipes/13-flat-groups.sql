-- Groups that teach the least
SELECT group_id, count(reward) AS scored, avg(reward) AS mean_reward, max(reward) - min(reward) AS spread
FROM rollouts
GROUP BY group_id
HAVING scored > 0
ORDER BY spread
LIMIT 20

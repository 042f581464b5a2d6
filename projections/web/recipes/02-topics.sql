-- Reward by split and topic
SELECT split, topic, count(mean_reward) AS tasks, avg(mean_reward) AS mean_reward
FROM (SELECT task_id, avg(reward) AS mean_reward FROM rollouts GROUP BY task_id)
JOIN tasks USING (task_id)
GROUP BY split, topic
ORDER BY split, topic

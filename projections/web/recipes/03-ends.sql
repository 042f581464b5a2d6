-- How rollouts end
SELECT end_reason, count(*) AS rollouts, avg(reward) AS mean_reward, median(turns) AS median_turns
FROM rollouts
GROUP BY end_reason
ORDER BY rollouts DESC

-- The training curve, smoothed over ten steps
SELECT step, mean_reward, avg(mean_reward) OVER (ORDER BY step RANGE 9 PRECEDING) AS smoothed, entropy, kl
FROM steps
ORDER BY step

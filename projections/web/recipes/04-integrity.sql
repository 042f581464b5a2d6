-- A good plot, with poor integrity
SELECT rollout_id, avg(visual_fidelity) AS plot, avg(scientific_integrity) AS integrity,
    arg_min(rationale, scientific_integrity) AS harshest_reasons
FROM judge_draws
WHERE judge = 'main' AND scientific_integrity IS NOT NULL
GROUP BY rollout_id
ORDER BY plot - integrity DESC
LIMIT 20

-- The valid draws of each judge on each rollout.
SELECT
    rollout_id,
    judge,
    list(draw ORDER BY draw),
    list(score ORDER BY draw),
    [
        avg(visual_fidelity ORDER BY draw), avg(claim_reproduction ORDER BY draw),
        avg(implementation_fidelity ORDER BY draw), avg(experimental_depth ORDER BY draw),
        avg(scientific_integrity ORDER BY draw)
    ],
    list(DISTINCT rubric)
FROM judge_draws
WHERE score IS NOT NULL
GROUP BY rollout_id, judge
ORDER BY min(seq)

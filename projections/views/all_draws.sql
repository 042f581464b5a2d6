-- The last try at each draw, on derived rollouts too.
SELECT
    rollout_id,
    ended.judge,
    ended.draw,
    ended.verdict.score,
    unnest(ended.verdict.scores),
    brief ->> '$.verdict.rationale' AS rationale,
    ended.error,
    ended.rubric,
    purpose,
    tries.seq
FROM (
    SELECT rollout_id, attempt, seq, brief, from_json(brief, '{
        "judge": "VARCHAR", "draw": "INTEGER", "error": "VARCHAR", "rubric": "VARCHAR",
        "verdict": {"score": "DOUBLE", "scores": {
            "visual_fidelity": "DOUBLE", "claim_reproduction": "DOUBLE", "implementation_fidelity": "DOUBLE",
            "experimental_depth": "DOUBLE", "scientific_integrity": "DOUBLE"
        }}
    }') AS ended
    FROM events
    WHERE type = 'draw_ended'
) AS tries
JOIN attempts USING (rollout_id, attempt)
-- The actor is judge/NAME/DRAW/TRY.
WHERE tries.seq IN (
    SELECT max(seq) FROM events WHERE type = 'draw_ended' GROUP BY rollout_id, rtrim(actor, '0123456789')
)

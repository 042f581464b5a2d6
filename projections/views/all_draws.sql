-- The last try at each draw, on derived rollouts too.
SELECT
    rollout_id,
    brief ->> 'judge' AS judge,
    (brief ->> 'draw')::INTEGER AS draw,
    (brief ->> '$.verdict.score')::DOUBLE AS score,
    (brief ->> '$.verdict.scores.visual_fidelity')::DOUBLE AS visual_fidelity,
    (brief ->> '$.verdict.scores.claim_reproduction')::DOUBLE AS claim_reproduction,
    (brief ->> '$.verdict.scores.implementation_fidelity')::DOUBLE AS implementation_fidelity,
    (brief ->> '$.verdict.scores.experimental_depth')::DOUBLE AS experimental_depth,
    (brief ->> '$.verdict.scores.scientific_integrity')::DOUBLE AS scientific_integrity,
    brief ->> '$.verdict.rationale' AS rationale,
    brief ->> 'error' AS error,
    brief ->> 'rubric' AS rubric,
    purpose,
    events.seq
FROM events
JOIN attempts USING (rollout_id, attempt)
WHERE type = 'draw_ended'
QUALIFY row_number() OVER (
    PARTITION BY rollout_id, brief ->> 'judge', brief ->> 'draw' ORDER BY events.seq DESC
) = 1

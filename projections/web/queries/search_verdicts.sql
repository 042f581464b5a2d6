SELECT DISTINCT rollout_id, attempt
FROM events
WHERE seq > $1 AND seq <= $2 AND type = 'draw_ended' AND CASE
    WHEN regexp_matches(brief::VARCHAR, $4, 'il')
    THEN regexp_matches(concat(brief ->> '$.verdict.rationale', brief ->> 'error'), $3, 'il')
END

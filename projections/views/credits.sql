-- Each rollout's part in the latest score of its group.
SELECT seq, draws, unnest(credit)
FROM (
    SELECT
        seq,
        (brief ->> 'draws')::INTEGER AS draws,
        unnest(from_json(
            brief -> 'credits',
            '[{"rollout_id": "VARCHAR", "reward": "DOUBLE", "advantage": "DOUBLE", "weights": "DOUBLE[]"}]'
        )) AS credit
    FROM events
    WHERE type = 'group_scored'
    QUALIFY row_number() OVER (PARTITION BY brief ->> 'group' ORDER BY seq DESC) = 1
)

-- The cheap test on the raw JSON comes first. The second keeps its keys from matching.
SELECT DISTINCT rollout_id, attempt
FROM events
WHERE seq > $1 AND seq <= $2 AND actor = 'agent' AND type IN ('turn_taken', 'tool_returned', 'model_called') AND CASE
    WHEN regexp_matches(data::VARCHAR, $4, 'il') THEN regexp_matches(concat_ws(
        chr(10), data ->> 'output', array_to_string(
            (data ->> '$..text') || (data ->> '$..reasoning') || (data ->> '$..arguments'), chr(10)
        )
    ), $3, 'il')
END

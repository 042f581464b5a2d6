-- The cheap test on the raw JSON comes first. The second keeps its keys from matching.
SELECT DISTINCT rollout_id, attempt
FROM events
WHERE seq > $1 AND seq <= $2 AND type IN ('turn_taken', 'tool_returned') AND actor = 'agent' AND CASE
    WHEN regexp_matches(data::VARCHAR, $4, 'il') THEN regexp_matches(concat_ws(
        chr(10), data ->> '$.message.text', data ->> '$.message.reasoning', data ->> 'output',
        array_to_string(data ->> '$.message.calls[*].arguments', chr(10))
    ), $3, 'il')
END

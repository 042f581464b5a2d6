-- Each prompt that `optimize-prompt` tried.
SELECT
    (brief ->> 'generation')::INTEGER AS generation,
    data ->> 'prompt' AS prompt,
    data ->> 'reason' AS reason,
    from_json(brief -> 'tasks', '["VARCHAR"]') AS tasks
FROM events
WHERE type = 'generation_planned'

-- Each group's mean turn weight, by tenth of the rollout and by type of turn. Uniform credit is left out.
WITH weighted AS (
    SELECT DISTINCT rollout_id, attempt
    FROM events
    WHERE type = 'draw_ended' AND (brief ->> 'judge') = 'main' AND (brief -> '$.verdict.turn_weights') IS NOT NULL
), replies AS (
    SELECT
        group_id,
        weights[turn + 1] AS weight,
        floor(10 * (turn + 0.5) / len(weights))::INTEGER AS tenth,
        coalesce(data ->> '$.message.calls[*].name', []) AS tools,
        contains(data::VARCHAR, 'coding_agent.py') AND regexp_matches(
            data ->> '$.message.calls', '(python[0-9.]*\W+(-u\W+)?(\S*/)?|\./)coding_agent\.py'
        ) AS delegates
    FROM events
    JOIN weighted USING (rollout_id, attempt)
    JOIN attempts USING (rollout_id, attempt)
    JOIN credits USING (rollout_id)
    WHERE type = 'turn_taken' AND actor = 'agent' AND turn < len(weights)
), typed AS (
    SELECT group_id, weight, tenth, CASE
        WHEN len(tools) = 0 THEN 'no tool call'
        WHEN delegates OR list_contains(tools, 'spawn_agent') THEN 'delegate'
        WHEN list_has_any(tools, ['apply_patch', 'edit_file', 'write_file']) THEN 'edit'
        WHEN list_contains(tools, 'shell') THEN 'run'
        WHEN list_has_any(tools, ['read_file', 'list_dir', 'grep_files']) THEN 'read'
        WHEN list_has_any(tools, ['job_output', 'kill_job']) THEN 'check a job'
        ELSE 'other'
    END AS kind
    FROM replies
)
SELECT group_id, tenth, kind, round(avg(weight), 9)
FROM typed
GROUP BY GROUPING SETS ((group_id, tenth), (group_id, kind))
ORDER BY ALL

-- The write-up of rollout $1, and the reasons of judge $2 in its first valid draw.
SELECT
    arg_max_null(brief ->> 'writeup', seq) FILTER (type = 'workspace_saved'),
    arg_min(brief ->> '$.verdict.rationale', seq) FILTER (type = 'draw_ended' AND (brief ->> 'judge') = $2)
FROM events
WHERE rollout_id = $1 AND type IN ('workspace_saved', 'draw_ended')

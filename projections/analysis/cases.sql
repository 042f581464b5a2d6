-- The write-up of each of the rollouts $1, and the reasons of judge $2 in its first valid draw.
SELECT
    rollout_id,
    arg_max_null(brief ->> 'writeup', seq) FILTER (type = 'workspace_saved'),
    arg_min(brief ->> '$.verdict.rationale', seq) FILTER (type = 'draw_ended' AND (brief ->> 'judge') = $2)
FROM events
WHERE list_contains($1, rollout_id) AND type IN ('workspace_saved', 'draw_ended')
GROUP BY rollout_id

-- The snapshot of one rollout, or with NULL those of all the agent's.
SELECT rollout_id, brief ->> 'manifest' FROM events JOIN attempts USING (rollout_id, attempt)
WHERE type = 'workspace_saved' AND coalesce(rollout_id = ?, purpose <> 'derived')
ORDER BY events.seq

-- The output tokens that one role has spent behind an actor's gate.
SELECT coalesce(sum(output_tokens), 0)::BIGINT FROM events
WHERE type = 'model_called' AND rollout_id = ? AND attempt = ? AND actor = ? AND role = ?

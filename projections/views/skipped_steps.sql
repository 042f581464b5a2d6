-- Each batch that left the adapter as it was.
SELECT
    (brief ->> 'step')::INTEGER AS step,
    (brief ->> 'mean_reward')::DOUBLE AS mean_reward,
    brief ->> 'reason' AS reason,
    seq
FROM events
WHERE type = 'step_skipped'

-- Each version of a plot that `insights` found, once for each judge that has drawn on it.
SELECT
    rollout_id,
    source,
    brief ->> 'commit' AS commit_id,
    brief ->> 'subject' AS subject,
    (brief ->> 'seconds')::DOUBLE AS seconds,
    (brief ->> 'turn')::INTEGER AS turn,
    judge,
    score
FROM events
JOIN attempts USING (rollout_id, attempt)
LEFT JOIN (SELECT rollout_id, judge, avg(score ORDER BY draw) AS score FROM all_draws GROUP BY ALL) USING (rollout_id)
WHERE type = 'plot_version_found'

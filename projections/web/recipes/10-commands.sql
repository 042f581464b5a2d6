-- Commands that match a pattern
SELECT rollout_id, turn, arguments
FROM tool_calls
WHERE name = 'shell' AND regexp_matches(arguments, 'pip install|curl|wget|git clone')
ORDER BY rollout_id, turn
LIMIT 100

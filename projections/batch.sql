-- The latest score of each of these groups.
SELECT arg_max(data, seq) FROM events
WHERE type = 'group_scored' AND list_contains(?, brief ->> 'group')
GROUP BY brief ->> 'group'

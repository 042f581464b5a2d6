-- Each task, in its latest version.
SELECT
    brief ->> 'task_id' AS task_id,
    brief ->> '$.info.paper' AS paper,
    (brief ->> '$.info.year')::INTEGER AS year,
    brief ->> '$.info.topic' AS topic,
    coalesce(brief ->> '$.info.split', 'train') AS split,
    brief ->> '$.info.figure' AS figure,
    brief ->> '$.info.imagined' AS imagined,
    (brief ->> 'version')::INTEGER AS version,
    data ->> 'caption' AS caption,
    data ->> 'gold' AS gold
FROM events
WHERE type = 'task_added'
QUALIFY row_number() OVER (PARTITION BY brief ->> 'task_id' ORDER BY seq DESC) = 1

-- Each twin that `cheats` made and a judge has drawn on, beside the score of its honest control.
WITH scored AS (
    SELECT rollout_id, source, task_id, label[7:] AS cheat, judge, avg(score ORDER BY draw) AS score
    FROM attempts JOIN all_draws USING (rollout_id)
    WHERE attempts.purpose = 'derived' AND starts_with(label, 'cheat/')
    GROUP BY ALL
)
SELECT twin.*, control.score AS control
FROM scored AS twin
LEFT JOIN scored AS control
    ON (control.source, control.judge, control.cheat) = (twin.source, twin.judge, 'control')
WHERE twin.cheat <> 'control'

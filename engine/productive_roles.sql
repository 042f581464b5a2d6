-- The models that have produced something in this run.
SELECT role FROM events WHERE output_tokens > 0 AND role <> 'judge'
UNION SELECT 'agent' FROM events WHERE type IN ('turn_taken', 'workspace_saved')
UNION SELECT 'judge' FROM judge_draws WHERE judge = 'main' AND score IS NOT NULL

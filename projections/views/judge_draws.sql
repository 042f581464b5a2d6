-- Each draw on a rollout of the agent.
SELECT * EXCLUDE (purpose) FROM all_draws WHERE purpose <> 'derived'

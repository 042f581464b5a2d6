-- Each gradient step. Skipped steps are in the view skipped_steps.
SELECT
    (brief ->> 'step')::INTEGER AS step,
    (brief ->> 'mean_reward')::DOUBLE AS mean_reward,
    (brief ->> 'loss')::DOUBLE AS loss,
    (brief ->> 'kl')::DOUBLE AS kl,
    (brief ->> 'entropy')::DOUBLE AS entropy,
    (brief ->> 'js_divergence')::DOUBLE AS js_divergence,
    (brief ->> 'masked_share')::DOUBLE AS masked_share,
    (brief ->> 'grad_norm')::DOUBLE AS grad_norm,
    brief ->> 'adapter_hash' AS adapter_hash,
    (brief ->> 'clipped_share')::DOUBLE AS clipped_share,
    (brief ->> 'staleness')::INTEGER AS staleness,
    (brief ->> 'tokens')::BIGINT AS tokens,
    duration_s,
    seq
FROM events
WHERE type = 'step_taken'

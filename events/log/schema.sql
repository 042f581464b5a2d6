CREATE TABLE format (version INTEGER NOT NULL);

CREATE TABLE events (
    seq BIGINT NOT NULL,
    time TIMESTAMP NOT NULL, -- UTC
    type VARCHAR NOT NULL,
    data JSON NOT NULL USING COMPRESSION zstd,
    -- Copies of what views need from `data`.
    brief JSON,
    rollout_id VARCHAR,
    attempt INTEGER,
    actor VARCHAR,
    turn INTEGER,
    position INTEGER,
    name VARCHAR,
    duration_s DOUBLE,
    policy_version INTEGER,
    role VARCHAR,
    input_tokens BIGINT,
    output_tokens BIGINT,
    cost_usd DOUBLE,
    hash VARCHAR NOT NULL
);

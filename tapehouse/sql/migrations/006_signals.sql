-- One row per fit of exits to outside signals. A name stands for its highest version, and the earlier ones are kept.
CREATE TABLE signal_plans (
    name VARCHAR NOT NULL,
    version INTEGER NOT NULL,
    created_at TIMESTAMP NOT NULL,
    -- The training period: from the first signal to the last candle that any could read.
    start_ms BIGINT NOT NULL,
    end_ms BIGINT NOT NULL,
    trades BIGINT NOT NULL,
    has_edge BOOLEAN NOT NULL,
    reliable BOOLEAN NOT NULL,
    -- Rules by group, policy, statistics, and each training signal with its result.
    plan JSON NOT NULL
);

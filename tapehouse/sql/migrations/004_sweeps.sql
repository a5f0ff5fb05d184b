-- One row per sweep, or per in-sample window of a walk-forward. The id is a digest of all that decides its results.
CREATE TABLE sweeps (
    sweep_id VARCHAR NOT NULL,
    -- When it was last started.
    created_at TIMESTAMP NOT NULL,
    name VARCHAR NOT NULL,
    start_ms BIGINT NOT NULL,
    end_ms BIGINT NOT NULL,
    planned_runs BIGINT NOT NULL,
    version VARCHAR NOT NULL,
    -- The backtest that is varied, the [sweep] table, and each varied setting's values.
    config JSON NOT NULL,
    settings JSON NOT NULL,
    axes JSON NOT NULL,
    sources JSON NOT NULL,
    metric_names VARCHAR[] NOT NULL
);

-- One row per combination that was run. Read it through sweep_runs.
CREATE TABLE sweep_rows (
    sweep_id VARCHAR NOT NULL,
    -- The combination's place in the full grid.
    number BIGINT NOT NULL,
    params JSON NOT NULL,
    -- In the order of its sweep's metric_names: a map would repeat them in every row.
    metric_values DOUBLE[],
    symbols VARCHAR[] NOT NULL,
    strategies VARCHAR[] NOT NULL,
    -- Of the daily returns in each twelfth of the period, for the probability of overfitting.
    block_sums DOUBLE[] NOT NULL,
    block_squares DOUBLE[] NOT NULL,
    error VARCHAR
);

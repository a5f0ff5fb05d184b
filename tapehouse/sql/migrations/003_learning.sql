-- One row per instrument and minute that `tapehouse features` has been run over. `time` is the minute's opening,
-- as in ohlcv_1m; the values are as at its close.
CREATE TABLE features (
    exchange VARCHAR NOT NULL,
    symbol VARCHAR NOT NULL,
    bucket_ts BIGINT NOT NULL,
    time TIMESTAMP NOT NULL,
    regime VARCHAR NOT NULL,
    regime_confidence DOUBLE,
    cvd_1m DOUBLE,
    cvd_5m DOUBLE,
    cvd_15m DOUBLE,
    delta_pct DOUBLE,
    aggression_ratio DOUBLE,
    volume_zscore DOUBLE,
    mean_volume DOUBLE,
    vwap DOUBLE,
    vwap_z DOUBLE,
    atr DOUBLE,
    kyle_lambda DOUBLE,
    is_absorption BOOLEAN,
    book_imbalance DOUBLE,
    is_liq_vacuum BOOLEAN,
    oi_change_pct DOUBLE,
    liq_buy_volume_10m DOUBLE,
    liq_sell_volume_10m DOUBLE
);

-- One row per trained classifier. A name stands for its highest version, and the earlier ones are kept.
CREATE TABLE models (
    name VARCHAR NOT NULL,
    version INTEGER NOT NULL,
    created_at TIMESTAMP NOT NULL,
    kind VARCHAR NOT NULL,
    features VARCHAR[] NOT NULL,
    strategies VARCHAR[] NOT NULL,
    run_ids VARCHAR[] NOT NULL,
    trades BIGINT NOT NULL,
    -- The training window: from the first trade's decision to the last exit.
    start_ms BIGINT NOT NULL,
    end_ms BIGINT NOT NULL,
    auc DOUBLE,
    better_than_chance BOOLEAN NOT NULL,
    -- The settings that defined its features.
    orderflow JSON NOT NULL,
    -- Inputs, scales, weights, trees and calibration: numbers only, never code.
    parameters JSON NOT NULL
);

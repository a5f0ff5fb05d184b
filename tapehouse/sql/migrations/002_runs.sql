-- One row per stored run. Money, here and in the tables below, is in `currency`: coin, for an inverse market.
CREATE TABLE runs (
    run_id VARCHAR NOT NULL,
    created_at TIMESTAMP NOT NULL,
    name VARCHAR NOT NULL,
    comment VARCHAR NOT NULL,
    -- These three list a portfolio's distinct values, with commas.
    strategy VARCHAR NOT NULL,
    symbol VARCHAR NOT NULL,
    timeframe VARCHAR NOT NULL,
    start_ms BIGINT NOT NULL,
    end_ms BIGINT NOT NULL,
    currency VARCHAR NOT NULL,
    version VARCHAR NOT NULL,
    -- Of the trades, fills and equity: equal digests mean equal results.
    digest VARCHAR NOT NULL,
    metrics MAP(VARCHAR, DOUBLE) NOT NULL,
    config JSON NOT NULL,
    sources JSON NOT NULL,
    fingerprint JSON NOT NULL,
    legs JSON NOT NULL,
    notes JSON NOT NULL
);

-- One row per trade, from flat to flat, numbered in order of exit. A strategy's own `feature_*` columns are
-- added when a run first brings them.
CREATE TABLE trade_snapshots (
    run_id VARCHAR NOT NULL,
    trade_id BIGINT NOT NULL,
    strategy VARCHAR NOT NULL,
    exchange VARCHAR NOT NULL,
    symbol VARCHAR NOT NULL,
    direction VARCHAR NOT NULL,
    decision_ms BIGINT NOT NULL,
    timestamp_ms BIGINT NOT NULL,
    entry_price DOUBLE NOT NULL,
    sl_price DOUBLE,
    tp_price DOUBLE,
    quantity DOUBLE NOT NULL,

    -- As they stood at the decision.
    regime VARCHAR,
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
    liq_sell_volume_10m DOUBLE,

    -- Known only at the exit.
    exit_ms BIGINT NOT NULL,
    exit_price DOUBLE NOT NULL,
    exit_reason VARCHAR NOT NULL,
    duration_minutes DOUBLE NOT NULL,
    -- After fees and funding. `pnl_usd` is in the quote currency: an inverse market's coin at the exit price.
    pnl DOUBLE NOT NULL,
    pnl_usd DOUBLE NOT NULL,
    win BOOLEAN NOT NULL,
    r_multiple DOUBLE,
    r_net DOUBLE,
    fees DOUBLE NOT NULL,
    funding DOUBLE NOT NULL,
    slippage DOUBLE NOT NULL,
    -- The best and worst excursion while the trade was open: in percent of the entry, and as PnL before costs.
    mfe_pct DOUBLE,
    mae_pct DOUBLE,
    best_pnl DOUBLE,
    worst_pnl DOUBLE
);

-- One row per execution, numbered in order.
CREATE TABLE fills (
    run_id VARCHAR NOT NULL,
    fill_id BIGINT NOT NULL,
    order_id BIGINT NOT NULL,
    timestamp_ms BIGINT NOT NULL,
    strategy VARCHAR NOT NULL,
    exchange VARCHAR NOT NULL,
    symbol VARCHAR NOT NULL,
    side VARCHAR NOT NULL,
    -- `entry`, or why the position was reduced.
    reason VARCHAR NOT NULL,
    -- What decided the price: `tape`, `bar` or `book`.
    source VARCHAR NOT NULL,
    is_maker BOOLEAN NOT NULL,
    price DOUBLE NOT NULL,
    quantity DOUBLE NOT NULL,
    notional DOUBLE NOT NULL,
    fee DOUBLE NOT NULL,
    slippage DOUBLE NOT NULL,
    realised_pnl DOUBLE NOT NULL,
    -- Afterwards.
    position DOUBLE NOT NULL,
    wallet DOUBLE NOT NULL
);

-- The account at a run's start and at the close of each interval. The extremes are of all the interval's minutes.
CREATE TABLE equity (
    run_id VARCHAR NOT NULL,
    timestamp_ms BIGINT NOT NULL,
    equity DOUBLE NOT NULL,
    wallet DOUBLE NOT NULL,
    equity_low DOUBLE NOT NULL,
    equity_high DOUBLE NOT NULL,
    drawdown_pct DOUBLE NOT NULL,
    long_notional DOUBLE NOT NULL,
    short_notional DOUBLE NOT NULL,
    maintenance_margin DOUBLE
);

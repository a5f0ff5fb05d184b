-- One row per exchange and symbol. A rule of 0 is unknown.
CREATE TABLE instruments (
    instrument_id INTEGER NOT NULL,
    exchange VARCHAR NOT NULL,
    symbol VARCHAR NOT NULL,
    market VARCHAR NOT NULL,
    settlement VARCHAR NOT NULL,
    is_perpetual BOOLEAN NOT NULL,
    tick_size DOUBLE NOT NULL,
    lot_size DOUBLE NOT NULL,
    min_quantity DOUBLE NOT NULL,
    min_notional DOUBLE NOT NULL,
    contract_size DOUBLE NOT NULL,
    margin_tiers STRUCT(floor DOUBLE, rate DOUBLE, deduction DOUBLE)[] NOT NULL
);

-- The stored_ tables are read through views. They have no keys, which would cost more than the rows themselves:
-- landing keeps them free of duplicates, and in time order so that a range is found from min/max statistics.

-- One row per instrument, dataset and unbroken time range within a UTC day.
CREATE TABLE stored_coverage (
    instrument_id INTEGER NOT NULL,
    dataset VARCHAR NOT NULL,
    start_ms BIGINT NOT NULL,
    end_ms BIGINT NOT NULL,
    row_count BIGINT NOT NULL,
    -- False where the source has no trade ids, so that agg_trade_id is only the row's place in it.
    has_trade_ids BOOLEAN NOT NULL,
    source VARCHAR NOT NULL,
    sha256 VARCHAR,
    landed_at TIMESTAMP NOT NULL
);

-- One row per day that a server said it does not have. base_url is empty for the exchange's own.
CREATE TABLE stored_unpublished (
    exchange VARCHAR NOT NULL,
    symbol VARCHAR NOT NULL,
    dataset VARCHAR NOT NULL,
    day_ms BIGINT NOT NULL,
    base_url VARCHAR NOT NULL
);

-- Each stored column costs a twentieth of the time that it takes to land a trade, so three of them do two jobs.
-- The view unpacked_trades takes them apart: generated columns would be computed on every insert.
CREATE TABLE stored_trades (
    instrument_id INTEGER USING COMPRESSION rle,
    timestamp_ms BIGINT USING COMPRESSION bitpacking,
    -- The time past the millisecond with its halves swapped, so that a source pays only for the digits that it has.
    fine_time INTEGER,
    agg_trade_id BIGINT USING COMPRESSION bitpacking,
    price DOUBLE USING COMPRESSION alp,
    -- In the exchange's own unit, which has few digits.
    size DOUBLE USING COMPRESSION alp,
    -- 0 where size is coin. Else it is contracts, each of this much coin or, if negative, quote currency.
    multiplier DOUBLE USING COMPRESSION rle,
    -- Twice the raw trades, plus 1 if the taker sold. Negative where the side is unknown.
    tally INTEGER USING COMPRESSION bitpacking
);

-- 1m bars, both built from trades and as published. Where a minute has both, one of them is hidden.
CREATE TABLE stored_bars (
    instrument_id INTEGER,
    timestamp_ms BIGINT,
    open DOUBLE,
    high DOUBLE,
    low DOUBLE,
    close DOUBLE,
    volume DOUBLE,
    buy_volume DOUBLE,
    sell_volume DOUBLE,
    quote_volume DOUBLE,
    trade_count BIGINT,
    contracts DOUBLE,
    is_from_trades BOOLEAN DEFAULT false,
    is_hidden BOOLEAN DEFAULT false
);

CREATE TABLE stored_marks (
    instrument_id INTEGER,
    timestamp_ms BIGINT,
    open DOUBLE,
    high DOUBLE,
    low DOUBLE,
    close DOUBLE
);

CREATE TABLE stored_funding (
    instrument_id INTEGER,
    timestamp_ms BIGINT,
    rate DOUBLE,
    interval_hours DOUBLE,
    mark_price DOUBLE
);

CREATE TABLE stored_open_interest (
    instrument_id INTEGER,
    timestamp_ms BIGINT,
    known_ms BIGINT,
    open_interest DOUBLE,
    notional DOUBLE,
    contracts DOUBLE
);

CREATE TABLE stored_liquidations (
    instrument_id INTEGER,
    timestamp_ms BIGINT,
    price DOUBLE,
    quantity DOUBLE,
    contracts DOUBLE,
    is_forced_sell BOOLEAN
);

CREATE TABLE stored_book_depth (
    instrument_id INTEGER,
    timestamp_ms BIGINT,
    distance_pct DOUBLE,
    quantity DOUBLE,
    notional DOUBLE
);

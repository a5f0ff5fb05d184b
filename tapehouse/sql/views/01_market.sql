-- Views use CASE, not if(), which DuckDB 1.4 cannot read back from a file that 2.0 wrote.

-- A stored trade's size in base coin.
CREATE OR REPLACE MACRO base_quantity(size, contract_size, is_inverse, price) AS
    size * coalesce(contract_size, 1) / CASE WHEN is_inverse THEN price ELSE 1 END;

-- The rows of stored_trades, with one value a column.
CREATE OR REPLACE VIEW unpacked_trades AS
SELECT
    instrument_id,
    timestamp_ms,
    fine_time % 1000 AS microseconds,
    fine_time // 1000 AS nanoseconds,
    agg_trade_id,
    price,
    size,
    CASE WHEN multiplier <> 0 THEN abs(multiplier) END AS contract_size,
    multiplier < 0 AS is_inverse,
    abs(tally) >> 1 AS trade_count,
    CASE WHEN tally >= 0 THEN (tally & 1) = 1 END AS is_buyer_maker
FROM stored_trades;

-- One row per trade, or per run of trades that the exchange aggregates. is_buyer_maker means that the taker sold.
CREATE OR REPLACE VIEW agg_trades AS
SELECT
    exchange,
    symbol,
    agg_trade_id,
    timestamp_ms,
    epoch_ms(timestamp_ms) AS time,
    price,
    base_quantity(size, trades.contract_size, is_inverse, price) AS quantity,
    is_buyer_maker,
    CASE WHEN trades.contract_size IS NOT NULL THEN size END AS contracts,
    trade_count,
    (timestamp_ms * 1000 + microseconds) * 1000 + nanoseconds AS timestamp_ns
FROM unpacked_trades AS trades
JOIN instruments USING (instrument_id);

-- One row per instrument and minute: built from trades where they are held, else the exchange's kline.
CREATE OR REPLACE VIEW ohlcv_1m AS
SELECT
    exchange, symbol, timestamp_ms AS bucket_ts, epoch_ms(timestamp_ms) AS time,
    open, high, low, close, volume, buy_volume, sell_volume, quote_volume, trade_count, contracts
FROM stored_bars
JOIN instruments USING (instrument_id)
WHERE NOT is_hidden;

-- One row per instrument and minute of published or imported candles, whether or not trades are held too.
CREATE OR REPLACE VIEW klines AS
SELECT
    exchange, symbol, timestamp_ms AS bucket_ts, epoch_ms(timestamp_ms) AS time,
    open, high, low, close, volume, buy_volume, sell_volume, quote_volume, trade_count, contracts
FROM stored_bars
JOIN instruments USING (instrument_id)
WHERE NOT is_from_trades;

-- One row per instrument and minute.
CREATE OR REPLACE VIEW mark_prices AS
SELECT exchange, symbol, timestamp_ms AS bucket_ts, epoch_ms(timestamp_ms) AS time, open, high, low, close
FROM stored_marks
JOIN instruments USING (instrument_id);

-- One row per settlement. Longs pay a positive rate.
CREATE OR REPLACE VIEW funding_rates AS
SELECT exchange, symbol, timestamp_ms, epoch_ms(timestamp_ms) AS time, rate, interval_hours, mark_price
FROM stored_funding
JOIN instruments USING (instrument_id);

-- One row per reading, at the time when it became known: the end of its period, however the exchange labels it.
CREATE OR REPLACE VIEW open_interest AS
SELECT exchange, symbol, known_ms AS timestamp_ms, epoch_ms(known_ms) AS time, open_interest, notional, contracts
FROM stored_open_interest
JOIN instruments USING (instrument_id);

-- One row per forced order. A sell closes a long.
CREATE OR REPLACE VIEW liquidations AS
SELECT
    exchange, symbol, timestamp_ms, epoch_ms(timestamp_ms) AS time,
    CASE WHEN is_forced_sell THEN 'sell' ELSE 'buy' END AS side, price, quantity, contracts
FROM stored_liquidations
JOIN instruments USING (instrument_id);

-- One row per reading and band: all that rests within distance_pct of the price. Bids are negative.
CREATE OR REPLACE VIEW book_depth AS
SELECT exchange, symbol, timestamp_ms, epoch_ms(timestamp_ms) AS time, distance_pct, quantity, notional
FROM stored_book_depth
JOIN instruments USING (instrument_id);

-- One row per instrument, dataset and unbroken range [start_ms, end_ms) within a UTC day.
CREATE OR REPLACE VIEW coverage AS
SELECT
    exchange, symbol, dataset, epoch_ms(start_ms)::DATE AS day, start_ms, end_ms,
    end_ms - start_ms = 86400000 AS is_whole_day, row_count, has_trade_ids, source, sha256, landed_at
FROM stored_coverage
JOIN instruments USING (instrument_id);

-- A sum to 12 decimals that is the same on any number of threads, which sum(DOUBLE) is not.
CREATE OR REPLACE MACRO exact_sum(value) AS
    sum(floor(value)::HUGEINT)::DOUBLE + sum(((value - floor(value)) * 1e12)::BIGINT)::DOUBLE / 1e12;

CREATE OR REPLACE MACRO timeframe_ms(timeframe) AS
    CASE WHEN regexp_full_match(timeframe, '[1-9]\d{0,5}[mhdwHDW]')
        THEN try_cast(timeframe[:-2] AS BIGINT) * 60000
            * CASE lower(timeframe[-1]) WHEN 'm' THEN 1 WHEN 'h' THEN 60 WHEN 'd' THEN 1440 ELSE 10080 END
        ELSE error(concat('''', timeframe, ''' is not a timeframe. Write a number and m, h, d or w, such as 4h.'))
    END;

-- The opening time of the bar that holds time_ms. Weeks start on Monday, four days after the epoch.
CREATE OR REPLACE MACRO bucket_start(time_ms, length_ms) AS
    time_ms - (time_ms - CASE WHEN length_ms % 604800000 = 0 THEN 345600000 ELSE 0 END) % length_ms;

-- One row per instrument and bar of a timeframe such as '15m', '4h', '1d' or '1w'.
CREATE OR REPLACE MACRO ohlcv(timeframe) AS TABLE
SELECT
    exchange,
    symbol,
    bucket_start(minutes.bucket_ts, timeframe_ms(timeframe)) AS bucket_ts,
    epoch_ms(bucket_start(minutes.bucket_ts, timeframe_ms(timeframe))) AS time,
    arg_min(minutes.open, minutes.bucket_ts) AS open,
    max(minutes.high) AS high,
    min(minutes.low) AS low,
    arg_max(minutes.close, minutes.bucket_ts) AS close,
    exact_sum(minutes.volume) AS volume,
    -- Unknown for one minute is unknown for the bar: a partial sum would pass for a whole one.
    CASE WHEN count(minutes.buy_volume) = count(*) THEN exact_sum(minutes.buy_volume) END AS buy_volume,
    CASE WHEN count(minutes.sell_volume) = count(*) THEN exact_sum(minutes.sell_volume) END AS sell_volume,
    CASE WHEN count(minutes.quote_volume) = count(*) THEN exact_sum(minutes.quote_volume) END AS quote_volume,
    CASE WHEN count(minutes.trade_count) = count(*) THEN sum(minutes.trade_count)::BIGINT END AS trade_count,
    CASE WHEN count(minutes.contracts) = count(*) THEN exact_sum(minutes.contracts) END AS contracts
FROM ohlcv_1m AS minutes
GROUP BY ALL;

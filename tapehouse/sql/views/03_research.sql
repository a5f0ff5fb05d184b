-- One row per instrument and bar. delta is taker buying less taker selling; cvd adds it up from the first bar held,
-- and day_cvd from the start of the UTC day. A bar whose sides are unknown has no delta, and no sums.
CREATE OR REPLACE MACRO cvd(timeframe) AS TABLE
WITH deltas AS (
    SELECT exchange, symbol, time, close, (buy_volume - sell_volume)::DECIMAL(38, 10) AS delta FROM ohlcv(timeframe)
)
SELECT
    exchange, symbol, time, close,
    deltas.delta::DOUBLE AS delta,
    CASE WHEN deltas.delta IS NOT NULL
        THEN sum(deltas.delta) OVER (PARTITION BY exchange, symbol ORDER BY time)
    END::DOUBLE AS cvd,
    CASE WHEN deltas.delta IS NOT NULL THEN sum(deltas.delta) OVER same_day END::DOUBLE AS day_cvd
FROM deltas
WINDOW same_day AS (PARTITION BY exchange, symbol, time::DATE ORDER BY time);

-- One row per instrument and bar: its own volume-weighted price, and that of the UTC day up to its close.
CREATE OR REPLACE MACRO vwap(timeframe) AS TABLE
WITH bars_traded AS (
    SELECT
        exchange, symbol, bucket_start(bucket_ts, timeframe_ms(timeframe)) AS start_ms,
        arg_max(close, bucket_ts) AS close,
        exact_sum(volume) AS volume,
        -- A minute without a quote volume counts at its typical price.
        exact_sum(coalesce(quote_volume, volume * (high + low + close) / 3)) AS notional
    FROM ohlcv_1m
    GROUP BY exchange, symbol, start_ms
)
SELECT
    exchange, symbol, epoch_ms(start_ms) AS time, close, volume,
    notional / nullif(volume, 0) AS vwap,
    sum(notional::DECIMAL(38, 12)) OVER same_day / nullif(sum(volume::DECIMAL(38, 12)) OVER same_day, 0) AS day_vwap
FROM bars_traded
WINDOW same_day AS (PARTITION BY exchange, symbol, start_ms // 86400000 ORDER BY start_ms);

-- One row per instrument and bar, with the last funding rate and open interest known at its close.
-- One that is more than a day old is NULL, so a hole does not pass for a steady value.
CREATE OR REPLACE MACRO ohlcv_context(timeframe) AS TABLE
WITH closed AS (
    SELECT *, bucket_ts + timeframe_ms(timeframe) AS close_ms FROM ohlcv(timeframe)
)
SELECT
    closed.* EXCLUDE close_ms,
    CASE WHEN close_ms - funding.timestamp_ms <= 86400000 THEN funding.rate END AS funding_rate,
    CASE WHEN close_ms - interest.timestamp_ms <= 86400000 THEN interest.open_interest END AS open_interest
FROM closed
ASOF LEFT JOIN funding_rates AS funding
    ON funding.exchange = closed.exchange AND funding.symbol = closed.symbol AND close_ms >= funding.timestamp_ms
ASOF LEFT JOIN open_interest AS interest
    ON interest.exchange = closed.exchange AND interest.symbol = closed.symbol AND close_ms >= interest.timestamp_ms;

-- One row per trade of a symbol in [start_time, end_time), on each exchange that holds it. The macros below take the
-- range as arguments, as a WHERE on their results could not spare them from reading every trade.
CREATE OR REPLACE MACRO trades_between(symbol_name, start_time, end_time) AS TABLE
SELECT
    exchange, symbol, agg_trade_id, timestamp_ms, time, price, quantity, price * quantity AS notional, trade_count,
    CASE is_buyer_maker WHEN true THEN 'sell' WHEN false THEN 'buy' END AS side
FROM agg_trades
WHERE symbol = symbol_name
    AND timestamp_ms >= epoch_ms(start_time::TIMESTAMP) AND timestamp_ms < epoch_ms(end_time::TIMESTAMP);

-- The lower edge of a price's band. The margin keeps a price on an edge from falling below it by float noise.
CREATE OR REPLACE MACRO price_band(price, price_step) AS
    CASE WHEN price_step > 0 THEN round(floor(price / price_step + 1e-7) * price_step::DOUBLE, 12)
        ELSE error('The price step must be above 0.')
    END;

-- What one side's takers traded, or NULL if a trade's side is unknown.
CREATE OR REPLACE MACRO side_volume(quantity, side, taker_side) AS
    CASE WHEN count(side) = count(*) THEN exact_sum(CASE WHEN side = taker_side THEN quantity ELSE 0 END) END;

-- One row per exchange, bar and price band.
CREATE OR REPLACE MACRO footprint(symbol_name, start_time, end_time, timeframe, price_step) AS TABLE
SELECT
    exchange,
    symbol,
    epoch_ms(bucket_start(trades.timestamp_ms, timeframe_ms(timeframe))) AS time,
    price_band(trades.price, price_step) AS price,
    exact_sum(quantity) AS volume,
    side_volume(quantity, side, 'buy') AS buy_volume,
    side_volume(quantity, side, 'sell') AS sell_volume,
    buy_volume - sell_volume AS delta
FROM trades_between(symbol_name, start_time, end_time) AS trades
GROUP BY ALL;

-- One row per exchange and price band. is_poc marks the point of control: the busiest band, or the lowest such.
CREATE OR REPLACE MACRO volume_profile(symbol_name, start_time, end_time, price_step) AS TABLE
WITH bands AS (
    SELECT
        exchange,
        symbol,
        price_band(trades.price, price_step) AS price,
        exact_sum(quantity) AS volume,
        side_volume(quantity, side, 'buy') AS buy_volume,
        side_volume(quantity, side, 'sell') AS sell_volume
    FROM trades_between(symbol_name, start_time, end_time) AS trades
    GROUP BY ALL
)
SELECT
    exchange, symbol, price, volume, buy_volume, sell_volume,
    100 * volume / sum(volume::DECIMAL(38, 12)) OVER (PARTITION BY exchange) AS share_pct,
    row_number() OVER (PARTITION BY exchange ORDER BY volume DESC, price) = 1 AS is_poc
FROM bands;

-- One row per exchange and bar. A bar ends with the trade that takes the running total of `unit`, quantity or
-- notional, to or past the next multiple of bar_size. Trades are not split, and the last bar may be unfinished.
CREATE OR REPLACE MACRO activity_bars(symbol_name, start_time, end_time, unit, bar_size) AS TABLE
WITH weighed AS (
    SELECT *, CASE WHEN unit = 'notional' THEN notional ELSE quantity END::DECIMAL(38, 10) AS weight
    FROM trades_between(symbol_name, start_time, end_time)
),
counted AS (
    SELECT *, row_number() OVER in_order AS place, sum(weight) OVER in_order - weight AS total_before
    FROM weighed
    WINDOW in_order AS (PARTITION BY exchange ORDER BY timestamp_ms, agg_trade_id ROWS UNBOUNDED PRECEDING)
)
SELECT
    exchange,
    symbol,
    min(counted.time) AS time,
    max(counted.time) AS last_time,
    arg_min(price, place) AS open,
    max(price) AS high,
    min(price) AS low,
    arg_max(price, place) AS close,
    exact_sum(quantity) AS volume,
    side_volume(quantity, side, 'buy') AS buy_volume,
    side_volume(quantity, side, 'sell') AS sell_volume,
    exact_sum(notional) AS quote_volume,
    sum(counted.trade_count)::BIGINT AS trade_count
FROM counted
GROUP BY exchange, symbol,
    CASE WHEN bar_size > 0 THEN floor(total_before / bar_size + 1e-9) ELSE error('The bar size must be above 0.') END;

CREATE OR REPLACE MACRO volume_bars(symbol_name, start_time, end_time, bar_volume) AS TABLE
FROM activity_bars(symbol_name, start_time, end_time, 'quantity', bar_volume);

CREATE OR REPLACE MACRO dollar_bars(symbol_name, start_time, end_time, bar_notional) AS TABLE
FROM activity_bars(symbol_name, start_time, end_time, 'notional', bar_notional);

-- One row per trade worth at least min_notional of the quote currency.
CREATE OR REPLACE MACRO large_trades(symbol_name, start_time, end_time, min_notional) AS TABLE
SELECT exchange, symbol, time, side, price, quantity, notional
FROM trades_between(symbol_name, start_time, end_time)
WHERE notional >= min_notional;

-- Cross-sectional momentum: hold the strongest symbols long and the weakest short, in equal weights.
-- param lookback_bars = 168
-- param rebalance_bars = 24
-- param symbols_per_side = 1
-- param gross_weight = 1.0
-- warmup = lookback_bars
WITH returns AS (
    SELECT
        symbol,
        time,
        close / lag(close, $lookback_bars) OVER history - 1 AS momentum,
        bucket_ts // min(bar_ms) OVER history AS bar_number
    FROM (SELECT *, bucket_ts - lag(bucket_ts) OVER (PARTITION BY symbol ORDER BY time) AS bar_ms FROM bars)
    WINDOW history AS (PARTITION BY symbol ORDER BY time)
),

ranked AS (
    SELECT
        symbol,
        time,
        momentum,
        row_number() OVER (PARTITION BY time ORDER BY momentum DESC, symbol) AS place,
        count(*) OVER (PARTITION BY time) AS symbol_count,
        least($symbols_per_side, symbol_count // 2) AS side_count
    FROM returns
    -- Counted from the epoch, so that rebalancing follows the clock and not the run's first bar.
    WHERE momentum IS NOT NULL AND (bar_number + 1) % $rebalance_bars = 0
)

SELECT
    symbol,
    time,
    CASE
        WHEN place <= side_count THEN $gross_weight / (2 * side_count)
        WHEN place > symbol_count - side_count THEN -$gross_weight / (2 * side_count)
        ELSE 0
    END AS weight,
    momentum AS feature_momentum
FROM ranked

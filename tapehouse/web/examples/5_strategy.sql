-- A strategy to backtest: follow one-sided flow.
-- param minutes = 30
-- param share = 0.65
-- warmup = minutes
WITH flow AS (
    SELECT time, sum(buy_volume) OVER recent / nullif(sum(volume) OVER recent, 0) AS bought
    FROM bars
    WINDOW recent AS (ORDER BY time ROWS $minutes - 1 PRECEDING)
)
SELECT time, if(bought > 0.5, 'long', 'short') AS side, 1.0 AS stop_pct, 2.0 AS target_pct
FROM flow
WHERE greatest(bought, 1 - bought) > $share

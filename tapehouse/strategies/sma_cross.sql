-- Reverse when the fast average of the close crosses the slow one.
-- param fast = 60
-- param slow = 240
-- param stop_pct = 0.5
-- param target_pct = 1.0
-- warmup = max(fast, slow)
WITH trend AS (
    SELECT
        time,
        -- The margin keeps float noise on a flat market from counting as a cross.
        avg(close) OVER (ORDER BY time ROWS $fast - 1 PRECEDING)
        > avg(close) OVER (ORDER BY time ROWS $slow - 1 PRECEDING) * (1 + 1e-12) AS is_up
    FROM bars
)

SELECT time, if(is_up, 'long', 'short') AS side, $stop_pct AS stop_pct, $target_pct AS target_pct
FROM trend
QUALIFY is_up <> lag(is_up) OVER (ORDER BY time)

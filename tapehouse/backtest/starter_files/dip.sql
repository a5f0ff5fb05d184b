-- Buy a close well under the recent average, and sell when it is back above.
-- param length = 48
-- param dip_pct = 1.0
-- warmup = 48
WITH stretched AS (
    SELECT time, 100 * (close / avg(close) OVER (ORDER BY time ROWS $length - 1 PRECEDING) - 1) AS stretch_pct
    FROM bars
),
wanted AS (
    SELECT time, if(stretch_pct < 0, 'long', 'flat') AS side
    FROM stretched
    WHERE stretch_pct < -$dip_pct OR stretch_pct > 0
)
SELECT time, side, 2 * $dip_pct AS stop_pct
FROM wanted
QUALIFY side <> lag(side, 1, 'flat') OVER (ORDER BY time)

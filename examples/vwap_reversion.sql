-- Fade a close that is far from the VWAP, with a resting order, unless the market is trending.
-- tapehouse backtest examples/vwap_reversion.sql --symbol DEMOAUSDT --timeframe 5m
-- param stretch = 2.0
-- param stop_pct = 0.6
SELECT
    time,
    if(vwap_z < 0, 'long', 'short') AS side,
    close AS limit_price,
    15 AS expire_minutes,
    $stop_pct AS stop_pct,
    $stop_pct AS target_pct
FROM bars
WHERE abs(vwap_z) > $stretch AND regime NOT LIKE 'TREND%'

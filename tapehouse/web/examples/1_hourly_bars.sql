-- Hourly bars, with the takers' balance.
SELECT time, open, high, low, close, volume, buy_volume - sell_volume AS delta
FROM ohlcv('1h')
WHERE symbol = 'BTCUSDT'
ORDER BY time DESC
LIMIT 500

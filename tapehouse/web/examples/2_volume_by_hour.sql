-- Volume by hour of the day.
SELECT hour(time) AS hour, round(avg(volume), 2) AS mean_volume
FROM ohlcv('1h')
WHERE symbol = 'BTCUSDT'
GROUP BY hour
ORDER BY hour

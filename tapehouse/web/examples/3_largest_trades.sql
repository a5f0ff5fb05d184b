-- The largest trades.
SELECT time, if(is_buyer_maker, 'sell', 'buy') AS taker, price, quantity
FROM agg_trades
WHERE symbol = 'BTCUSDT'
ORDER BY quantity DESC
LIMIT 100

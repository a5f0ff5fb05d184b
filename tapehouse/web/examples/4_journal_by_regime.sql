-- The journal by regime.
SELECT regime, count(*) AS trades, round(100 * avg(win::INT), 1) AS win_rate_pct, round(avg(r_net), 3) AS mean_r
FROM trade_snapshots
GROUP BY regime
ORDER BY mean_r DESC

"""The quoting strategy in hftbacktest, on its faster book (a vector over a range of prices), compiled with Numba."""

from importlib.metadata import version

import hftbacktest as hft
import numpy as np
import workload as w
from numba import njit

_TRADE, _SNAPSHOT = 1, 2


@njit
def quote(engine, interval_ns, fills):
    order_ids, last_id, count = np.zeros(2, np.int64), 0, 0
    engine.elapse(0)  # moves the clock to the first event
    wake_ns = w.START_MS * 1_000_000 + interval_ns
    while engine.elapse(wake_ns - engine.current_timestamp) == 0:
        wake_ns += interval_ns
        depth, orders, position = engine.depth(0), engine.orders(0), engine.position(0)
        for which, side, tick in ((0, 1, depth.best_bid_tick), (1, -1, depth.best_ask_tick)):
            order = orders.get(order_ids[which])
            if order is not None and order.status == hft.NEW:
                if order.price_tick == tick:
                    continue
                engine.cancel(0, order_ids[which], False)
            if side * position < w.MAX_POSITION:
                order_ids[which] = last_id = last_id + 1
                if side > 0:
                    engine.submit_buy_order(0, last_id, tick * w.TICK, w.QUOTE_SIZE, hft.GTX, hft.LIMIT, False)
                else:
                    engine.submit_sell_order(0, last_id, tick * w.TICK, w.QUOTE_SIZE, hft.GTX, hft.LIMIT, False)
        if engine.state_values(0).num_trades > count:
            values = orders.values()
            while values.has_next():
                order = values.get()
                if order.status == hft.FILLED:
                    fills[count] = order.exch_timestamp // 1_000_000, np.int64(order.side), order.exec_price_tick
                    count += 1
        engine.clear_inactive_orders(0)
    return count


def prepare(events, interval_ms):
    events = events[events["kind"] != _SNAPSHOT]
    rows = np.zeros(len(events), hft.event_dtype)
    rows["ev"] = np.where(events["side"] > 0, hft.BUY_EVENT, hft.SELL_EVENT) | hft.EXCH_EVENT | hft.LOCAL_EVENT
    rows["ev"] |= np.where(events["kind"] == _TRADE, hft.TRADE_EVENT, hft.DEPTH_EVENT).astype(np.uint64)
    rows["exch_ts"], rows["local_ts"] = events["time_ns"], events["time_ns"] + w.LATENCY_NS
    rows["px"], rows["qty"] = events["price"], events["quantity"]
    lowest, highest = rows["px"].min() - 1, rows["px"].max() + 1
    fills = np.zeros((len(rows), 3), np.int64)

    def job():
        asset = (
            hft.BacktestAsset()
            .data([rows])
            .linear_asset(1.0)
            .constant_order_latency(w.LATENCY_NS, w.LATENCY_NS)
            .risk_adverse_queue_model()
            .no_partial_fill_exchange()
            .trading_value_fee_model(w.FEE, w.FEE)
            .tick_size(w.TICK)
            .lot_size(w.LOT)
            .roi_lb(lowest)
            .roi_ub(highest)
        )
        engine = hft.ROIVectorMarketDepthBacktest([asset])
        count = quote(engine, interval_ms * 1_000_000, fills)
        engine.close()
        return fills[:count]

    return job


if __name__ == "__main__":
    w.measure("hftbacktest", version("hftbacktest"), prepare)

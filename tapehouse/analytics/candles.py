"""The chart of candles over buy and sell volume and CVD, which assets/candles.js draws."""

from __future__ import annotations

from collections.abc import Mapping

from markupsafe import Markup

from tapehouse.analytics.page import widget
from tapehouse.analytics.thinning import significant
from tapehouse.core.market import Bars
from tapehouse.core.times import MINUTE_MS

_TIMEFRAMES_MS = tuple(minutes * MINUTE_MS for minutes in (1, 5, 15, 30, 60, 120, 240, 360, 720, 1440))
_CANDLES_A_PAGE = 18_000


def page_timeframe(span_ms: int, instruments: int = 1) -> int:
    """The finest timeframe, up to a day, whose candles a page has room for."""
    fitting = (length for length in _TIMEFRAMES_MS if instruments * span_ms / length <= _CANDLES_A_PAGE)
    return next(fitting, _TIMEFRAMES_MS[-1])


def candle_chart(bars_by_name: Mapping[str, Bars], timeframe_ms: int, trades: object = None) -> Markup:
    """`trades` are a grid's columns. Without them, those of the page's table of trades are drawn, if it has one."""
    markets = [
        {"name": name, "minutes": timeframe_ms // MINUTE_MS, "bars": _columns(bars)}
        for name, bars in bars_by_name.items()
    ]
    return widget("candles", {"markets": markets, "trades": trades}, height=560)


def _columns(bars: Bars) -> dict[str, object]:
    return {
        "time": bars.time_ms.tolist(),
        **{price: significant(getattr(bars, price)) for price in ("open", "high", "low", "close")},
        "volume": significant(bars.volume, 5),
        "buy": significant(bars.buy_volume, 5),
    }

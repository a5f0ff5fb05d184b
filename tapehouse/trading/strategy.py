"""The base class of Python strategies."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Sequence
from typing import Any, ClassVar

from tapehouse.core.errors import InputError, did_you_mean
from tapehouse.core.market import Bars
from tapehouse.trading.desk import Desk
from tapehouse.trading.events import Listener
from tapehouse.trading.orderflow_settings import Regime
from tapehouse.trading.orders import Fill, Order
from tapehouse.trading.signals import Signals
from tapehouse.trading.views import Bar, Trade

_PLAIN_TYPES = (bool, int, float, str)
_TRAITS = ("size_scale", "favoured_regimes", "barred_regimes")


class Strategy(Listener):
    """Declare parameters as class attributes, and override the methods that you need.

    A run makes one instance for each symbol. It calls only the methods that are overridden.
    """

    scan_interval_candles: int = 5
    size_scale: ClassVar[float] = 1.0
    """Scales its entries that have no quantity, and those that the risk engine sizes."""
    favoured_regimes: ClassVar[Collection[Regime]] = ()
    barred_regimes: ClassVar[Collection[Regime]] = ()
    """With `scoring` on, these raise its score, and bar it."""
    _desks: dict[str, Desk]
    _notes: list[str]

    def __init__(self, **params: Any) -> None:
        known = type(self).parameters() if params else {}
        for name, value in params.items():
            if name not in known:
                raise InputError(f"{type(self).__name__} has no parameter {name!r}. {did_you_mean(name, known)}")
            setattr(self, name, value)

    def __init_subclass__(cls) -> None:
        for name in vars(cls).keys() & inspect.get_annotations(Desk).keys():
            raise InputError(f"{cls.__name__} cannot have its own {name!r}: a run sets self.{name}. Rename it.")

    @classmethod
    def parameters(cls) -> dict[str, Any]:
        """Each parameter's default: the public class attributes that are annotated, or are numbers or text."""
        names = ["scan_interval_candles"] if cls.overrides("scan") else []
        for base in reversed(cls.__mro__[: cls.__mro__.index(Strategy)]):
            annotations = inspect.get_annotations(base)
            for name, value in vars(base).items():
                is_declared = name in annotations or isinstance(value, _PLAIN_TYPES)
                if is_declared and not name.startswith("_") and "ClassVar" not in str(annotations.get(name)):
                    names.append(name)
        defaults = {name: getattr(cls, name) for name in names if name not in _TRAITS}
        return {name: default for name, default in defaults.items() if not isinstance(default, property)}

    @classmethod
    def overrides(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(Strategy, method)

    @property
    def warmup_bars(self) -> int:
        """How many bars to read from before the run. Where they are not held, trading starts later."""
        return 0

    @property
    def other_symbols(self) -> Sequence[str]:
        """The symbols, besides its own, that it reads or trades through `desk`."""
        return ()

    def desk(self, symbol: str) -> Desk:
        if symbol not in self._desks:
            raise InputError(f"{symbol!r} is not among the strategy's other_symbols. Add it there.")
        return self._desks[symbol]

    def note(self, sentence: str) -> None:
        """Add a sentence to the assumptions in the run's summary and report."""
        self._notes.append(sentence)

    def signals(self, bars: Bars) -> Signals | None:
        """Decide for all bars at once, from `bars` alone. It runs in the kernel, and look-ahead is refused."""

    def on_start(self) -> None:
        """Before the first bar: the place to call `indicator`."""

    def on_bar(self, bar: Bar) -> None:
        """At the close of each bar of the strategy's timeframe."""

    def scan(self) -> None:
        """At the close of every `scan_interval_candles`-th bar, counted on the UTC clock."""

    def on_minute(self, minute: Bar) -> None:
        """At the close of each minute, whatever the timeframe. `forming` gives the unfinished candle."""

    def on_trade(self, trade: Trade) -> None:
        """After each trade of the tape."""

    def on_fill(self, fill: Fill) -> None:
        """At the close of the minute of a fill, or sooner where another method is called sooner."""

    def on_order(self, order: Order) -> None:
        """Likewise, when an order has ended: filled, cancelled or rejected."""

    def on_stop(self) -> None:
        """After the run, when everything has been closed."""

"""A file to import, and what the user has said about it."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tapehouse.core.errors import DataError, InputError
from tapehouse.core.instrument import CUSTOM_EXCHANGE, Instrument, Market
from tapehouse.warehouse import catalog
from tapehouse.warehouse.exchanges.registry import EXCHANGE_NAMES, load_exchange
from tapehouse.warehouse.text.inflating import read_chunks
from tapehouse.warehouse.warehouse import Warehouse

if TYPE_CHECKING:
    from tapehouse.warehouse.cells import DateOrder

MAX_LINE_BYTES = 2**26
NAME = re.compile(r"\w([\w./:-]{0,62}\w)?")

_HEAD_BYTES = 2**13


class Target(NamedTuple):
    """Where a file's rows land, and whether its sizes count the instrument's contracts and not coin."""

    instrument: Instrument
    in_contracts: bool = False


@dataclass(frozen=True)
class Hints:
    """What files may leave unsaid. docs/importing.md explains each."""

    exchange: str | None = None
    symbol: str | None = None
    market: Market | None = None
    contract_size: float | None = None
    timezone: str | None = None
    date_order: DateOrder | None = None
    master_data: tuple[Path, ...] = ()
    _renamed_from: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        for option, name in ("--exchange", self.exchange), ("--symbol", self.symbol):
            if name is not None and not NAME.fullmatch(name):
                raise InputError(f"{option} {name!r} is not a name. Use up to 64 letters, digits and . / : - _")
        if self.market not in (None, "spot", "linear", "inverse"):
            raise InputError(f"The market {self.market!r} is not spot, linear or inverse.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"The date order {self.date_order!r} is not dmy or mdy.")
        if self.contract_size is not None and not 0 < self.contract_size < float("inf"):
            raise InputError(f"The contract size, {self.contract_size}, is not a positive number.")

    def symbol_for(self, source: str, own_symbol: str | None) -> str:
        """`--symbol` renames one instrument. It never pours two into one."""
        if self.symbol and own_symbol:
            if others := self._renamed_from - {own_symbol}:
                raise InputError(
                    f"{source} holds {own_symbol}, and an earlier file {others.pop()}: "
                    f"both cannot land as {self.symbol}. Leave out --symbol, or import them one by one."
                )
            self._renamed_from.add(own_symbol)
        if (symbol := self.symbol or own_symbol) and NAME.fullmatch(symbol):
            return symbol
        raise InputError(f"{source} does not say which symbol it holds. Name it with --symbol.")


@dataclass(frozen=True)
class Source:
    path: Path
    hints: Hints
    warehouse: Warehouse

    @property
    def name(self) -> str:
        return self.path.name

    def __str__(self) -> str:
        return str(self.path)

    def chunks(self) -> Iterator[bytes]:
        return read_chunks(self.path)

    @cached_property
    def head(self) -> bytes:
        """Enough of the start to tell the format by."""
        with closing(read_chunks(self.path, _HEAD_BYTES)) as chunks:
            return next(filter(None, chunks), b"").removeprefix(codecs.BOM_UTF8).lstrip()

    def lines(self) -> Iterator[bytes]:
        rest = b""
        for chunk in self.chunks():
            *lines, rest = (rest + chunk).removeprefix(codecs.BOM_UTF8).split(b"\n")
            yield from lines
            if len(rest) > MAX_LINE_BYTES:
                raise DataError(f"{self} has a line of more than {MAX_LINE_BYTES // 2**20} MiB, which is the limit.")
        yield rest

    def target(self, own_exchange: str | None, symbol: str, own_market: Market | None = None) -> Target:
        """For a file whose sizes are coin, unless the user gives a contract size."""
        hints = self.hints
        exchange = hints.exchange or own_exchange or CUSTOM_EXCHANGE
        if exchange.startswith(("binance-", "bybit-")) and (pair := re.fullmatch(r"(\w+)[-/_](USD[TC])", symbol)):
            symbol = pair[1] + pair[2]
        if exchange in EXCHANGE_NAMES:
            instrument = load_exchange(exchange).instrument(symbol)
        elif own_exchange in EXCHANGE_NAMES:
            instrument = replace(load_exchange(own_exchange).instrument(symbol), exchange=exchange, is_perpetual=False)
        else:
            instrument = Instrument(exchange, symbol, hints.market or own_market or "linear")
        instrument = catalog.as_held(self.warehouse, instrument)
        if hints.market not in (None, instrument.market):
            raise InputError(f"{self}: {instrument} is a {instrument.market} market, not {hints.market}.")
        if hints.contract_size:
            return Target(replace(instrument, contract_size=hints.contract_size), in_contracts=True)
        return Target(instrument)

    def native_target(self, own_exchange: str, symbol: str) -> Target:
        """For a file whose sizes are in the unit that a known exchange itself uses."""
        target = self.target(own_exchange, symbol)
        instrument = target.instrument
        counts_contracts = own_exchange == "bitmex" or (own_exchange == "okx" and instrument.market != "spot")
        if target.in_contracts or not (counts_contracts or instrument.market == "inverse"):
            return target
        is_guessed = own_exchange == "bitmex" and instrument.market != "inverse" and not instrument.has_rules
        if is_guessed or not instrument.contract_size:
            raise DataError(
                f"{self} counts contracts of {instrument}, whose size is not known. Give it with --contract-size, "
                f"or get it with: tapehouse ingest {instrument} --dataset instruments"
            )
        return Target(instrument, in_contracts=True)

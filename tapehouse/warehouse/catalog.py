"""The `instruments` table."""

from __future__ import annotations

from dataclasses import asdict, fields, replace

from tapehouse.core.instrument import Instrument, MarginTier
from tapehouse.warehouse.access import Connection, quote
from tapehouse.warehouse.warehouse import Warehouse

_COLUMNS = ", ".join(field.name for field in fields(Instrument))


def stored_instruments(connection: Connection, condition: str = "true") -> dict[int, Instrument]:
    """By id, in order of exchange and symbol."""
    rows = connection.execute(
        f"SELECT instrument_id, struct_pack({_COLUMNS}) FROM instruments WHERE {condition} ORDER BY exchange, symbol"
    ).fetchall()
    return {
        instrument_id: Instrument(**row | {"margin_tiers": tuple(MarginTier(**tier) for tier in row["margin_tiers"])})
        for instrument_id, row in rows
    }


def is_instrument(instrument: Instrument) -> str:
    """The SQL condition that picks it from `instruments` or a view."""
    return f"exchange = {quote(instrument.exchange)} AND symbol = {quote(instrument.symbol)}"


def find_id(connection: Connection, instrument: Instrument) -> int | None:
    rows = connection.execute(f"SELECT instrument_id FROM instruments WHERE {is_instrument(instrument)}").fetchall()
    return next((int(instrument_id) for (instrument_id,) in rows), None)


def as_held(warehouse: Warehouse, instrument: Instrument) -> Instrument:
    """With the rules that are stored for it, if any are."""
    with warehouse.connect() as connection:
        return next(iter(stored_instruments(connection, is_instrument(instrument)).values()), instrument)


def register(connection: Connection, instrument: Instrument) -> int:
    """The instrument's id. It is added if it is new; one that is held keeps its rules."""
    if (instrument_id := find_id(connection, instrument)) is None:
        [(instrument_id,)] = connection.execute(
            "SELECT coalesce(max(instrument_id), 0) + 1 FROM instruments"
        ).fetchall()
        _insert(connection, instrument_id, instrument)
    return int(instrument_id)


def store_rules(connection: Connection, instrument: Instrument) -> None:
    """Add the instrument, or replace what is known of it. Margin tiers stay unless it brings its own."""
    instrument_id = register(connection, instrument)
    held = stored_instruments(connection, f"instrument_id = {instrument_id}")[instrument_id]
    instrument = replace(instrument, margin_tiers=instrument.margin_tiers or held.margin_tiers)
    if instrument != held:
        connection.execute(f"DELETE FROM instruments WHERE instrument_id = {instrument_id}")
        _insert(connection, instrument_id, instrument)


def _insert(connection: Connection, instrument_id: int, instrument: Instrument) -> None:
    values = asdict(instrument) | {"margin_tiers": [tier._asdict() for tier in instrument.margin_tiers]}
    marks = ", ".join(f"${name}" for name in values)
    connection.execute(f"INSERT INTO instruments (instrument_id, {_COLUMNS}) VALUES ({instrument_id}, {marks})", values)

"""What each of hamster-bot's settings is called here. A path is written as in its `parameter_mining`."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from tapehouse.core.times import format_time, parse_moment

as_flag: Callable[[Any], bool] = TypeAdapter(bool).validate_python
as_number: Callable[[Any], float] = TypeAdapter(float).validate_python
as_whole: Callable[[Any], int] = TypeAdapter(int).validate_python


class Target(NamedTuple):
    path: str
    convert: Callable[[Any], Any] = as_number


def _switch(on: str, off: str) -> Callable[[Any], str]:
    return lambda value: on if as_flag(value) else off


def _instant(value: Any) -> str | None:
    """With its time of day, because hamster-bot's end date is left out of the run and ours is not."""
    return format_time(parse_moment(re.sub(r"\.\d+", "", str(value)))) if value else None


_METRICS = {
    "TotalPnL": "net_pnl",
    "TotalPnLPercent": "total_return_pct",
    "FinalBalance": "final_equity",
    "TotalTrades": "total_trades",
    "WinRate": "win_rate_pct",
    "Fills": "fills",
    "MaxDrawdown": "max_drawdown",
    "MaxDrawdownPercent": "max_drawdown_pct",
    "TotalFees": "fees",
    "PositionAvgPercent": "mean_position_pct",
    "PositionMaxPercent": "max_position_pct",
    "ProfitFactor": "profit_factor",
    "PnLWithoutTop5": "pnl_without_top5",
    "PnLWithoutBestPair": "pnl_without_best_pair",
    "UlcerIndex": "ulcer_index",
}

RUN = {
    "name_comment": Target("name", str),
    "comment": Target("comment", str),
    "StartDate": Target("start", _instant),
    "EndDate": Target("end", _instant),
    "InitialBalance": Target("settings.balance"),
    "WarmupDays": Target("settings.warmup_days"),
    "MakerFee": Target("settings.maker_fee"),
    "TakerFee": Target("settings.taker_fee"),
    "SlippagePercent": Target("settings.slippage"),  # a fraction, despite its name
    "FundingRate": Target("settings.funding_rate"),
    "FundingIntervalHours": Target("settings.funding_interval_hours", as_whole),
    "LimitOrderVolumeCheck": Target("settings.volume_cap", as_flag),
    "order_trigger_fill_worst": Target("settings.stop_fill", _switch("gap", "trigger")),
    "order_limit_fill_plus_tick": Target("settings.limit_fill", _switch("through", "touch")),
    "order_market_delay": Target("settings.market_fill", _switch("next", "close")),
    "target_drawdown": Target("settings.target_drawdown"),
    "target_drawdown_open": Target("settings.target_drawdown_open"),
    "maintenance_margin_rate": Target("settings.maintenance_margin_rate"),
    "settings_program.risk_multiplier": Target("settings.risk_multiplier"),
    "accounts[0].open_positions_limiter": Target("settings.open_positions_limiter", as_whole),
    "accounts[0].close_by_margin.profit": Target("settings.close_by_margin.profit"),
    "accounts[0].close_by_margin.loss": Target("settings.close_by_margin.loss"),
    "accounts[0].close_by_margin.size": Target("settings.close_by_margin.size"),
    "accounts[0].close_by_margin.each": Target("settings.close_by_margin.each", as_flag),
}
FLATTERING = ("LimitOrderVolumeCheck", "order_trigger_fill_worst", "order_limit_fill_plus_tick", "order_market_delay")
"""Where they are off."""

SWEEP = {
    "single_mode": Target("each_strategy", as_flag),
    "shuffle_miner": Target("unique_symbols", as_flag),
    "monte_carlo": Target("samples", lambda value: as_whole(value) or None),
    "monte_carlo_seed": Target("seed", as_whole),
    "max_parallel_runs": Target("workers", lambda value: as_whole(value) or None),
    "max_memory_load_percent": Target("max_memory_pct"),
    "report_optimizer.z_parameters": Target("charts", lambda columns: [_METRICS[column] for column in columns]),
    "report_optimizer.chart_height": Target("chart_height", as_whole),
    "walk_forward.metric": Target("metric", _METRICS.__getitem__),
    "walk_forward.oos_percent": Target("walk_forward.held_out_pct", lambda value: as_number(value) or None),
    "walk_forward.top_n": Target("walk_forward.top", as_whole),
}

STRATEGY = {
    "name": Target("name", str),
    "basic.symbol": Target("symbol", lambda symbol: str(symbol).strip().upper()),
    "basic.time_frame": Target("timeframe", lambda timeframe: str(timeframe).strip()),
    "tester.StartDate": Target("start", _instant),
    "tester.EndDate": Target("end", _instant),
    "basic.my_fix_balance": Target("params.fixed_balance"),
    "basic.max_balance": Target("params.max_balance"),
    "mrs2.distance_filter": Target("params.min_distance_pct"),
    "mrs3.distance_filter": Target("params.min_distance_pct"),
    **{
        theirs.format(side): Target(f"params.{side}_{ours}")
        for side in ("long", "short")
        for theirs, ours in (
            ("basic.balance_percentage_{}", "size_pct"),
            ("basic.risk_{}", "risk"),
            ("options.take_profit_{}", "target_pct"),
            ("options.stop_loss_{}", "stop_pct"),
        )
    },
}

_LEVEL = {
    "type": Target("average", str),
    "source": Target("source", str),
    "len": Target("length", as_whole),
    "multiplier": Target("multiplier"),
    "lot_x": Target("lot"),
    "post_only": Target("post_only", as_flag),
}
_LEVEL_PATH = re.compile(r"mrs[23]\.ma_(?P<close>close_)?(?P<side>long|short)(?P<index>\[(\d+|\*)\])?\.(?P<field>\w+)")


def strategy_target(path: str) -> Target | None:
    """The one entry level of mrs2 is `[*]`."""
    if not (match := _LEVEL_PATH.fullmatch(path)):
        return STRATEGY.get(path)
    if match["field"] not in _LEVEL or (match["close"] and match["field"] == "lot_x"):
        return None
    level = f"{match['side']}_close" if match["close"] else f"{match['side']}_entries{match['index'] or '[*]'}"
    field = _LEVEL[match["field"]]
    return Target(f"params.{level}.{field.path}", field.convert)


# These change no trade: they concern the live bot or the look of a report, or only tune a switch beside them.
_INERT = re.compile(
    r"""
    is_runing | description | tg_notification\..* | mrs3\.notification | mrs\.position_priority
    | exchange\.(account|subaccount_name|order_size_dev_pct|execute_stop_by_market|bitmex_limit_.*|account_type)
    | exchange\.(main_timer|use_frozen_balance|signal\.is_spot) | basic\.(cross_margin|leverage|more_data|max_bars)
    | filter\.trend_.* | mrs[23]\.filter_pump_\d\.(?!use$).* | mrs[23]\.ma_.*\.(id|side|value)
    | options\.(loss_size|profit_size|ma_ts_(type|source|multiplier)_.*|(ma|market)_tp_(long|short)_.*)
    | options\.(close_candle_.*|ma_crossing_.*|hd_close_.*|time_close\.(?!enabled$).*)
    | report\.(?!enable_timing_logs$).* | reports_history\..* | UpdateData
    | accounts\[0\]\.(name|exchange|api_.*|is_encrypted|url_settings.*|telegram_id) | settings_program\..*
    """,
    re.VERBOSE,
)
_OFF_VALUES = {"order_type": "limit", "lot_x": 1}


def is_switched_on(path: str, value: Any) -> bool:
    """Of a setting that is not carried over."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value.lower())  # a number or a flag, saved as text
    return bool(value) and value != _OFF_VALUES.get(path.rpartition(".")[2]) and not _INERT.fullmatch(path)


_EXCHANGES = {
    "bybit": ("bybit-spot", "bybit-linear", "bybit-inverse"),
    "binance": ("binance-spot", "binance-um", "binance-cm"),
    "mexc": ("mexc-spot", "mexc-futures", "mexc-futures"),
    "bitmex": ("bitmex", "bitmex", "bitmex"),
}


def exchange_of(name: str, symbol: str) -> str | None:
    """Futures, unless the name says spot."""
    match = re.fullmatch(rf"({'|'.join(_EXCHANGES)})[\W_]?(spot|futures)?", name.strip().lower())
    if not match:
        return None
    spot, linear, inverse = _EXCHANGES[match[1]]
    return spot if match[2] == "spot" else inverse if re.search(r"USD(_\w+)?$", symbol) else linear

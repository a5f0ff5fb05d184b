from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapehouse.analytics.breakdown import day_kinds
from tapehouse.analytics.glossary import CHANCE, DAYS, METRICS, MONEY, PERCENT, format_value
from tapehouse.analytics.privacy import scrub
from tapehouse.analytics.thinning import envelope, extreme_rows, significant
from tapehouse.core.market import Bars
from tapehouse.core.times import DAY_MS


@given(st.integers(1, 9000), st.integers(0, 99))
def test_thinning_keeps_the_ends_and_the_extremes(length, seed):
    generator = np.random.default_rng(seed)
    values, time_ms = generator.standard_cauchy(length), generator.integers(0, 1000, length).cumsum()
    rows = extreme_rows(values, buckets=20)
    assert len(rows) <= 80
    assert {0, length - 1, values.argmin(), values.argmax()} <= set(rows)
    assert envelope(time_ms, values)[1].max() == values.max()


def test_small_prices_keep_their_digits():
    assert significant(np.array([0.00000123456789, 64500.123456, 0, np.nan]), 7) == [1.234568e-6, 64500.12, 0, None]


@pytest.mark.parametrize(
    ("value", "unit", "balance", "text"),
    [
        (-1234.5, MONEY, 10_000, "-1,234.50"),
        (0.00083333, MONEY, 0.2, "0.000833"),
        (-0.001, PERCENT, 1, "0.00%"),
        (0.9533, CHANCE, 1, "95.3%"),
        (0.5, DAYS, 1, "12.0 h"),
        (None, MONEY, 1, "n/a"),
    ],
)
def test_values_are_written_in_their_unit(value, unit, balance, text):
    assert format_value(value, unit, balance) == text


def test_days_are_classed_by_trend_and_volatility():
    days = Bars(np.arange(3) * DAY_MS, [100] * 3, [110, 101, 102], [99, 98, 98], [109, 98, 101], [1] * 3)
    kinds = day_kinds(np.array(["A", "A", "A", "B"]), np.array([5, DAY_MS, 3 * DAY_MS, 5]), {"A": days})
    assert kinds.tolist() == ["up, volatile", "down, calm", "range, calm", None]


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("/home/ann/my ideas/a.sql", "a.sql"),
        ('open("/Users/ann/My Data/x.csv")', 'open("x.csv")'),
        (r"open('C:\\Users\\ann\\x.csv')", "open('x.csv')"),
        ("-- table s = ~/data/s.parquet by time", "-- table s = s.parquet by time"),
        ('API_KEY: str = "abc"', 'API_KEY: str = "REMOVED"'),
        ("https://host/bot1234567:" + "A" * 35 + "/send", "https://host/botREMOVED/send"),
        ("postgres://ann:pw@host/db", "postgres://REMOVED@host/db"),
        *((text, text) for text in ("a /length/2", "https://example.org/home/x", "BTC/USDT", "token_count = 3")),
    ],
)
def test_secrets_and_local_folders_are_removed_and_nothing_else(text, public):
    assert scrub(text) == public


def test_the_manual_defines_each_metric_as_the_tooltips_do():
    manual = (Path(__file__).parents[2] / "docs" / "reports.md").read_text(encoding="utf-8")
    assert [name for name, metric in METRICS.items() if f"| `{name}` | {metric.definition} |" not in manual] == []

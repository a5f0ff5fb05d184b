import numpy as np
import pytest

from tapehouse.backtest.frames import to_funding

NEW_YEAR_MS = 1_735_689_600_000  # 2025


def times_of(epochs):
    return to_funding({"time": np.array(epochs), "rate": np.zeros(len(epochs))}).time_ms.tolist()


@pytest.mark.parametrize("per_ms", [1, 1000, 10**6])
def test_a_frame_may_change_its_unit_of_time_between_rows(per_ms):
    epochs = [NEW_YEAR_MS // 1000 - 120, NEW_YEAR_MS - 60_000, NEW_YEAR_MS * per_ms + per_ms - 1]
    assert times_of(epochs) == [NEW_YEAR_MS - 120_000, NEW_YEAR_MS - 60_000, NEW_YEAR_MS]


@pytest.mark.parametrize("start_ms", [NEW_YEAR_MS, 1_080_000_000_000])
def test_seconds_with_decimals_keep_their_milliseconds(start_ms):
    times_ms = list(range(start_ms, start_ms + 1000))
    assert times_of([time_ms / 1000 for time_ms in times_ms]) == times_ms

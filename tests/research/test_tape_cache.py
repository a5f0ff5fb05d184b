import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tapehouse.core.market import Tape
from tapehouse.research.tape_cache import CachedTape, read_if_small


class Source:
    def __init__(self):
        time_ms = np.array([0, 5, 59_999, 60_000, 180_000, 180_000, 299_999])
        self.tape = Tape(time_ms, 100.0 + np.arange(7), 1.0 + np.arange(7), np.arange(7) % 2 == 0)
        self.asked = []

    def read(self, minutes_ms):
        self.asked += list(minutes_ms)
        return self.tape[np.isin(self.tape.time_ms // 60_000 * 60_000, minutes_ms)]


@given(st.lists(st.sets(st.integers(0, 5)), max_size=5), st.sampled_from([0, 80, 10_000]))
def test_a_cache_of_any_size_gives_the_sources_trades(requests, max_bytes):
    source = Source()
    cached = CachedTape(source, max_bytes)
    for minutes in requests:
        minutes_ms = 60_000 * np.array(sorted(minutes), np.int64)
        np.testing.assert_equal(vars(cached.read(minutes_ms)), vars(Source().read(minutes_ms)))
    assert max_bytes < 10_000 or len(source.asked) == len(set(source.asked))


def test_a_tape_is_read_whole_only_if_it_fits():
    time_ms = np.arange(0, 9 * 86_400_000, 21_600_000)
    source = Source()
    source.tape = Tape(time_ms, time_ms / 7, time_ms / 9, time_ms % 5 == 0)
    np.testing.assert_equal(vars(read_if_small(source, time_ms, 36 * 25)), vars(source.tape))
    source.asked.clear()
    assert read_if_small(source, time_ms, 35 * 25) is source
    assert len(source.asked) == 4

import numpy as np

from tapehouse.trading.reuse import ArrayCache


def test_a_cycle_that_is_just_too_long_for_the_cache_still_mostly_hits():
    cache, computed = ArrayCache(20 * 2**20), []
    for key in list(range(21)) * 20:
        values = cache.get(key, lambda key=key: computed.append(key) or np.full(2**17, float(key)))
        assert values[0] == key and not values.flags.writeable
    # Twenty fit, so each round misses at least once. To drop the oldest would miss all 420 times.
    assert 21 + 19 <= len(computed) < 100

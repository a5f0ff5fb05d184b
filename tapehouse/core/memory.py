"""Has the C allocator reuse large blocks."""

from functools import cache

import numpy as np

_JUST_UNDER_GLIBCS_LIMIT = 30 * 2**20


@cache
def keep_freed_memory() -> None:
    """glibc reuses freed memory only up to the size of the largest block that it has seen freed.

    Without this one, each run maps its arrays afresh, and spends up to a third of its time in page faults.
    """
    np.empty(_JUST_UNDER_GLIBCS_LIMIT, np.uint8)

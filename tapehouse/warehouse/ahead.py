"""Runs a generator ahead of its consumer, on another thread."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import TypeVar

_Item = TypeVar("_Item")


@contextmanager
def running_ahead(items: Generator[_Item], most: int) -> Iterator[Iterator[_Item]]:
    """It starts at once, and keeps at most `most` items waiting. Its errors are raised where its items would come."""
    with closing(items), ThreadPoolExecutor(1) as worker:
        pending = deque(worker.submit(next, items, None) for _ in range(most))

        def results() -> Iterator[_Item]:
            while (item := pending.popleft().result()) is not None:
                pending.append(worker.submit(next, items, None))
                yield item

        try:
            yield results()
        finally:
            worker.shutdown(cancel_futures=True)

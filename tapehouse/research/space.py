"""The combinations of a sweep. Each has a number, so that a grid need never be listed."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

from tapehouse.core.errors import InputError

MAX_AXIS_VALUES = 100_000
MAX_COMBINATIONS = 10**18
MAX_RUNS = 10_000_000


def parse_values(path: str, given: str | Sequence[Any]) -> list[Any]:
    """The values of `START:END:STEP`, `A,B,C` or a list, not yet in the setting's type."""
    if not isinstance(given, str):
        values = list(given)
    elif ":" in given and "," not in given:
        values = _parse_range(path, given)
    else:
        values = [item.strip() for item in given.split(",") if item.strip()]
    if not 0 < len(values) <= MAX_AXIS_VALUES:
        raise InputError(f"{path} has {len(values):,} values. Give it from 1 to {MAX_AXIS_VALUES:,}.")
    return values


def _parse_range(path: str, text: str) -> list[str]:
    """In decimal arithmetic, so that 0.1:0.3:0.1 ends on 0.3 exactly."""
    try:
        start, end, step = (Decimal(part.strip()) for part in text.split(":"))
        if not (start + end + step).is_finite() or not step:
            raise ValueError
    except (InvalidOperation, ValueError):
        raise InputError(
            f"{path}={text} is not a range. Write START:END:STEP, such as 10:50:5, with a step that is not 0."
        ) from None
    if step < 0 and start < end:
        raise InputError(f"{path}={text} steps away from its end. Swap the start and the end.")
    if abs(end - start) / abs(step) >= MAX_AXIS_VALUES:
        raise InputError(f"{path}={text} has over {MAX_AXIS_VALUES:,} values. Take a longer step.")
    step = step.copy_sign(end - start)
    return [f"{(start + step * count).normalize():f}" for count in range(int((end - start) // step) + 1)]


@dataclass(frozen=True)
class Axis:
    """One varied setting. With `pick`, each of its values is a list of that many different `choices`."""

    path: str
    choices: Sequence[Any]
    pick: int | None = None

    @cached_property
    def size(self) -> int:
        return math.comb(len(self.choices), self.pick or 1)

    @cached_property
    def is_numeric(self) -> bool:
        return all(isinstance(value, int | float) and not isinstance(value, bool) for value in self.choices)

    def value(self, position: int) -> Any:
        if self.pick is None:
            return self.choices[position]
        picked: list[Any] = []
        for passed, choice in enumerate(self.choices, start=1):
            if len(picked) == self.pick:
                break
            starting_with_it = math.comb(len(self.choices) - passed, self.pick - len(picked) - 1)
            if position < starting_with_it:
                picked.append(choice)
            else:
                position -= starting_with_it
        return picked


class Space:
    """Numbered from 0, with the last axis changing fastest."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.axes = axes
        self.size = math.prod(axis.size for axis in axes)
        if self.size > MAX_COMBINATIONS:
            raise InputError(f"The grid has over {MAX_COMBINATIONS:.0e} combinations. Take longer steps.")
        self.strides = [math.prod(axis.size for axis in axes[after:]) for after in range(1, len(axes) + 1)]

    def positions(self, number: int) -> list[int]:
        return [number // stride % axis.size for axis, stride in zip(self.axes, self.strides, strict=True)]

    def number(self, positions: Sequence[int]) -> int:
        return sum(position * stride for position, stride in zip(positions, self.strides, strict=True))

    def values(self, number: int) -> dict[str, Any]:
        return {axis.path: axis.value(at) for axis, at in zip(self.axes, self.positions(number), strict=True)}

    def sample(self, count: int, seed: int) -> list[int]:
        """Different combinations, ascending, so that neighbours in the list share indicators."""
        return sorted(random.Random(seed).sample(range(self.size), min(count, self.size)))

    def neighbours(self, number: int) -> Iterator[int]:
        """The combinations that are one step away on one numeric axis."""
        for axis, at, stride in zip(self.axes, self.positions(number), self.strides, strict=True):
            if axis.is_numeric:
                ascending = sorted(range(axis.size), key=axis.choices.__getitem__)
                rank = ascending.index(at)
                beside = ascending[max(rank - 1, 0) : rank + 2]
                yield from (number + (other - at) * stride for other in beside if other != at)

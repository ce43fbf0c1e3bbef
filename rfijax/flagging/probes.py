"""A few rows from all over a file, for what must be known before it is flagged. They depend on the file alone."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from rfijax.formats.observation import Stack
from rfijax.formats.placement import Divisible

_MOST = 8


def spread(count: int) -> np.ndarray:
    """A few indices, evenly from the first to the last."""
    return np.unique(np.linspace(0, count - 1, _MOST).astype(int))


def some(stacks: Sequence[Stack]) -> list[Stack]:
    return [stacks[index] for index in spread(len(stacks))] if stacks else []


def middle(stack: Stack, steps: int) -> Divisible:
    """Up to that many steps from the middle of a stack that has a layout."""
    length = stack.place.shape[2]
    start = max((length - steps) // 2, 0)
    ((_, place),) = cast(Divisible, stack.place).during([start, min(start + steps, length)])
    return place

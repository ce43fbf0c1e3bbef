"""Polarisations that a file holds only as zeros, such as the cross hands of a set of Stokes I.

They enter no statistic. But to flag them would cost the whole set, in the tools that share flags between polarisations.
"""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from rfijax.formats.observation import Block, Stack
from rfijax.formats.placement import Divisible

Blank = Mapping[int, tuple[int, ...]]  # the blank polarisations, by how many a waterfall has

_PROBES = 8  # stacks, and waterfalls in each: a dead feed empties only some of them
_STEPS = 2  # of each waterfall


def find(stacks: Sequence[Stack]) -> Blank:
    """From a few rows of `stacks`, whose places are `Divisible`. As a rule, the first probe settles it."""
    blank = {}
    for pols in sorted({stack.place.shape[1] for stack in stacks} - {1}):
        alike = [stack for stack in stacks if stack.place.shape[1] == pols]
        seen = np.zeros(pols, bool)
        for index in _spread(len(alike)):
            seen |= _holds_data(alike[index])
            if seen.all():
                break
        if seen.any() and not seen.all():
            blank[pols] = tuple(np.flatnonzero(~seen).tolist())
    return blank


def spare(mask: np.ndarray, block: Block, blank: Blank) -> None:
    """In `mask`, flag the zeros of blank polarisations only where all the others are flagged."""
    if not (pols := blank.get(mask.shape[1])):
        return
    everywhere = mask.all(1)
    for pol in pols:
        spared = (block.data[:, pol] == 0) & ~everywhere & mask[:, pol].all((1, 2), keepdims=True)
        mask[:, pol] &= ~spared if block.flags is None else ~spared | block.flags[:, pol]


def _holds_data(stack: Stack) -> np.ndarray:
    """bool [pol], from the middle of the scan."""
    steps = stack.place.shape[2]
    ((present, middle),) = cast(Divisible, stack.place).during([steps // 2, min(steps // 2 + _STEPS, steps)])
    data = stack.read(middle.of(_spread(len(present)))).data
    return (np.isfinite(data) & (data != 0)).any((0, 2, 3))


def _spread(count: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, _PROBES).astype(int))

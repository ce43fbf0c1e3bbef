"""Polarisations that a file holds only as zeros, such as the cross hands of a set of Stokes I.

They enter no statistic. But to flag them would cost the whole set, in the tools that share flags between polarisations.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from rfijax.flagging import probes
from rfijax.formats.observation import Block, Stack

Blank = Mapping[int, tuple[int, ...]]  # the blank polarisations, by how many a waterfall has

_STEPS = 2  # of each waterfall that is probed


def find(stacks: Sequence[Stack]) -> Blank:
    """From a few rows of `stacks`, which have layouts. As a rule, the first probe settles it."""
    blank = {}
    for pols in sorted({stack.place.shape[1] for stack in stacks} - {1}):
        alike = [stack for stack in stacks if stack.place.shape[1] == pols]
        seen = np.zeros(pols, bool)
        for stack in probes.some(alike):
            seen |= _holds_data(stack)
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
    """bool [pol], from several waterfalls, since a dead feed empties some."""
    place = probes.middle(stack, _STEPS)
    data = stack.read(place.of(probes.spread(place.shape[0]))).data
    return (np.isfinite(data) & (data != 0)).any((0, 2, 3))

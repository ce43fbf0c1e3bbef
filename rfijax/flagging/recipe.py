"""From a block of waterfalls to its mask: static ranges, the method, and what is kept for the sky's sake."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from rfijax import frequencies
from rfijax.classical.precision import single_precision
from rfijax.errors import UsageError
from rfijax.flagging.impulses import keeping_impulses
from rfijax.flagging.keeping import Keeping
from rfijax.flagging.missing import find_missing
from rfijax.flagging.protection import Protection, spare_lines
from rfijax.flagging.saturation import unsaturated
from rfijax.formats import Block
from rfijax.formats.placement import pieces
from rfijax.frequencies import Range, Touched
from rfijax.methods.context import Context
from rfijax.methods.method import Method
from rfijax.resources import cores

_PIECE_SAMPLES = 2**19


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Everything that decides a block's mask."""

    method: Method
    sensitivity: float
    protection: Protection
    keeping: Keeping
    static: tuple[Range, ...] = ()

    @property
    def settings(self) -> dict[str, Any]:
        """Fit for JSON."""
        return {
            **self.method.settings,
            "sensitivity": self.sensitivity,
            "protect": self.protection.ranges,
            "protect_hydrogen": self.protection.hydrogen,
            "static": self.static,
            "keep": self.keeping.kinds,
            "keep_impulses": self.keeping.impulses,
        }

    def mask(self, block: Block) -> np.ndarray:
        data, flags, context = as_flagged(block).data, block.flags, self._context(block)
        if (static := self.static_channels(block.freqs)).ranges:
            # Flagged first, so that a known transmitter enters no statistic.
            flags = np.broadcast_to(static.channels, data.shape) if flags is None else flags | static.channels
        if self.keeping.impulses:
            return keeping_impulses(functools.partial(self._flag, context), data, flags, block.freqs)
        return self._flag(context, data, flags)

    def static_channels(self, freqs: np.ndarray | None) -> Touched:
        if not self.static:
            return frequencies.NOTHING
        if freqs is None:
            raise UsageError("cannot flag a frequency range, since the data's frequencies are not known")
        frequencies.check_units(freqs, self.static)
        return frequencies.touched(freqs, self.static)

    def _context(self, block: Block) -> Context:
        return dataclasses.replace(
            self.keeping.context,
            freqs=block.freqs,
            times=_one_axis(block.times),
            rest_freqs=block.rest_freqs,
            lengths=block.lengths,
        )

    def _flag(self, context: Context, data: np.ndarray, flags: np.ndarray | None) -> np.ndarray:
        # Integers keep their type for now, since it decides which of their zeros are missing.
        data = single_precision(data) if data.dtype.kind in "fc" else data
        mask = np.empty(data.shape, bool)
        _on_every_core(_mark_missing, mask, data, flags)
        values, missing = (np.flip(x, -1) if context.descends else x for x in (single_precision(data), mask))
        found = self._detections(values, missing, context.ascending())
        _on_every_core(operator.ior, missing, np.broadcast_to(found, missing.shape))
        return mask

    def _detections(self, data: np.ndarray, missing: np.ndarray, context: Context) -> np.ndarray:
        """[batch, 1, time, freq]: what the method finds in any polarisation, less protected lines."""
        protected = self.protection.touched(context.freqs)
        found = self.method.detect(data, missing, self.sensitivity, context)
        if found.shape[1] > 1:
            found = np.logical_or.reduce(found, 1, keepdims=True)
        return spare_lines(found, data, missing, protected.channels) if protected.ranges else found


def as_flagged(block: Block) -> Block:
    """`block` with its data as a method sees them."""
    if block.digitiser is None:
        return block
    return dataclasses.replace(block, data=unsaturated(block.data, block.digitiser), digitiser=None)


def _one_axis(times: np.ndarray | None) -> np.ndarray | None:
    """[time] from a block's times, with those of padding filled in."""
    if times is None:
        return None
    latest = np.fmax.reduce(times, 0)
    known = np.flatnonzero(np.isfinite(latest))
    return np.interp(np.arange(len(latest)), known, latest[known]) if len(known) else None


def _on_every_core(function: Callable[..., Any], *arrays: Any) -> None:
    """Calls `function` on pieces of the first axis of stacks of waterfalls. On one core, this would hold back a GPU."""
    first = arrays[0]
    if first.ndim == 4 and len(first) == 1:
        _on_every_core(function, *(None if x is None else x[0] for x in arrays))
        return
    if first.ndim == 2 or first.size <= _PIECE_SAMPLES:
        function(*arrays)
        return
    parts = pieces(slice(0, len(first)), _PIECE_SAMPLES // first[0].size)
    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(lambda part: function(*(None if x is None else x[part] for x in arrays)), parts))


def _mark_missing(mask: np.ndarray, data: np.ndarray, flags: np.ndarray | None) -> None:
    mask[...] = find_missing(data, flags)

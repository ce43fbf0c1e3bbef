"""From one block of a file to its mask: static ranges, the method, and what is kept for the sky's sake."""

import dataclasses
import functools
from typing import Any

import numpy as np

from rfijax import frequencies
from rfijax.errors import UsageError
from rfijax.flagging.arrays import flag
from rfijax.flagging.impulses import keeping_impulses
from rfijax.flagging.protection import Protection
from rfijax.formats import Block
from rfijax.frequencies import Range, Touched
from rfijax.methods.method import Method


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Everything that decides a block's mask."""

    method: Method
    sensitivity: float
    protection: Protection
    static: tuple[Range, ...]
    keep_impulses: bool

    @property
    def settings(self) -> dict[str, Any]:
        """Fit for JSON."""
        return {
            **self.method.settings,
            "sensitivity": self.sensitivity,
            "protect": self.protection.ranges,
            "protect_hydrogen": self.protection.hydrogen,
            "static": self.static,
            "keep_impulses": self.keep_impulses,
        }

    def mask(self, block: Block) -> np.ndarray:
        flags = block.flags
        if (static := self.static_channels(block.freqs)).ranges:
            # Flagged first, so that a known transmitter enters no statistic.
            flags = np.broadcast_to(static.channels, block.data.shape) if flags is None else flags | static.channels
        if self.keep_impulses:
            return keeping_impulses(functools.partial(self._flag, block.freqs), block.data, flags, block.freqs)
        return self._flag(block.freqs, block.data, flags)

    def static_channels(self, freqs: np.ndarray | None) -> Touched:
        if not self.static:
            return frequencies.NOTHING
        if freqs is None:
            raise UsageError("cannot flag a frequency range, since the data's frequencies are not known")
        frequencies.check_units(freqs, self.static)
        return frequencies.touched(freqs, self.static)

    def _flag(self, freqs: np.ndarray | None, data: np.ndarray, flags: np.ndarray | None) -> np.ndarray:
        return flag(
            data,
            method=self.method,
            flags=flags,
            freqs=freqs,
            pol_axis=1,
            sensitivity=self.sensitivity,
            protect=self.protection.ranges,
            protect_hydrogen=self.protection.hydrogen,
        )

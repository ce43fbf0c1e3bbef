"""Where a block of waterfalls lies in an array that is laid out as the file's data is, such as a mask on disk."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, Self

import numpy as np

MASK = "mask"
_ORDER = "bptf"


class Placement(Protocol):
    @property
    def array(self) -> str:
        """Which of `Observation.shapes` holds the block."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The block's: [batch, pol, time, freq]."""

    @property
    def samples(self) -> int:
        """How many of the block's samples the file holds. The rest are flagged padding."""

    def split(self, waterfalls: int, steps: int) -> Iterator[Self]:
        """Parts of about equal size, each with at most that many waterfalls and time steps."""

    def gather(self, stored: Any) -> np.ndarray:
        """The block's part of the array `stored`, as [batch, pol, time, freq]."""

    def scatter(self, stored: Any, mask: np.ndarray) -> None:
        """The reverse of `gather`."""


class Divisible(Placement, Protocol):
    """A placement that can give any of its waterfalls, during any span of steps."""

    def during(self, edges: Sequence[int]) -> Iterator[tuple[np.ndarray, Self]]:
        """For each span between the ascending `edges`: the waterfalls that have samples in it, and their part."""

    def of(self, waterfalls: np.ndarray) -> Self:
        """The part that holds the ascending `waterfalls`."""


@dataclasses.dataclass(frozen=True)
class Region:
    """The placement of waterfalls that are a slice of the stored array."""

    index: tuple[slice, ...]  # a start and a stop for each stored axis
    axes: str  # and a letter: b (batch), p (pol), t (time) or f (freq). Axes with one letter merge, outermost first.
    array: str = MASK

    @classmethod
    def whole(cls, shape: tuple[int, ...], axes: str, array: str = MASK) -> Self:
        return cls(tuple(slice(0, size) for size in shape), axes, array)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(math.prod(self._sizes[axis] for axis in self._positions(letter)) for letter in _ORDER)

    @property
    def samples(self) -> int:
        return math.prod(self._sizes)

    def split(self, waterfalls: int, steps: int) -> Iterator[Self]:
        return (piece for part in self._cut("b", waterfalls) for piece in part._cut("t", steps))

    def gather(self, stored: Any) -> np.ndarray:
        return np.ascontiguousarray(np.asarray(stored[self.index]).transpose(self._order)).reshape(self.shape)

    def scatter(self, stored: Any, mask: np.ndarray) -> None:
        stored[self.index] = mask.reshape([self._sizes[axis] for axis in self._order]).transpose(
            np.argsort(self._order)
        )

    @property
    def _sizes(self) -> list[int]:
        return [span.stop - span.start for span in self.index]

    @property
    def _order(self) -> list[int]:
        return [axis for letter in _ORDER for axis in self._positions(letter)]

    def _positions(self, letter: str) -> list[int]:
        return [axis for axis, name in enumerate(self.axes) if name == letter]

    def _cut(self, letter: str, limit: int) -> Iterator[Self]:
        spans = [[span] for span in self.index]
        for axis in reversed(self._positions(letter)):
            size = self._sizes[axis]
            spans[axis] = list(pieces(self.index[axis], even(size, limit)))
            limit //= size
        return (dataclasses.replace(self, index=index) for index in itertools.product(*spans))


def even(size: int, limit: int) -> int:
    """The length, at most `limit` but at least 1, that cuts `size` into the fewest and most equal pieces."""
    return -(-size // -(-size // max(limit, 1)))


def pieces(span: slice, length: int) -> Iterator[slice]:
    """`span` in slices of at most `length`, or of 1."""
    length = max(1, length)
    return (slice(start, min(start + length, span.stop)) for start in range(span.start, span.stop, length))

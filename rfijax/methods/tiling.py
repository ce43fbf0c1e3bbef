"""Covers an image with overlapping windows, so that a network gives on them what it would on the whole."""

import itertools
import math
from typing import NamedTuple

from rfijax.methods.batching import padded_size


class Span(NamedTuple):
    """Along one axis: where a window starts, and the part of the image that it decides."""

    start: int
    kept: slice

    @property
    def inner(self) -> slice:
        """`kept`, counted from the window's start."""
        return slice(self.kept.start - self.start, self.kept.stop - self.start)


class Tiling(NamedTuple):
    window: tuple[int, int]  # every tile's shape, so that they share one compiled program
    tiles: list[tuple[Span, Span]]


def tile(shape: tuple[int, int], *, stride: int, reach: int, samples: int) -> Tiling:
    """Windows of about `samples` at most, that cover `shape`, whose sizes are multiples of `stride`.

    Each starts on a multiple of `stride`, lies within the image, and keeps only what is at least `reach` from those of
    its edges that are not the image's own. However few the `samples`, a window is wide enough to keep half of itself.
    """
    halo = -(-reach // stride) * stride
    short, long = sorted(shape)
    across = _window(short, math.isqrt(samples), stride, halo)
    along = _window(long, samples // across, stride, halo)
    window = (across, along) if shape[0] <= shape[1] else (along, across)
    rows, columns = (_spans(size, length, halo) for size, length in zip(shape, window, strict=True))
    return Tiling(window, list(itertools.product(rows, columns)))


def _window(size: int, limit: int, stride: int, halo: int) -> int:
    """The shortest padded length that covers `size` in as few windows as the longest one within `limit` does."""
    longest = max(limit // stride * stride, 4 * halo, stride)
    if size <= longest:
        return size
    count = -(-(size - 2 * halo) // (longest - 2 * halo))
    return min(padded_size(-(-(size - 2 * halo) // count) + 2 * halo, stride), longest)


def _spans(size: int, length: int, halo: int) -> list[Span]:
    if size == length:
        return [Span(0, slice(0, size))]
    starts = [*range(0, size - length, length - 2 * halo), size - length]
    edges = [0, *(start + length - halo for start in starts[:-1]), size]
    return [Span(start, slice(*kept)) for start, kept in zip(starts, itertools.pairwise(edges), strict=True)]

"""Medians in NumPy, for work on the host."""

import numpy as np


def nan_median(x: np.ndarray) -> np.ndarray:
    """Of the numbers along the last axis, or NaN. Far faster than `np.nanmedian`."""
    count, ordered = np.count_nonzero(x == x, -1, keepdims=True), np.sort(x)
    return np.mean([np.take_along_axis(ordered, n // 2, -1)[..., 0] for n in (np.maximum(count - 1, 0), count)], 0)

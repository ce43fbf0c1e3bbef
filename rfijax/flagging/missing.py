"""Which samples hold no measurement. They stay flagged, enter no statistic and grow no flags."""

import numpy as np

ZERO_RUN = 8


def find_missing(data: np.ndarray, flags: np.ndarray | None = None) -> np.ndarray:
    """The missing samples of `data` [..., time, freq], as a new bool array of its shape.

    They are those in `flags`, those not finite, and runs of 8 or more exact zeros, or a whole spectrum or channel of
    them. Among integers a zero is an ordinary value, and only a whole channel or spectrum of them is missing; with 8
    bits or fewer, so is any constant one.
    """
    if data.dtype.kind in "biu":
        missing = _constant_lines(data, -1) | _constant_lines(data, -2)
        if data.dtype.itemsize > 1:
            missing &= data == 0
    else:
        missing = np.isfinite(data)
        np.logical_not(missing, out=missing)
        zero = data == 0
        if zero.any():
            # A dropped spectrum that crosses a dead (NaN) channel is still a whole spectrum.
            empty = zero | missing
            missing |= zero & (_long_runs(empty, -1) | _long_runs(empty, -2))
    if flags is not None:
        missing |= flags
    return missing


def _constant_lines(data: np.ndarray, axis: int) -> np.ndarray:
    # In a shorter line, a few-bit sample is constant by chance.
    if data.shape[axis] < ZERO_RUN or not data.size:
        return np.zeros(data.shape, bool)
    return np.broadcast_to(data.min(axis, keepdims=True) == data.max(axis, keepdims=True), data.shape)


def _long_runs(mask: np.ndarray, axis: int) -> np.ndarray:
    """The runs of at least ZERO_RUN, or of a whole line, along `axis`: an erosion, then a dilation."""
    if mask.shape[axis] < ZERO_RUN:
        return np.broadcast_to(mask.all(axis, keepdims=True), mask.shape)
    starts = np.moveaxis(mask, axis, 0)
    for step in (1, 2, 4):
        starts = starts[step:] & starts[:-step]
    runs = np.zeros_like(mask)
    lines = np.moveaxis(runs, axis, 0)
    lines[: len(starts)] = starts
    for step in (1, 2, 4):
        lines[step:] |= lines[:-step]
    return runs

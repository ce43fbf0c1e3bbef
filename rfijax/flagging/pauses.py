"""Where a long pause parts a scan. The gains and the sky may have changed across one."""

import numpy as np

_LEAST_STEPS = 5  # a shorter gap is a few lost dumps
_SECONDS = 60.0  # a longer one is a pause if it lasts this long,
_MANY_STEPS = 100  # or, in fast data, this many steps


def edges(times: np.ndarray | None, steps: int) -> list[int]:
    """The first step of each stretch between pauses, and then `steps`."""
    gaps = np.zeros(0) if times is None else np.abs(np.diff(times))
    if not gaps.any():
        return [0, steps]
    # The lower median, so that a pause shows among three steps.
    usual = np.quantile(gaps[gaps > 0], 0.5, method="lower")
    long = (gaps > _LEAST_STEPS * usual) & (gaps > min(_SECONDS, _MANY_STEPS * usual))
    return [0, *(np.flatnonzero(long) + 1).tolist(), steps]


def time_axis(times: np.ndarray | None) -> np.ndarray | None:
    """Finite [time] from `times` [..., time], in which NaN stands for padding. None if none is known."""
    if times is None:
        return None
    latest = np.fmax.reduce(np.atleast_2d(times), 0)
    known = np.flatnonzero(np.isfinite(latest))
    return np.interp(np.arange(len(latest)), known, latest[known]) if len(known) else None

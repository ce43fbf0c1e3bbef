"""With 1 or 2 bits, the strongest interference is at most 1.5 sigma. Only how long it lasts shows its strength."""

import numpy as np

from rfijax.formats.observation import Digitiser

_RUNS, _SHORTEST = (2, 4, 8, 16, 32, 64), 8  # spectra
_PROBES = 512  # spectra that show how often a channel is at the top level
_CHANCE = 1e-6  # of a run at the top level in noise, below which it is raised
_RAISE = 3  # digits
_NARROW = 1 / 8  # of the band. Where more channels have such runs, they may be a wide, bright pulse.


def unsaturated(data: np.ndarray, digitiser: Digitiser) -> np.ndarray:
    """`data` [1, pol, time, freq], with runs at the top level that are too long for noise raised above it."""
    top = digitiser.at_top
    runs = [length for length in _RUNS if 2 * length <= top.shape[1]]
    share = top[:, :: max(top.shape[1] // _PROBES, 1)].mean(1, np.float32, keepdims=True)
    # Eight channels to a byte, which makes these passes cheap.
    starts, unlikely = np.packbits(top, -1), {}
    raised = np.zeros_like(starts)
    for length in runs:
        starts = starts[:, length // 2 :] & starts[:, : -length // 2]
        unlikely[length] = starts & np.packbits((share**length < _CHANCE) & (length >= _SHORTEST), -1)
    for length in reversed(runs):
        raised[:, : 1 - length] |= unlikely[length]
        raised[:, length // 2 :] |= raised[:, : -length // 2]
    channels = np.bitwise_count(np.bitwise_or.reduce(raised, (0, 1))).sum(1, keepdims=True)
    raised *= channels <= _NARROW * top.shape[3]
    if not raised.any():
        return data
    digits = _RAISE * np.unpackbits(raised, -1, top.shape[3])
    with np.errstate(all="ignore"):
        return data + (digits * digitiser.step).astype(data.dtype).transpose(2, 0, 1, 3).reshape(data.shape)

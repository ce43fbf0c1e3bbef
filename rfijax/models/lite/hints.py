"""What `lite` is told besides the data: what to keep, and the physics that tells sky from interference."""

from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

TYPICAL_DM = 300.0  # pc / cm³
COUNT = 12


class Hints(NamedTuple):
    """Each is a scalar or [freq], and NaN if unknown. The defaults are those of a bare array."""

    lines: ArrayLike = True
    pulses: ArrayLike = True
    bursts: ArrayLike = False
    transits: ArrayLike = False  # even fast ones. A slow one is always kept, since it looks like a drift.
    speed: ArrayLike = np.nan  # a channel's width, in km/s
    seconds: ArrayLike = np.nan  # of a time step
    sweep: ArrayLike = np.nan  # time steps that a pulse of TYPICAL_DM takes to cross a channel
    near_line: ArrayLike = False  # a line is expected here, however narrow or bright
    near_transmitter: ArrayLike = False  # in a band of satellites or telephones


def planes(hints: Hints, channels: int, xp: ModuleType = jnp) -> Any:
    """float32 [COUNT, freq], all zero for the defaults. `xp` is NumPy or its JAX twin."""
    rows = [hints.near_line, hints.near_transmitter, xp.logical_not(hints.lines), xp.logical_not(hints.pulses)]
    rows += [hints.bursts, hints.transits]
    # Each is centred on a usual value, and held within the range that the scenes have.
    for value, usual, decades in ((hints.speed, 20.0, 2.3), (hints.seconds, 0.03, 2.7), (hints.sweep, 0.2, 2.7)):
        size = xp.clip(xp.log10(xp.maximum(xp.divide(value, usual), 1e-9)), -decades, decades)
        rows += [~xp.isnan(size), xp.nan_to_num(size) / 1.5]
    return xp.stack([xp.broadcast_to(xp.asarray(row, np.float32), (channels,)) for row in rows])

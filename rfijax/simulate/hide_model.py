"""The laws and constants of HIDE's Bleien 7 m survey (Akeret et al. 2017), shared by the simulator and its fit."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

CHANNELS = 276
FREQS = (990.495025331 + 0.976622108283 * np.arange(CHANNELS)) * 1e6
FILE_TIMES = 150
DAYTIME = 16 / 24

# An event is exp(-(offset / width)^2) along each axis. In HIDE's files it peaks half a sample after its nominal time.
TIME_WIDTH = 5.0
TIME_DELAY = 0.5
CHANNEL_WIDTH = 0.5
# An event of sign s negates the RFI at these multiples of s from its nominal time, in its channel and the one below.
FLIP_OFFSETS = (3, -6, 9)

PAPER_THRESHOLD = 500.0


def event_rate(occupancy: ArrayLike, depth: ArrayLike, day: ArrayLike) -> jax.Array:
    """Events per sample in a channel of this 24-hour `occupancy`, whose peaks reach up to exp(`depth`) sigma."""
    by_day = jnp.minimum(1.0, 1.45 * jnp.asarray(occupancy))
    share = jnp.where(day, by_day, 3 * jnp.asarray(occupancy) - 2 * by_day)
    return 1.7 * share / (math.pi / 2 * TIME_WIDTH * CHANNEL_WIDTH * jnp.asarray(depth))


def background(elevation: ArrayLike) -> ArrayLike:
    """The band-averaged background in ADU at `elevation` in radians."""
    return 1.26321397e10 * elevation**2 - 1.71282810e10 * elevation + 2.79280833e10

"""Single-dish survey data like those of HIDE's Bleien 7 m set-up: bandpass, sky, noise and narrow-band bursts."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rfijax.simulate import hide_model as model
from rfijax.simulate.hide_channels import TABLE


class Tile(NamedTuple):
    """`data` and the signed `rfi` in it, [time, freq], and the noise's standard deviation [freq]. All in ADU."""

    data: jax.Array
    rfi: jax.Array
    sigma: jax.Array


class Channels(NamedTuple):
    """One observation's receiver and RFI environment, each [freq]."""

    bandpass: jax.Array
    sigma: jax.Array
    occupancy: jax.Array
    depth: jax.Array


@functools.partial(jax.jit, static_argnames=("times", "channels"))
def tile(
    key: jax.Array, *, times: int = 128, channels: int = 256, day: ArrayLike = True, anywhere: ArrayLike = False
) -> Tile:
    """One tile of a new observation, by `day` or by night.

    HIDE simulates each 15-minute file on its own, so bursts stop at a file's edges. A tile starts at a file's first
    time and channel, as in the RFI-Net paper. With `anywhere` it starts at any time and channel, and half of such tiles
    come from one long file.
    """
    table_key, cut_key, event_key, sky_key, noise_key = jax.random.split(key, 5)
    table = draw_channels(table_key)
    span = (math.ceil(times / model.FILE_TIMES) + 1) * model.FILE_TIMES
    cut = jax.random.uniform(cut_key, (3,)) * jnp.asarray(anywhere, jnp.float32)
    rows = (cut[0] * (span - times + 1)).astype(int) + jnp.arange(times)
    first_channel = (cut[1] * (model.CHANNELS - channels + 1)).astype(int)
    file_times = jnp.where(cut[2] > 0.5, span, model.FILE_TIMES)

    rfi = render(*draw_events(event_key, table, span, day), rows, file_times)
    quiet = _background_and_sky(sky_key, table.bandpass, times)
    quiet, rfi, sigma = (
        jax.lax.dynamic_slice_in_dim(x, first_channel, channels, -1) for x in (quiet, rfi, table.sigma)
    )
    return Tile(quiet + sigma[None] * jax.random.normal(noise_key, rfi.shape) + rfi, rfi, sigma)


def draw_channels(key: jax.Array) -> Channels:
    """The estimated statistics, each moved by about its uncertainty, so that a network cannot learn their errors."""
    bandpass, noise, logit, logit_spread, depth, depth_spread = np.array(TABLE, np.float32).T
    draws = jax.random.normal(key, (4, model.CHANNELS))
    waves = np.cos(np.pi * np.outer(np.linspace(0, 1, model.CHANNELS), np.arange(1, 25))).astype(np.float32)
    ripple = jnp.dot(waves, draws[0, :24], precision="highest")
    return Channels(
        bandpass=bandpass * (1 + 0.005 * ripple),
        sigma=1e8 * noise * (1 + 0.03 * draws[1]),
        occupancy=jax.nn.sigmoid(logit + logit_spread * draws[2]),
        depth=jnp.clip(depth + depth_spread * draws[3], 5.0, 12.5),
    )


def draw_events(key: jax.Array, table: Channels, times: int, day: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """The events' peaks in ADU and their signs, each [time, freq] and 0 where no event is."""
    rate = model.event_rate(table.occupancy, table.depth, day)[None]
    # Given that it is under 1, this is uniform, so one draw gives an event's presence, sign and strength.
    draw = jax.random.uniform(key, (times, model.CHANNELS)) / rate
    present = draw < 1
    peaks = table.sigma[None] * jnp.exp(table.depth[None] * (2 * draw % 1))
    return jnp.where(present, peaks, 0), jnp.where(present, jnp.where(draw < 0.5, 1, -1), 0).astype(jnp.int8)


def render(peaks: jax.Array, signs: jax.Array, rows: jax.Array, file_times: ArrayLike) -> jax.Array:
    """The signed RFI [row, freq] at the times `rows`, from events [time, freq] in files of `file_times` samples.

    The paper's truth reaches down to 1e-11 of the brightest peaks. Direct sums of positive terms keep that in single
    precision, where an FFT would not.
    """
    times = jnp.arange(len(peaks))
    offsets = (rows[:, None] - times[None]).astype(jnp.float32) - model.TIME_DELAY
    same_file = rows[:, None] // file_times == times[None] // file_times
    in_time = jnp.where(same_file, jnp.exp(-((offsets / model.TIME_WIDTH) ** 2)), 0)
    spread = jnp.pad(jnp.dot(in_time, peaks, precision="highest"), ((0, 0), (3, 3)))
    channels = peaks.shape[1]
    size = sum(math.exp(-(((k - 3) / model.CHANNEL_WIDTH) ** 2)) * spread[:, k : k + channels] for k in range(7))

    file_start = rows - rows % file_times
    flipped = jnp.zeros((len(rows), channels), bool)
    for sign in (1, -1):
        for offset in model.FLIP_OFFSETS:
            flipped |= signs[file_start + (rows - sign * offset) % file_times] == sign
    flipped ^= jnp.pad(flipped[:, 1:], ((0, 0), (0, 1)))
    return jnp.where(flipped, -size, size)


def _background_and_sky(key: jax.Array, bandpass: jax.Array, times: int) -> jax.Array:
    """[time, freq] in ADU: a drift scan at one elevation, over a sky of about 0.7 K with a passing source."""
    elevation, floor, peak, centre, width = jax.random.uniform(key, (5,))
    transit = (jnp.arange(times, dtype=jnp.float32) - times / 2 - 2400 * (centre - 0.5)) / (40 + 200 * width)
    kelvin = 0.3 + 0.7 * floor + 16 * peak**3 * jnp.exp(-0.5 * transit**2)
    gain = 3.5e8 * (0.4 + 0.6 * bandpass)
    return (model.background(jnp.radians(6 + 73 * elevation)) * bandpass)[None] + kelvin[:, None] * gain[None]

"""Simulated scans as the survey's training examples. Each is a pure function of the seed and its place."""

import functools
from typing import NamedTuple

import jax
import numpy as np

from rfijax.kernels.fusion import WIDE_VECTORS
from rfijax.models.survey import baseline, inputs
from rfijax.models.survey.inputs import ArrayInputs
from rfijax.simulate.observatory import sky, telescope, transmitters
from rfijax.simulate.observatory.draws import Random, chance, log_uniform, sometimes
from rfijax.simulate.observatory.scan import Scan, Visibilities, observe

BASELINES = 8  # of each scan, that are kept to train on
UNKNOWN = -1.0  # in place of a label

_MOST_HARM = 1e4  # it fits float16
_LINE, _NO_LINE = 0.3, 0.05  # sigmas; between them, a channel may be called either
_STEADY_CHANNELS = 16  # over which interference is taken to add in phase near an image's centre
_LEAST_GAIN = 3.0  # of harm over power, so that half a sigma is worth flagging even if it averages away


class Shape(NamedTuple):
    steps: int
    windows: int
    channels: int  # in each window
    most_baselines: int  # fewer for large shapes, which take longer to simulate


# A training step has one scan of each shape.
SHAPES = (
    Shape(16, 1, 1024, 45),
    Shape(64, 1, 384, 60),
    Shape(32, 4, 64, 80),
    Shape(64, 1, 64, 96),
    Shape(16, 1, 128, 96),
    Shape(16, 8, 16, 60),
)


class Example(NamedTuple):
    array: ArrayInputs
    baselines: np.ndarray  # [baseline, window, freq in a window, depth]
    harm: np.ndarray  # [baseline, time, freq]: the noise that a sample would add to an image, over what it removes
    line_sigmas: np.ndarray  # [baseline, freq]
    is_line: np.ndarray  # [freq]: 1, 0 or UNKNOWN


def round_of(seed: int, index: int) -> list[Example]:
    """An example of each shape. Training takes the rounds from 0 up, and validation those below."""
    return [example(np.random.default_rng([seed, index % 2**32, n]), shape) for n, shape in enumerate(SHAPES)]


def example(rng: Random, shape: Shape) -> Example:
    keep_bursts = chance(rng, 0.1)
    scan, pairs, pols = random_scan(rng, shape, keep_bursts=keep_bursts)
    setup = scan.setup
    seen = observe(scan, pairs, pols, rng)
    missing = _losses(rng, seen)
    lengths = np.linalg.norm(setup.baselines(pairs), axis=1)
    # Arrays may come with no word on their geometry, or even on their frequencies.
    has_freqs = chance(rng, 0.93)
    turns = inputs.fringe_turns(lengths, setup.freqs.mean(), setup.dump if has_freqs and chance(rng, 0.65) else np.nan)

    def padded(x: np.ndarray, fill: float) -> np.ndarray:
        ends = (0, shape.steps - x.shape[-2]), (0, shape.windows * shape.channels - x.shape[-1])
        return np.pad(x, [(0, 0)] * (x.ndim - 2) + list(ends), constant_values=fill)

    def by_window(x: np.ndarray) -> np.ndarray:
        return np.moveaxis(x.reshape(*x.shape[:-1], shape.windows, -1), -2, 1)

    measured = jax.device_get(
        [
            _measured(*one)
            for one in zip(by_window(padded(seen.data, 0)), by_window(padded(missing, True)), turns, strict=True)
        ]
    )
    summaries, own = zip(*measured, strict=True)
    total = inputs.Summary(*(np.concatenate(np.sum(parts, 0), -1) for parts in zip(*summaries, strict=True)))
    freqs = np.full(shape.windows * shape.channels, np.nan)
    freqs[: setup.channels] = setup.freqs if has_freqs else np.nan
    array = jax.device_get(_array_inputs(total, *inputs.band_logs(freqs), np.float32(keep_bursts)))

    chosen = np.resize(rng.permutation(len(pairs)), BASELINES)
    harm = np.where(missing[chosen].all(1), UNKNOWN, _harm(seen.error[chosen], seen.noise))
    beyond = (0, len(freqs) - setup.channels)
    strongest = np.where(missing.all((0, 1, 2)), np.nan, seen.lines.max(0))
    is_line = np.select([strongest >= _LINE, strongest < _NO_LINE], [1, 0], UNKNOWN)
    found = Example(
        array,
        np.stack([own[n] for n in chosen]),
        padded(harm, UNKNOWN),
        np.pad(seen.lines[chosen], [(0, 0), beyond]),
        np.pad(is_line, beyond, constant_values=UNKNOWN),
    )
    return jax.tree.map(lambda x: x.astype(np.float16), found)


def random_scan(rng: Random, shape: Shape, *, keep_bursts: bool = False) -> tuple[Scan, np.ndarray, int]:
    """A scan that fits in `shape`, some of its baselines [baseline, 2], and its number of polarisations."""
    steps = rng.integers(shape.steps - 15 if shape.steps > 16 else 2, shape.steps + 1)
    is_cut = shape.windows == 1 and chance(rng, 0.4)
    channels = round(shape.channels * log_uniform(rng, 0.12 if shape.channels < 200 else 0.75, 1)) if is_cut else None
    antennas = round(log_uniform(rng, 6, 60))
    setup = telescope.random_setup(
        rng, antennas=antennas, steps=int(steps), windows=shape.windows, channels=channels or shape.channels
    )
    emitters = [*sky.random_sky(setup, rng), *transmitters.random_transmitters(setup, rng)]
    if keep_bursts and chance(rng, 0.7):
        emitters.append(sky.random_burst(setup, rng))
    pairs = rng.permutation(np.stack(np.triu_indices(antennas, 1), 1))
    count = 1 if chance(rng, 0.1) else round(log_uniform(rng, 3 if chance(rng, 0.3) else 12, shape.most_baselines))
    pols = rng.choice([1, 2, 4], p=[0.15, 0.4, 0.45])
    return Scan(setup, telescope.random_receivers(setup, rng), tuple(emitters)), pairs[:count], int(pols)


def _harm(error: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """[baseline, time, freq] from `error` [baseline, pol, time, freq]. What holds its phase adds up in an image."""
    power = np.square(error.real) + np.square(error.imag)
    # Bright samples will be flagged anyway, and would hide how the faint ones add.
    sums, powers = (error / np.sqrt(np.maximum(power, 1))).sum(2), np.minimum(power, 1).sum((1, 2)) + 1e-9

    def nearby(x: np.ndarray) -> np.ndarray:
        half = _STEADY_CHANNELS // 2
        totals = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(half, half)]).cumsum(-1, np.result_type(x, float))
        return totals[..., _STEADY_CHANNELS:] - totals[..., :-_STEADY_CHANNELS]

    in_time = np.square(np.abs(sums)).sum(1) / powers
    in_both = np.square(np.abs(nearby(sums))).sum(1) / (nearby(powers) + 1e-6)
    # Only a small part of the image is near enough to the centre for channels to add in phase.
    gain = (_LEAST_GAIN + in_time + in_both / 4).astype(np.float32)
    return np.minimum(power.mean(1) * gain[:, None] + np.square(noise) - 1, _MOST_HARM)


def _losses(rng: Random, seen: Visibilities) -> np.ndarray:
    """bool, of the data's shape: dropped dumps and channels, band edges, dead feeds and an earlier flagger's work."""
    baselines, pols, steps, channels = seen.data.shape
    channel = np.arange(channels)
    lost = rng.random((baselines if chance(rng, 0.5) else 1, 1, steps, 1)) < sometimes(rng, 0.2, 0.01, 0.3)
    lost = lost | (rng.random(channels) < sometimes(rng, 0.15, 0.003, 0.1))
    lost |= np.minimum(channel, channel[::-1]) < sometimes(rng, 0.2, 0.005, 0.1) * channels
    lost |= np.abs(channel - rng.uniform(0, channels)) < sometimes(rng, 0.15, 0.005, 0.2) * channels
    if chance(rng, 0.1):
        lost |= (channel + 1) % 2 ** rng.integers(3, 7) < rng.integers(1, 4)
    if chance(rng, 0.12):
        lost = lost | (np.abs(seen.error).max(1, keepdims=True) > log_uniform(rng, 0.5, 10))
    if chance(rng, 0.08):
        lost = lost | (rng.random((baselines, 1, steps, channels)) < log_uniform(rng, 0.003, 0.2))
    is_dead = rng.random((baselines, pols, 1, 1)) < sometimes(rng, 0.06 * (pols > 1), 0.05, 0.3)
    return lost | is_dead | np.zeros(channels, bool)


@functools.partial(jax.jit, compiler_options=WIDE_VECTORS)
def _measured(data: jax.Array, missing: jax.Array, turns: jax.Array) -> tuple[inputs.Summary, jax.Array]:
    """For each window of one baseline [window, pol, time, freq]."""

    def one(data: jax.Array, missing: jax.Array) -> tuple[inputs.Summary, jax.Array]:
        measures = baseline.measure(data, missing)
        return inputs.summary(measures, turns), inputs.baseline_inputs(measures, turns)

    return jax.vmap(one)(data, missing)


_array_inputs = jax.jit(inputs.array_inputs)

"""Surveys the cross-correlations of a scan with the shipped network, and flags each baseline from what it found."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from rfijax.methods import batching, programs
from rfijax.methods.context import Context
from rfijax.methods.method import CONCLUDED_CELLS, Summary, log_odds_threshold
from rfijax.models import saved
from rfijax.models.layers import Variables
from rfijax.models.survey import baseline, inputs
from rfijax.models.survey.network import Reading, Survey, combined

WEIGHTS = Path(__file__).parents[1] / "models" / "weights" / "survey.npz"

_MULTIPLE = 16  # both axes are padded to this, as in training
_LINES_FROM = 350e6  # Hz. Below it no line is bright and narrow enough for `lite` to flag, while many carriers are.
_LEAST_CHANNELS = 8  # the network has seen no narrower window


@dataclasses.dataclass(frozen=True)
class Findings:
    """What the array shows in one window. `odds` and `notes` are as in a `Reading`, and padded as the data will be."""

    odds: np.ndarray
    notes: np.ndarray
    lines: np.ndarray


@dataclasses.dataclass(frozen=True)
class ArraySurveyor:
    """A `Surveyor` of complex visibilities."""

    network: Survey
    variables: Variables

    most_steps: ClassVar[int] = 64  # the longest scan in training

    def summarise(self, data: np.ndarray, missing: np.ndarray, context: Context) -> Iterator[Summary]:
        times, channels = data.shape[2:]
        turns = _fringe_turns(context, len(data))
        for _, sums in batching.each_chunk(_summaries, data, missing, turns, multiple=_MULTIPLE):
            for counts, moments, planes in zip(*sums, strict=True):
                yield counts[..., :channels], moments[..., :channels], planes[:, :times, :channels]

    def conclude(self, totals: Sequence[Summary], contexts: Sequence[Context]) -> list[Findings]:
        windows = [inputs.Summary(*total) for total in totals]
        findings: list[Findings] = []
        for group in _neighbours([window.planes[0].size for window in windows]):
            findings += self._read_together(windows[group], contexts[group])
        return findings

    def detect(self, data: np.ndarray, missing: np.ndarray, sensitivity: float, context: Context) -> np.ndarray:
        times, channels = data.shape[2:]
        mask = np.zeros((len(data), 1, times, channels), bool)
        if channels < _LEAST_CHANNELS:
            return mask
        findings, threshold = cast(Findings, context.findings), np.float32(log_odds_threshold(sensitivity))

        def decide(*chunk: jax.Array) -> jax.Array:
            return _decisions(self.network, *chunk, self.variables, findings.odds, findings.notes, threshold)

        turns = _fringe_turns(context, len(data))
        for part, found in batching.each_chunk(decide, data, missing, turns, multiple=_MULTIPLE):
            mask[part, 0] = found[:, :times, :channels]
        return mask

    def _read_together(self, windows: Sequence[inputs.Summary], contexts: Sequence[Context]) -> Iterator[Findings]:
        widths = [window.counts.shape[-1] for window in windows]
        steps, channels = (_padded_size(size) for size in (windows[0].planes.shape[1], sum(widths)))
        counts, moments, planes = (np.concatenate(parts, -1) for parts in zip(*windows, strict=True))
        total = inputs.Summary(_ending(counts, channels), _ending(moments, channels), _ending(planes, steps, channels))
        known = [np.full(n, np.nan) if c.freqs is None else c.freqs for c, n in zip(contexts, widths, strict=True)]
        freqs = np.concatenate(known)
        logs = (_ending(x, channels) for x in inputs.band_logs(freqs))
        keep_bursts = np.float32(_keeps_bursts(contexts[0]))
        odds, notes, lines = jax.device_get(_read(self.network, self.variables, total, *logs, keep_bursts))
        lines = (lines > 0) & (total.counts[0] > 0) & ~_ending(freqs < _LINES_FROM, channels)
        for start, width in zip(np.cumsum([0, *widths]), widths, strict=False):
            own, size = slice(start, start + width), _padded_size(width)
            own_lines = lines[own] & (width >= _LEAST_CHANNELS)
            yield Findings(_ending(odds[..., own], size), _ending(notes[own].T, size).T, own_lines)


@functools.cache
def load(path: Path = WEIGHTS) -> ArraySurveyor:
    model = saved.load(path)
    return ArraySurveyor(Survey(), jax.tree.map(jnp.asarray, dict(model.arrays)))


def _keeps_bursts(context: Context) -> bool:
    """Whether a source in the field may flare. In an interferometer's long dumps, a pulse is a short burst."""
    return "bursts" in context.keep or (context.keep_was_asked and "pulses" in context.keep)


def _fringe_turns(context: Context, baselines: int) -> np.ndarray:
    if context.lengths is None or context.freqs is None or context.times is None or len(context.times) < 2:
        return np.full(baselines, np.nan, np.float32)
    return inputs.fringe_turns(context.lengths, context.freqs.mean(), np.median(np.abs(np.diff(context.times))))


def _neighbours(sizes: Sequence[int]) -> Iterator[slice]:
    """Runs of windows, of those `sizes` in cells, that are small enough to be read together."""
    start = 0
    for stop in range(1, len(sizes) + 1):
        if stop == len(sizes) or sum(sizes[start : stop + 1]) > CONCLUDED_CELLS:
            yield slice(start, stop)
            start = stop


def _padded_size(size: int) -> int:
    return batching.padded_size(size, _MULTIPLE)


def _ending(array: np.ndarray, *sizes: int) -> np.ndarray:
    """`array` with its last axes extended by zeros to `sizes`."""
    return batching.padded(array, (*array.shape[: -len(sizes)], *sizes), 0)


@functools.partial(batching.jit, static_argnums=(), wide=True)
def _summaries(data: jax.Array, missing: jax.Array, turns: jax.Array) -> inputs.Summary:
    return jax.vmap(inputs.summary)(jax.vmap(baseline.measure)(data, missing), turns)


@functools.partial(programs.jit, statics=1, options={})
def _read(network: Survey, variables: Variables, total: inputs.Summary, *context: jax.Array) -> Reading:
    array = jax.tree.map(lambda x: x[None], inputs.array_inputs(total, *context))
    return jax.tree.map(lambda x: x[0], network.apply(variables, array, method=Survey.read))


@functools.partial(batching.jit, static_argnums=(0,), wide=True)
def _decisions(
    network: Survey,
    data: jax.Array,
    missing: jax.Array,
    turns: jax.Array,
    variables: Variables,
    odds: jax.Array,
    notes: jax.Array,
    threshold: jax.Array,
) -> jax.Array:
    measures = jax.vmap(baseline.measure)(data, missing)
    own = jax.vmap(inputs.baseline_inputs)(measures, turns)
    offsets: Any = network.apply(variables, own, notes, method=Survey.weigh)
    return (combined(odds, offsets) > threshold) & (measures.steps > 0)[:, None]

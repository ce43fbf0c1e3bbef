"""From a block of waterfalls to its mask: static ranges, the method, and what is kept for the sky's sake."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from rfijax import frequencies
from rfijax.classical.precision import single_precision
from rfijax.errors import UsageError
from rfijax.flagging import blank, diode, pauses
from rfijax.flagging.blank import Blank
from rfijax.flagging.impulses import keeping_impulses
from rfijax.flagging.keeping import Keeping
from rfijax.flagging.missing import find_missing
from rfijax.flagging.protection import Protection, spare_lines
from rfijax.flagging.saturation import unsaturated
from rfijax.flagging.slews import slewing
from rfijax.flagging.weights import evened
from rfijax.formats import Block
from rfijax.formats.placement import pieces
from rfijax.frequencies import Range, Touched
from rfijax.methods.context import Context, Findings
from rfijax.methods.method import Method, Surveyor
from rfijax.resources import cores

_PIECE_SAMPLES = 2**19


class Circumstances(NamedTuple):
    """What a block's segment knows better than the block."""

    times: np.ndarray | None  # [time]
    starts_scan: bool


class Prepared(NamedTuple):
    """A block as a method and a surveyor see it: in single precision, with frequency ascending."""

    block: Block
    data: np.ndarray
    missing: np.ndarray  # a view of `mask`
    context: Context
    mask: np.ndarray  # in the block's own order of channels


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Everything that decides a block's mask."""

    method: Method
    sensitivity: float
    protection: Protection
    keeping: Keeping
    static: tuple[Range, ...] = ()
    blank: Blank = dataclasses.field(default_factory=dict)
    bad_antennas: tuple[int, ...] = ()  # whose baselines are flagged whole

    @property
    def settings(self) -> dict[str, Any]:
        """Fit for JSON."""
        return {
            **self.method.settings,
            "sensitivity": self.sensitivity,
            "protect": self.protection.ranges,
            "protect_hydrogen": self.protection.hydrogen,
            "static": self.static,
            "keep": self.keeping.kinds,
            "keep_impulses": self.keeping.impulses,
        }

    @property
    def heeds_keep(self) -> bool:
        """Whether it tells any kind of sky from interference."""
        return self.method.surveys or self.keeping.impulses

    def context(self, block: Block, times: np.ndarray | None) -> Context:
        return dataclasses.replace(
            self.keeping.context, freqs=block.freqs, times=times, rest_freqs=block.rest_freqs, lengths=block.lengths
        )

    def mask(self, block: Block) -> np.ndarray:
        """Of a block from `as_flagged` that is flagged alone, with no survey."""
        if not self.keeping.impulses:
            return self.decide(self.prepare(block))

        def flag(data: np.ndarray, flags: np.ndarray | None) -> np.ndarray:
            return self.decide(self.prepare(dataclasses.replace(block, data=data, flags=flags)))

        return keeping_impulses(flag, block.data, self._flags(block), block.freqs)

    def prepare(self, block: Block, circumstances: Circumstances | None = None) -> Prepared:
        """Finds what is missing or always flagged, which both passes leave out, and evens out the noise."""
        times, starts_scan = circumstances or (pauses.time_axis(block.times), False)
        context = self.context(block, times)
        data, mask = single_precision(block.data), np.empty(block.data.shape, bool)
        # Integers keep their type here, since it decides which of their zeros are missing.
        _on_every_core(_mark_missing, mask, data if block.data.dtype.kind in "fc" else block.data, self._flags(block))
        # A source that rises at the start may be a burst, if those are kept.
        if starts_scan and np.iscomplexobj(data) and "bursts" not in context.keep:
            waterfalls, steps = np.nonzero(slewing(data, mask))
            mask[waterfalls, :, steps] = True
        if block.weights is not None and self.method.surveys:
            data = evened(data, mask, block.weights)
        data, missing = (np.flip(x, -1) if context.descends else x for x in (data, mask))
        return Prepared(block, data, missing, context.ascending(), mask)

    def decide(
        self, prepared: Prepared, surveyor: Surveyor | None = None, findings: Findings | None = None
    ) -> np.ndarray:
        """The block's mask. It is `prepared`'s own, so this is called only once."""
        block, data, missing, context, mask = prepared
        context = dataclasses.replace(context, findings=findings)
        protected = self.protection.touched(context.freqs)
        gated = protected.channels if protected.ranges else np.zeros(data.shape[3], bool)
        found = self._detections(data, missing, context)
        if surveyor is not None and findings is not None:
            if "lines" in context.keep:
                found = spare_lines(found, data, missing, findings.lines & ~gated)
            else:
                found = found | findings.lines
            found = found | surveyor.detect(data, missing, self.sensitivity, context)
        found = spare_lines(found, data, missing, gated)
        _on_every_core(operator.ior, missing, np.broadcast_to(found, missing.shape))
        blank.spare(mask, block, self.blank)
        return mask

    def static_channels(self, freqs: np.ndarray | None) -> Touched:
        if not self.static:
            return frequencies.NOTHING
        if freqs is None:
            raise UsageError("cannot flag a frequency range, since the data's frequencies are not known")
        frequencies.check_units(freqs, self.static)
        return frequencies.touched(freqs, self.static)

    def _flags(self, block: Block) -> np.ndarray | None:
        """The block's own, and what is flagged whatever the data. That comes first, and so enters no statistic."""
        flags = [] if block.flags is None else [block.flags]
        if (static := self.static_channels(block.freqs)).ranges:
            flags.append(static.channels)
        if self.bad_antennas and block.baselines is not None:
            flags.append(np.isin(block.baselines, self.bad_antennas).any(1).reshape(-1, 1, 1, 1))
        return np.broadcast_to(functools.reduce(operator.or_, flags), block.data.shape) if flags else None

    def _detections(self, data: np.ndarray, missing: np.ndarray, context: Context) -> np.ndarray:
        """[batch, 1, time, freq]: what the method finds in any polarisation."""
        # A surveyed segment was already parted at its pauses.
        is_parted = self.method.surveys and context.findings is None
        stretches = []
        for start, stop in itertools.pairwise(pauses.edges(context.times if is_parted else None, data.shape[2])):
            during = dataclasses.replace(context, times=None if context.times is None else context.times[start:stop])
            found = self.method.detect(data[:, :, start:stop], missing[:, :, start:stop], self.sensitivity, during)
            stretches.append(np.logical_or.reduce(found, 1, keepdims=True) if found.shape[1] > 1 else found)
        return stretches[0] if len(stretches) == 1 else np.concatenate(stretches, 2)


def as_flagged(block: Block) -> Block:
    """`block` without its noise diode, which is taken out in place, and with saturated runs raised."""
    if block.part_of is not None:
        diode.remove_from(block, *block.part_of)
    data = block.data if block.digitiser is None else unsaturated(block.data, block.digitiser)
    return dataclasses.replace(block, data=data, digitiser=None, part_of=None)


def _on_every_core(function: Callable[..., Any], *arrays: Any) -> None:
    """Calls `function` on pieces of the first axis of stacks of waterfalls. On one core, this would hold back a GPU."""
    first = arrays[0]
    if first.ndim == 4 and len(first) == 1:
        _on_every_core(function, *(None if x is None else x[0] for x in arrays))
        return
    if first.ndim == 2 or first.size <= _PIECE_SAMPLES:
        function(*arrays)
        return
    parts = pieces(slice(0, len(first)), _PIECE_SAMPLES // first[0].size)
    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(lambda part: function(*(None if x is None else x[part] for x in arrays)), parts))


def _mark_missing(mask: np.ndarray, data: np.ndarray, flags: np.ndarray | None) -> None:
    mask[...] = find_missing(data, flags)

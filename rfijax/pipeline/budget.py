"""Sizes the blocks of a file, and the number that are worked on at once, to a limit on memory."""

import dataclasses
import math
from collections.abc import Sequence

from rfijax import resources
from rfijax.errors import UsageError
from rfijax.flagging.arrays import MOST_SAMPLES
from rfijax.flagging.segments import MOST_SURVEYED
from rfijax.formats.observation import BLOCK_SAMPLES
from rfijax.methods.method import CONCLUDED_CELLS, Method

_RESERVED = 800 * 10**6  # Python, JAX and the compiler
_BLOCK_BYTES = 16  # a sample's value, flag and mask, and the search for missing samples
# A cell is one step of one channel.
_TOTAL_BYTES = 100  # for each cell of a segment's windows: the totals of one segment, and the findings of two
_CONCLUDING_BYTES = 400  # for each cell that a surveyor reads at once
_LEAST_STEPS = 16  # a waterfall is cut no finer along time, and a method may pad either axis to this


@dataclasses.dataclass(frozen=True)
class Budget:
    """Sizes are in samples, polarisations included."""

    block: int
    waterfall: int  # a larger one is cut along time
    workers: int  # blocks computed at once, while one more is read or written
    in_flight: int  # how much of its block a worker may hand to the method at once
    held: int  # of each of two segments, kept between the passes


def plan(
    shapes: Sequence[tuple[int, ...]],
    method: Method,
    memory: int | None,
    *,
    held: int = 0,
    surveyed: Sequence[Sequence[tuple[int, ...]]] = (),
) -> Budget:
    """The budget for stacks of `shapes` [batch, pol, time, freq], in a process that holds `held` bytes of the file.

    `surveyed` has the shapes of the windows of each kind of segment that is surveyed. Those are never cut.

    Workers and blocks are given up before a waterfall is cut, since only that changes the mask. `memory` is in bytes.
    By default it is half of what the job may use, or the least that will do.
    """
    shapes = [(batch, pols, *(max(size, _LEAST_STEPS) for size in sizes)) for batch, pols, *sizes in shapes]
    method_bytes, call_bytes = method.bytes_per_sample, method.fixed_bytes
    uncut = [math.prod(shape[1:]) for windows in surveyed for shape in windows]
    survey_bytes = max((_survey_bytes(windows, method_bytes) for windows in surveyed), default=0)
    fixed, alone = _RESERVED + held + call_bytes + survey_bytes, method_bytes + 2 * _BLOCK_BYTES
    least = fixed + alone * max([*uncut, *(pols * _LEAST_STEPS * channels for _, pols, _, channels in shapes)])
    if memory is None:
        if least - _RESERVED > resources.memory():
            raise ValueError(f"needs {least / 1e9:.1f} GB of memory, which is more than this job may use")
        memory = max(resources.memory() // 2, least)
    elif memory < least:
        raise UsageError(f"needs --memory={math.ceil(least / 1e8) / 10}GB or more")
    usable = memory - fixed + call_bytes
    waterfall = min(max(math.prod(shape[1:]) for shape in shapes), (memory - fixed) // alone, MOST_SAMPLES)
    call, one = call_bytes + method_bytes * waterfall, _BLOCK_BYTES * waterfall
    # Cores share the waterfalls of a block. A second worker fills the gaps, and more serve blocks of few waterfalls.
    batch = min(max(shape[0] for shape in shapes), max(BLOCK_SAMPLES // waterfall, 1))
    workers = max(min(max(resources.cores() // batch, 2), (usable - one) // (call + one)), 1)
    spare = usable - one - workers * (call + one)
    wanted = max((sum(min(count, MOST_SURVEYED) * math.prod(rest) for count, *rest in x) for x in surveyed), default=0)
    kept = min(wanted, max(spare, 0) // 2 // (2 * _BLOCK_BYTES))
    spare -= kept * 2 * _BLOCK_BYTES
    block = min(waterfall + spare // 2 // (_BLOCK_BYTES * (workers + 1)), BLOCK_SAMPLES)
    return Budget(block, waterfall, workers, waterfall * (1 + spare // 2 // (call * workers)), kept)


def _survey_bytes(windows: Sequence[tuple[int, ...]], method_bytes: int) -> int:
    """What a segment's survey needs, besides its blocks. The conclusion takes the place of one call of the method."""
    cells = [steps * channels for _, _, steps, channels in windows]
    concluding = _CONCLUDING_BYTES * max(min(sum(cells), CONCLUDED_CELLS), *cells)
    call = method_bytes * max(math.prod(shape[1:]) for shape in windows)
    return _TOTAL_BYTES * sum(cells) + max(concluding - call, 0)

"""Takes rfijax's own flags back, and leaves everyone else's.

A flag is a run's own if the run's result has it and its backup does not. But someone who flags an antenna afterwards
leaves no trace on the samples that were flagged already. So where others' flags have appeared, the run's own flags are
in doubt, and stay.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from rfijax.formats.casa import flagversions, tables
from rfijax.formats.casa.flagversions import Flags
from rfijax.formats.rows import groups, number, runs


@dataclasses.dataclass(frozen=True)
class Trace:
    """The tables that a change has left."""

    start: Flags
    replaced: Flags | None
    result: Flags | None

    def known(self, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The flags that the change found or may have set."""
        sources = filter(None, (self.start, self.replaced, self.result))
        return functools.reduce(np.logical_or, (source.flags(rows, shape) for source in sources))


@dataclasses.dataclass(frozen=True)
class Doubt:
    """Where someone else may have set a flag that a run had set too."""

    rows: np.ndarray  # bool [row]
    channels: dict[int, np.ndarray]  # bool [freq], for the DATA_DESC_IDs that have any

    def __bool__(self) -> bool:
        return bool(self.channels) or bool(self.rows.any())

    def covers(self, rows: np.ndarray, descriptions: np.ndarray, channels: int) -> np.ndarray:
        """bool [row, freq, 1], given the DATA_DESC_ID of each of `rows`."""
        covered = np.zeros((len(rows), channels), bool)
        for description in self.channels.keys() & set(descriptions.tolist()):
            covered[descriptions == description] = self.channels[description]
        covered[self.rows[rows]] = True
        return covered[..., None]


@dataclasses.dataclass(frozen=True)
class TakenBack:
    """The flags `present`, less a change's own in some rows. A restore that stopped half way is completed."""

    ms: tables.Reader
    present: Flags
    trace: Trace
    doubt: Doubt
    rows: np.ndarray  # bool [row]

    def flags(self, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        present, taken = self.present.flags(rows, shape), self.rows[rows]
        if not taken.any():
            return present
        start = self.trace.start.flags(rows, shape)
        stays = start | ~taken[:, None, None] if not taken.all() else start
        if self.doubt:
            stays = stays | self.doubt.covers(rows, self.ms.column("DATA_DESC_ID")[rows], shape[0])
        # Every flag that the change does not account for is in doubt, so this keeps those too.
        flags = present & stays
        return flags | (start & ~self.trace.replaced.flags(rows, shape)) if self.trace.replaced else flags

    def row_flags(self) -> np.ndarray:
        if not self.trace.replaced:  # a run leaves FLAG_ROW alone
            return self.present.row_flags()
        start, replaced = self.trace.start.row_flags(), self.trace.replaced.row_flags()
        return np.where(start != replaced, start, self.present.row_flags())


def survey(ms: tables.Reader, present: Flags, trace: Trace, rows: np.ndarray) -> Doubt:
    """Find what others have flagged in `rows`, bool [row], since the change that left `trace`.

    A spectrum that they left wholly flagged is taken for part of a choice of antennas and times. Any other flag of
    theirs is taken for part of a choice of channels, which may span all rows of its window.
    """
    filled, full = np.zeros((2, ms.rows), bool)  # the rows with a wholly flagged spectrum: by others; by anyone
    theirs: dict[int, np.ndarray] = {}  # the channels in which they flagged, in the other spectra
    solid: dict[int, np.ndarray] = {}  # and those that are flagged in every such spectrum
    descriptions = ms.column("DATA_DESC_ID")
    for part, shape in flagversions.row_pieces(ms, rows):
        flags = present.flags(part, shape)
        if not (foreign := flags & ~trace.known(part, shape)).any():
            continue
        flags, foreign = flags.swapaxes(1, 2), foreign.swapaxes(1, 2)
        whole, changed = np.asarray(flags.all(2)), np.asarray(foreign.any(2))
        filled[part] = (whole & changed).any(1)
        for members in groups(descriptions[part]):
            if (partial := changed[members] & ~whole[members]).any():
                description = int(descriptions[part[members[0]]])
                theirs[description] = theirs.get(description, False) | foreign[members][partial].any(0)
                solid[description] = solid.get(description, True) & flags[members][partial].all(0)
    channels = {description: _ranges(theirs[description], solid[description]) for description in theirs}
    if filled.any():
        for part, shape in flagversions.row_pieces(ms, rows):
            flags = present.flags(part, shape)
            # A correlation that was flagged from the start says nothing of the row.
            was_whole = trace.start.flags(part, shape).all(1)
            full[part] = np.any(flags.all(1) & ~was_whole, axis=1) | flags.all((1, 2))
        filled = _alike(ms, filled, full | filled | ~rows) & (full | filled)
    return Doubt(filled, channels)


def _ranges(theirs: np.ndarray, solid: np.ndarray) -> np.ndarray:
    """The channels `theirs`, with the `solid` ones that adjoin them, in which a new flag could not show."""
    chosen = theirs | solid
    for run in runs(chosen):
        chosen[run] = theirs[run].any()
    return chosen


def _alike(ms: tables.Reader, filled: np.ndarray, full: np.ndarray) -> np.ndarray:
    """The rows that a choice of the rows `filled` may have held.

    They are those of the same baselines and, if it ever completed an antenna, whenever that antenna is complete.
    """
    first, second, time, description = map(ms.column, ("ANTENNA1", "ANTENNA2", "TIME", "DATA_DESC_ID"))
    antenna = np.concatenate([first, second])  # each row counts once for each of its antennas
    complete = ~_any_in_group([antenna, np.tile(time, 2), np.tile(description, 2)], ~np.tile(full, 2))
    chosen = complete & _any_in_group([antenna], complete & np.tile(filled, 2))
    return _any_in_group([first, second], filled) | chosen.reshape(2, -1).any(0)


def _any_in_group(keys: Sequence[np.ndarray], values: np.ndarray) -> np.ndarray:
    """For each row, whether `values` is set for any row that has the same `keys`."""
    group = number(keys)
    return np.isin(group, group[values])

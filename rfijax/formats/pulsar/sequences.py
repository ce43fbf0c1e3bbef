"""An observation that was recorded in several files, one after another. PRESTO reads them as one stream."""

import difflib
import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from rfijax.errors import RfijaxError
from rfijax.formats.pulsar.search import SearchData

_DAY = 86400.0
_CLOCK_SECONDS = 1e-3  # how far headers' start times may be off
_MOST_PADDING = 16  # times the recorded length; files that lie further apart are no one observation


def grouped(files: Iterable[SearchData]) -> list[list[SearchData]]:
    """The observations among `files`, each in order of time. A pause longer than the file before it ends one."""
    found: list[list[SearchData]] = []
    for file in sorted(files, key=lambda file: file.start_mjd):
        before = [group for group in found if _continues(file, group[-1])]
        if before:
            # The headers of several beams may agree in everything, and their names do not.
            max(before, key=lambda group: _likeness(file, group[-1])).append(file)
        else:
            found.append([file])
    return found


def ordered(files: Sequence[SearchData]) -> list[SearchData]:
    """`files` in order of time. Refuses them unless they can be one observation."""
    files = sorted(files, key=lambda file: file.start_mjd)
    for earlier, later in itertools.pairwise(files):
        if not _alike(earlier, later):
            raise RfijaxError(f"{earlier.path} and {later.path} differ in format, source, beam, channels or sampling")
        if _pause(earlier, later) <= -_CLOCK_SECONDS:
            raise RfijaxError(f"{earlier.path} and {later.path} overlap in time, so they are not one observation")
        if _pause(earlier, later) > _MOST_PADDING * sum(map(_duration, files)):
            raise RfijaxError(f"{later.path} starts too long after {earlier.path} to be of the same observation")
    return files


def first_spectrum(file: SearchData, first: SearchData) -> int:
    """Where `file` starts in the stream that starts with the file `first`."""
    return round((file.start_mjd - first.start_mjd) * _DAY / first.sample_time)


def _continues(later: SearchData, earlier: SearchData) -> bool:
    return -_CLOCK_SECONDS < _pause(earlier, later) < _duration(earlier) and _alike(earlier, later)


def _alike(one: SearchData, other: SearchData) -> bool:
    set_ups = [(x.format, x.pointing, x.layout[2:], x.packing, x.presto_block) for x in (one, other)]
    return (
        set_ups[0] == set_ups[1]
        and math.isclose(one.sample_time, other.sample_time)
        and np.array_equal(np.asarray(one.freqs), np.asarray(other.freqs))
    )


def _duration(file: SearchData) -> float:
    return file.length * file.sample_time


def _pause(earlier: SearchData, later: SearchData) -> float:
    """In seconds. It is negative if they overlap."""
    return (later.start_mjd - earlier.start_mjd) * _DAY - _duration(earlier)


def _likeness(one: SearchData, other: SearchData) -> float:
    return difflib.SequenceMatcher(None, str(one.path), str(other.path), autojunk=False).ratio()

"""What a Measurement Set may say of its rows that helps to flag them. Whatever is absent or damaged is done without."""

import contextlib
from collections.abc import Callable

import numpy as np

from rfijax.formats import baselines
from rfijax.formats.casa import tables
from rfijax.formats.placement import pieces

_PIECE_ROWS = 2**16
_UNREADABLE = (RuntimeError, ValueError, EOFError)


def lengths(ms: tables.Reader) -> np.ndarray | None:
    """[row], in metres."""
    return _by_row(ms, "UVW", lambda start, count: baselines.lengths(ms.table.getcol("UVW", start, count)))


def weights(ms: tables.Reader) -> tuple[np.ndarray, ...]:
    """Each [row]: the first correlation's WEIGHT, and EXPOSURE."""
    found = (
        _by_row(ms, "WEIGHT", lambda start, count: ms.table.getcolslice("WEIGHT", [0], [0], [], start, count)),
        _by_row(ms, "EXPOSURE", lambda start, count: ms.table.getcol("EXPOSURE", start, count)),
    )
    return tuple(column for column in found if column is not None and (column != column[0]).any())


def rest_freqs(ms: tables.Reader) -> tuple[float, ...]:
    name = "REST_FREQUENCY"
    if path := ms.subtable("SOURCE"):
        with contextlib.suppress(*_UNREADABLE), contextlib.closing(tables.Reader(path)) as source:
            source.check_stored([name])
            if name in source.table.colnames():
                filled = (row for row in range(source.rows) if source.table.iscelldefined(name, row))
                return baselines.rest_frequencies(source.table.getcell(name, row) for row in filled)
    return ()


def _by_row(ms: tables.Reader, column: str, read: Callable[[int, int], np.ndarray]) -> np.ndarray | None:
    """float32 [row], from `read(start, count)`, which gives one number a row of `column`."""
    if column in ms.table.colnames():
        with contextlib.suppress(*_UNREADABLE), np.errstate(all="ignore"):
            ms.check_stored([column])
            values = np.empty(ms.rows, np.float32)
            for span in pieces(slice(0, ms.rows), _PIECE_ROWS):
                values[span] = np.ravel(read(span.start, span.stop - span.start))
            return values
    return None

"""Tells a Measurement Set from another that had its name, and so left its saved flags behind.

A new split has the rows of the old one, and perhaps its data too, while calibration may change a set's data in place.
So rfijax gives each set a random name, and notes that in every row that it adds to HISTORY.
"""

import collections
import contextlib
import dataclasses
import hashlib
import json

import numpy as np

from rfijax.formats.casa import tables

DATA_COLUMNS = ("DATA", "FLOAT_DATA")
HISTORY_COLUMNS = ("APPLICATION", "APP_PARAMS")
NOTE = "set_id"  # the setting in APP_PARAMS

_SAMPLED_ROWS = 16
_FIRST_ROWS = 1024  # are all that is sampled of a column that can be read only from its start
_UNREADABLE = (RuntimeError, ValueError, EOFError)


@dataclasses.dataclass(frozen=True)
class Stamp:
    """What a saved file says of its set. Backups of format 1 give only `rows`, and CASA's nothing."""

    rows: str = ""
    data: str = ""
    set_id: str = ""


@dataclasses.dataclass(frozen=True)
class Identity:
    rows: str  # a digest of the times, baselines and windows
    data: str  # a digest of some cells
    notes: collections.Counter[str]  # how many rows of HISTORY give each name

    def stamp(self, set_id: str) -> Stamp:
        return Stamp(self.rows, self.data, set_id)

    def fits(self, stamp: Stamp) -> bool:
        return stamp.rows in ("", self.rows) and (stamp.data in ("", self.data) or stamp.set_id in self.notes)


def of(ms: tables.Reader) -> Identity:
    """It opens HISTORY, which gives up this process's lock on that table."""
    return Identity(ms.digest().hexdigest(), _data_digest(ms), _notes(ms))


def _data_digest(ms: tables.Reader) -> str:
    """Flags can be restored even if the data is damaged."""
    digest, descriptions = hashlib.sha256(), ms.column("DATA_DESC_ID")
    shapes = ms.cell_shapes("FLAG", descriptions)
    for column in [name for name in DATA_COLUMNS if name in ms.table.colnames()][:1]:
        candidates = ms.stored_order()[:_FIRST_ROWS] if ms.is_sequential(column) else range(ms.rows)
        with contextlib.suppress(*_UNREADABLE):
            ms.check_stored([column])
            for place in np.unique(np.linspace(0, len(candidates) - 1, _SAMPLED_ROWS).astype(int)):
                row = candidates[place]
                digest.update(ms.read(column, np.array([row]), shapes[descriptions[row]]).astype("<c8").tobytes())
    return digest.hexdigest()


def _notes(ms: tables.Reader) -> collections.Counter[str]:
    notes: collections.Counter[str] = collections.Counter()
    if path := ms.subtable("HISTORY"):
        with contextlib.suppress(*_UNREADABLE), contextlib.closing(tables.Reader(path)) as history:
            history.check_stored(HISTORY_COLUMNS)
            applications = history.table.getcol("APPLICATION") if history.rows else []
            for row in (row for row, name in enumerate(applications) if name == "rfijax"):
                # In WSRT's sets, all settings are the lines of one text.
                settings = "\n".join(history.table.getcell("APP_PARAMS", row)).splitlines()
                notes.update(json.loads(line.partition("=")[2]) for line in settings if line.startswith(f"{NOTE}="))
    return notes

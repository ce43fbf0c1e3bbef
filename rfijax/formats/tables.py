"""Opens casacore tables, and moves their cells in bulk."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

Table = Any  # casacore.tables.table, which is imported only once a table is opened


def is_table(path: Path) -> bool:
    return (path / "table.dat").is_file()


def open_table(path: Path, *, write: bool = False) -> Table:
    """A reader takes no lock, since that would write to the table. A writer holds the lock until it closes."""
    from casacore import tables

    if write and not all(os.access(part, os.W_OK) for part in (path, *path.glob("table.*"))):
        raise ValueError("is read-only")
    try:
        # Any weaker lock is dropped by each `selectrows`.
        lock = "permanent" if write else "usernoread"
        return tables.table(str(path.resolve()), readonly=not write, lockoptions=lock, ack=False)
    except RuntimeError as error:
        words = str(error).split()
        if words[:2] == ["Shared", "library"]:
            raise ValueError(f"is stored with the casacore plug-in '{words[2]}', which is not installed") from error
        if "Permanent lock" in str(error):
            raise ValueError("is locked by another process") from error
        raise ValueError(f"is damaged or truncated: {error}") from error


def row_digest(table: Table) -> "hashlib._Hash":
    """A hash of a Measurement Set's rows: their times, baselines and windows, in order."""
    digest = hashlib.sha256(table.getcol("TIME").astype("<f8").tobytes())
    for column in ("ANTENNA1", "ANTENNA2", "DATA_DESC_ID"):
        digest.update(table.getcol(column).astype("<i4").tobytes())
    return digest


def subtable_column(table: Table, subtable: str, column: str, row: int) -> np.ndarray:
    with open_table(Path(table.getkeyword(subtable).removeprefix("Table: "))) as opened:
        if not 0 <= row < opened.nrows():
            raise ValueError(f"refers to row {row} of {subtable}, which has {opened.nrows()} rows")
        return np.asarray(opened.getcell(column, row))


def cell_shapes(table: Table, column: str, descriptions: np.ndarray) -> dict[int, tuple[int, ...]]:
    """The shape of `column`'s cells for each DATA_DESC_ID, given every row's.

    Reads each one's first and last cell, which finds a truncated table before any work is done.
    """
    ids, firsts = np.unique(descriptions, return_index=True)
    lasts = len(descriptions) - 1 - np.unique(descriptions[::-1], return_index=True)[1]
    shapes = {}
    for description, first, last in zip(ids.tolist(), firsts.tolist(), lasts.tolist(), strict=True):
        try:
            shapes[description], other = (np.shape(table.getcell(column, row)) for row in (first, last))
        except RuntimeError as error:
            raise ValueError(f"its {column} column is truncated or unfilled: {error}") from error
        if other != shapes[description] or len(other) != 2:
            raise ValueError(f"its {column} cells for DATA_DESC_ID {description} are not of one [freq, pol] shape")
    return shapes


def read_cells(table: Table, column: str, rows: np.ndarray, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    cells = np.empty((len(rows), *shape), dtype)
    with table.selectrows(rows) as selection:
        selection.getcolnp(column, cells)
    return cells


def write_cells(table: Table, column: str, rows: np.ndarray, cells: np.ndarray) -> None:
    with table.selectrows(rows) as selection:
        selection.putcol(column, cells)

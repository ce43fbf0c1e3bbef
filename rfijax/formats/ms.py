"""Measurement Sets, version 2. Each field, scan, spectral window and baseline is a waterfall of its own."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import numpy as np

from rfijax.formats import flagversions, tables
from rfijax.formats.observation import MASK, Block, FlagStore, Placement, file_errors
from rfijax.formats.rows import RowPlacement, grids, groups, number

_DATA_COLUMNS = {"DATA": np.complex64, "FLOAT_DATA": np.float32}
_SCAN_KEYS = ("OBSERVATION_ID", "ARRAY_ID", "SCAN_NUMBER", "FIELD_ID", "DATA_DESC_ID")
_BASELINE_KEYS = ("ANTENNA1", "ANTENNA2", "FEED1", "FEED2")
_ROW_COLUMNS = (*_SCAN_KEYS, *_BASELINE_KEYS, "TIME", "INTERVAL", "FLAG_ROW")
_FINGERPRINT_ROWS = 64


class MeasurementSet(FlagStore):
    format = "Measurement Set"

    @staticmethod
    def recognises(path: Path, head: bytes) -> bool:
        return tables.is_table(path)

    def __init__(self, path: Path) -> None:
        self.path = path
        self._table = tables.open_table(path)
        try:
            self._read_layout()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        table, self._table = self._table, None
        if table is not None:
            table.close()

    def fingerprint(self) -> str:
        """Covers every row's time, baseline and window, and some rows' data. New flags do not change it."""
        with file_errors(self.path):
            digest = tables.row_digest(self._table)
            for i in range(_FINGERPRINT_ROWS):
                cell = self._table.getcell(self.column, i * self._table.nrows() // _FINGERPRINT_ROWS)
                digest.update(cell.astype("<c8").tobytes())
        return "ms-sha256:" + digest.hexdigest()

    def make_writable(self) -> None:
        with file_errors(self.path):
            self.close()
            self._table = tables.open_table(self.path, write=True)

    def back_up(self, comment: str) -> str:
        return flagversions.save(self.path, self._table, flagversions.BEFORE_FLAGGING, comment)

    def write_flags(self, place: Placement, mask: np.ndarray) -> None:
        with file_errors(self.path):
            for rows, cells in cast(RowPlacement, place).cells(mask):
                tables.write_cells(self._table, "FLAG", self._members[place.array][rows], cells)

    def _read_layout(self) -> None:
        names = self._table.colnames()
        if absent := [name for name in (*_ROW_COLUMNS, "FLAG") if name not in names]:
            raise ValueError(f"is a casacore table but not a Measurement Set: it has no {absent[0]} column")
        if not (present := [name for name in _DATA_COLUMNS if name in names]):
            raise ValueError(f"has no {' or '.join(_DATA_COLUMNS)} column")
        if not self._table.nrows():
            raise ValueError("has no rows")
        self.column = present[0]
        self._rows = {name: self._table.getcol(name) for name in _ROW_COLUMNS}
        descriptions = self._rows["DATA_DESC_ID"]
        self._cells = tables.cell_shapes(self._table, self.column, descriptions)
        if tables.cell_shapes(self._table, "FLAG", descriptions) != self._cells:
            raise ValueError(f"its FLAG and {self.column} cells differ in shape")
        self._windows = {description: self._window(description) for description in self._cells}

        # In a mask file the rows are one array if they can be, and otherwise one array a data description.
        uniform = len(set(self._cells.values())) == 1
        self._arrays = {i: MASK if uniform else f"{MASK}/data_desc_{i}" for i in self._cells}
        self._members, shapes = {}, {}
        for rows in groups(np.zeros_like(descriptions) if uniform else descriptions):
            description = descriptions[rows[0]]
            self._members[self._arrays[description]] = rows
            shapes[self._arrays[description]] = (len(rows), *self._cells[description])
        self.shapes = shapes

    def _window(self, description: int) -> tuple[int, np.ndarray]:
        window = int(tables.subtable_column(self._table, "DATA_DESCRIPTION", "SPECTRAL_WINDOW_ID", description))
        freqs = tables.subtable_column(self._table, "SPECTRAL_WINDOW", "CHAN_FREQ", window)
        if freqs.shape != self._cells[description][:1]:
            raise ValueError(f"window {window} lists {freqs.size} channels, but has {self._cells[description][0]}")
        return window, freqs

    def _blocks(self, max_samples: int) -> Iterator[Block]:
        column = self._rows
        is_auto = (column["ANTENNA1"] == column["ANTENNA2"]) & (column["FEED1"] == column["FEED2"])
        for scan in groups(number([*(column[key] for key in _SCAN_KEYS), is_auto])):
            channels, pols = self._cells[column["DATA_DESC_ID"][scan[0]]]
            baseline = number([column[key][scan] for key in _BASELINE_KEYS])
            for rows, waterfall, step in grids(baseline, column["TIME"][scan], column["INTERVAL"][scan]):
                steps, count = int(step.max()) + 1, int(waterfall.max()) + 1
                limit = max(1, max_samples // (pols * steps * channels))
                batch = -(-count // -(-count // limit))  # equal blocks share one compilation
                for part in groups(waterfall // batch):
                    yield self._read(scan[rows[part]], waterfall[part] % batch, step[part], steps, is_auto[scan[0]])

    def _read(self, rows: np.ndarray, waterfall: np.ndarray, step: np.ndarray, steps: int, is_auto: bool) -> Block:
        first = {key: int(self._rows[key][rows[0]]) for key in _SCAN_KEYS}
        array, cell = self._arrays[first["DATA_DESC_ID"]], self._cells[first["DATA_DESC_ID"]]
        members = self._members[array]
        shape = (int(waterfall.max()) + 1, cell[1], steps, cell[0])
        place = RowPlacement(array, shape, np.searchsorted(members, rows), waterfall, step)

        def read(name: str, dtype: type, part: np.ndarray) -> np.ndarray:
            return tables.read_cells(self._table, name, members[part], cell, dtype)

        dtype = _DATA_COLUMNS[self.column]
        data = place.assemble(functools.partial(read, self.column, dtype), dtype, 0)
        if is_auto and np.iscomplexobj(data):
            data = np.abs(data)
        flags = place.assemble(functools.partial(read, "FLAG", bool), bool, True)
        whole = self._rows["FLAG_ROW"][rows]
        flags[waterfall[whole], :, step[whole]] = True
        window, freqs = self._windows[first["DATA_DESC_ID"]]
        label = f"field {first['FIELD_ID']}, scan {first['SCAN_NUMBER']}, window {window}"
        scan = tuple(value for key, value in first.items() if key != "DATA_DESC_ID")
        return Block(data, flags, freqs, label, place, scan)

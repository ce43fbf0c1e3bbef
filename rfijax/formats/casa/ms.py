"""Measurement Sets, version 2. Each field, scan, spectral window and baseline is a waterfall of its own."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from rfijax.errors import UsageError
from rfijax.formats import baselines
from rfijax.formats.casa import (
    flagversions,
    journal,
    ms_changes,
    ms_copy,
    ms_extras,
    spool,
    starts,
    table_edits,
    tables,
)
from rfijax.formats.casa.identity import DATA_COLUMNS
from rfijax.formats.observation import Applying, Block, FlagStore, Layout, Stack, Update, file_errors
from rfijax.formats.placement import MASK, Placement, pieces
from rfijax.formats.rows import RowPlacement, groups, number

_SCAN_KEYS = ("OBSERVATION_ID", "ARRAY_ID", "SCAN_NUMBER", "FIELD_ID", "DATA_DESC_ID")
_BASELINE_KEYS = ("ANTENNA1", "ANTENNA2", "FEED1", "FEED2")
_ROW_COLUMNS = (*_SCAN_KEYS, *_BASELINE_KEYS, "TIME", "INTERVAL", "FLAG_ROW")
_STATE_KEYS = ("CAL", "LOAD", "SIG", "REF", "OBS_MODE")
_NOT_DATA = ("UVW", "UVW2", "WEIGHT", "SIGMA", "WEIGHT_SPECTRUM", "SIGMA_SPECTRUM", "IMAGING_WEIGHT")
_FINGERPRINT_ROWS = 64
_COPY_SAMPLES = 2**22
_UNPACKINGS = 3  # cost about as much as a spool


class MeasurementSet(FlagStore):
    format = "Measurement Set"
    options = baselines.OPTIONS | {"column"}
    kind = "visibilities"

    @staticmethod
    def recognises(path: Path, head: bytes) -> bool:
        return tables.is_table(path)

    def fingerprint(self) -> str:
        """Covers every row's time, baseline and window, and some rows' data. New flags do not change it.

        Nor does the choice of column, so that a mask made from one applies to the whole set.
        """
        with file_errors(self.path):
            column = next((name for name in DATA_COLUMNS if name in self._ms.table.colnames()), self._terms[0])
            digest = self._ms.digest()
            for row in self._fingerprint_rows:
                cell = self._read_cells(column, np.array([row]), self._cells[self._ms.column("DATA_DESC_ID")[row]])
                digest.update(cell.astype("<c8").tobytes())
        return "ms-sha256:" + digest.hexdigest()

    @contextlib.contextmanager
    def updating(self, settings: Mapping[str, Any], *, redo: bool) -> Iterator[Update]:
        settings = {**settings, "column": self.column}
        with ms_changes.running(self._ms, self._selected, settings, redo=redo) as run, self._starting_from(run.source):
            yield _Update(self, run)

    @contextlib.contextmanager
    def previewing(self, *, redo: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if flagversions.folder(self.path).exists():
                with file_errors(self.path):
                    versions = flagversions.Versions(self._ms)
                    start = starts.find(versions, journal.read(versions), self._selected & redo, stack)
                stack.enter_context(self._starting_from(start.flags))
            yield

    def starting_version(self, *, redo: bool) -> str | None:
        if not flagversions.folder(self.path).exists():
            return None
        with file_errors(self.path):
            recorded = journal.read(flagversions.Versions(self._ms))
        return recorded.backup if redo or recorded.unfinished else None

    @contextlib.contextmanager
    def saved_flags(self, version: str) -> Iterator[Callable[[Block], np.ndarray]]:
        def read(block: Block) -> np.ndarray:
            with file_errors(self.path):
                return self._read_flags(saved, row_flags, cast(RowPlacement, block.place))

        with contextlib.ExitStack() as stack:
            with file_errors(self.path):
                saved = stack.enter_context(flagversions.Versions(self._ms).open(version))
                row_flags = saved.row_flags()
            yield read

    def write_copy(self, target: Path, masks: Mapping[str, Any], applying: Applying) -> None:
        ms_copy.copy(self._ms, target)
        with contextlib.closing(tables.Reader(target)) as copy, table_edits.editing(copy) as editor:
            for array, (count, *cell) in self.shapes.items():
                for piece in pieces(slice(0, count), _COPY_SAMPLES // math.prod(cell)):
                    rows = self._table_rows(array, np.arange(piece.start, piece.stop))
                    editor.write_flags(rows, self._ms.read("FLAG", rows, tuple(cell)) | masks[array][piece])

    def _open(self) -> None:
        self._ms = ms = self._files.enter_context(contextlib.closing(tables.Reader(self.path)))
        if absent := [name for name in (*_ROW_COLUMNS, "FLAG") if name not in ms.table.colnames()]:
            raise ValueError(f"is a casacore table but not a Measurement Set: it has no {absent[0]} column")
        self._terms = self._chosen_columns()
        self.column = "-".join(self._terms)
        if not ms.rows:
            raise ValueError("has no rows")
        ms.check_stored([*_ROW_COLUMNS, "FLAG", *self._terms])
        descriptions = ms.column("DATA_DESC_ID")
        self._cells = ms.cell_shapes("FLAG", descriptions)
        self._source: flagversions.Flags = ms  # of the blocks' flags
        self._row_flags = ms.row_flags()
        self._streams: dict[str, spool.Stream] = {}
        for name in self._terms:
            # To see a sequential column's last cell is to unpack all of it. casacore checks its shapes as it reads.
            if not ms.is_sequential(name) and ms.cell_shapes(name, descriptions) != self._cells:
                raise ValueError(f"its FLAG and {name} cells differ in shape")
        self._windows = self._read_windows()
        self.antennas = self._names("ANTENNA")

        # In a mask file the rows are one array if they can be, and otherwise one array a data description.
        if len(shapes := set(self._cells.values())) == 1:
            self._members: dict[str, np.ndarray] = {}
            self.shapes = {MASK: (ms.rows, *shapes.pop())}
        else:
            members = dict(zip(self._cells, groups(descriptions), strict=True))
            self._members = {_array(i): self._narrow(rows) for i, rows in members.items()}
            self.shapes = {_array(i): (len(rows), *self._cells[i]) for i, rows in members.items()}

    def _chosen_columns(self) -> list[str]:
        """The column to flag and, if any, the one to subtract from it."""
        table, asked = self._ms.table, self.selection.column
        numeric = (name for name in table.colnames() if table.coldatatype(name) in tables.TYPES.keys() - {"boolean"})
        present = [name for name in numeric if not table.isscalarcol(name) and name not in _NOT_DATA]
        if asked is None:
            if not (defaults := [name for name in DATA_COLUMNS if name in present]):
                choice = f"; choose --column from {', '.join(present)}" if present else ""
                raise ValueError(f"has no {' or '.join(DATA_COLUMNS)} column{choice}")
            return defaults[:1]
        known = {name.upper(): name for name in present} | {name: name for name in present}
        terms = [asked] if asked.upper() in known else [term.strip() for term in asked.split("-")]
        found = [known.get(term) or known.get(term.upper()) or known.get(f"{term.upper()}_DATA") for term in terms]
        if len(found) > 2 or not all(found):
            raise UsageError(
                f"'{asked}' is neither one of its data columns nor one minus another: {', '.join(present)}"
            )
        if len(set(found)) < len(found):
            raise UsageError(f"'{asked}' is zero everywhere")
        return cast(list[str], found)

    def _read_windows(self) -> dict[int, tuple[int, np.ndarray]]:
        """Each data description's spectral window and its channels' frequencies."""
        numbers = [int(n) for n in self._subtable_cells("DATA_DESCRIPTION", "SPECTRAL_WINDOW_ID", list(self._cells))]
        bands = self._subtable_cells("SPECTRAL_WINDOW", "CHAN_FREQ", numbers)
        for window, freqs, (channels, _) in zip(numbers, bands, self._cells.values(), strict=True):
            if np.shape(freqs) != (channels,):
                raise ValueError(f"window {window} lists {np.size(freqs)} channels, but has {channels}")
        return dict(zip(self._cells, zip(numbers, bands, strict=True), strict=True))

    def _subtable_cells(self, subtable: str, column: str, rows: list[int]) -> list[Any]:
        if (path := self._ms.subtable(subtable)) is None:
            raise ValueError(f"its {subtable} table is missing")
        try:
            with contextlib.closing(tables.Reader(path)) as reader:
                reader.check_stored([column])
                count = reader.rows
                if not (outside := [row for row in rows if not 0 <= row < count]):
                    return [reader.table.getcell(column, row) for row in rows]
        except tables.LockError:
            raise
        except (RuntimeError, ValueError, EOFError) as error:
            raise ValueError(f"its {subtable} table is damaged or truncated: {error}") from error
        raise ValueError(f"refers to row {outside[0]} of {subtable}, which has {count} rows")

    def _names(self, subtable: str) -> dict[int, str]:
        """Flagging needs no names, so a set whose subtable is missing or damaged simply has none."""
        if path := self._ms.subtable(subtable):
            with contextlib.suppress(RuntimeError, ValueError, EOFError), tables.open_table(path) as table:
                return dict(enumerate(table.getcol("NAME") if table.nrows() else ()))
        return {}

    def _states(self) -> tuple[np.ndarray, ...]:
        """What each row looks at, if that varies: the source, a reference, a load or a noise diode."""
        with contextlib.suppress(RuntimeError, ValueError, EOFError):  # many sets leave STATE empty
            ids = self._ms.column("STATE_ID")
            if len(listed := np.unique(ids[ids >= 0])) > 1:
                diode, *others = (np.array(self._subtable_cells("STATE", key, listed.tolist())) for key in _STATE_KEYS)
                kinds = number([diode != 0, *others]).astype(ids.dtype)  # its temperature may be measured each time
                return (kinds[np.searchsorted(listed, ids)],)
        return ()

    def _stacks(self) -> Iterator[Stack]:
        column, selection = self._ms.column, self.selection
        index = baselines.Index(
            column("TIME"),
            column("INTERVAL"),
            (column("ANTENNA1"), column("ANTENNA2")),
            scan=column("SCAN_NUMBER"),
            field=column("FIELD_ID"),
            feeds=(column("FEED1"), column("FEED2")),
            apart=(column("OBSERVATION_ID"), column("ARRAY_ID")),
            states=self._states(),
            length=baselines.if_any(ms_extras.lengths(self._ms)),
            uvw=lambda row: self._ms.table.getcell("UVW", row),
            weights=ms_extras.weights(self._ms),
            rest_freqs=ms_extras.rest_freqs(self._ms),
        )
        wanted = index.selected(selection, self.antennas, {} if selection.fields is None else self._names("FIELD"))
        windows = np.array([window for window, _ in self._windows.values()])
        names = {} if selection.windows is None else self._names("SPECTRAL_WINDOW")
        chosen = selection.chosen("windows", windows, names=names)
        wanted &= chosen[np.searchsorted(list(self._cells), column("DATA_DESC_ID"))]
        self._streams = {name: self._stream(name, wanted) for name in self._terms if self._ms.is_sequential(name)}
        for description, members in zip(self._cells, groups(column("DATA_DESC_ID")), strict=True):
            channels, pols = self._cells[description]
            array = _array(description) if self._members else MASK
            for rows, waterfall, step in index.grids(members[wanted[members]]):
                shape = (int(waterfall.max()) + 1, pols, int(step.max()) + 1, channels)
                stored = np.searchsorted(members, rows) if self._members else rows
                place = RowPlacement(array, shape, self._narrow(stored), self._narrow(waterfall), self._narrow(step))
                yield Stack(
                    place,
                    functools.partial(
                        self._read, index, description, functools.partial(self._cells_of, array, description)
                    ),
                    functools.partial(self._layout, index, description, place),
                    functools.partial(self._prepared, index, description),
                )

    def _narrow(self, numbers: np.ndarray) -> np.ndarray:
        return numbers.astype(np.int32) if self._ms.rows < 2**30 else numbers

    def _table_rows(self, array: str, rows: np.ndarray) -> np.ndarray:
        return self._members[array][rows] if self._members else rows

    @property
    def _selected(self) -> np.ndarray:
        """bool [row]."""
        selected = np.zeros(self._ms.rows, bool)
        for place in (cast(RowPlacement, stack.place) for stack in self.stacks):
            selected[self._table_rows(place.array, place.rows)] = True
        return selected

    @property
    def _fingerprint_rows(self) -> np.ndarray:
        return np.arange(_FINGERPRINT_ROWS) * self._ms.rows // _FINGERPRINT_ROWS

    @contextlib.contextmanager
    def _starting_from(self, source: flagversions.Flags) -> Iterator[None]:
        with file_errors(self.path):
            self._source, self._row_flags = source, source.row_flags()
        try:
            yield
        finally:
            self._source = self._ms

    def _stream(self, column: str, wanted: np.ndarray) -> spool.Stream:
        kept, order = wanted.copy(), self._ms.stored_order()
        kept[self._fingerprint_rows] = True
        stream = spool.Stream(
            functools.partial(self._ms.read, column),
            order[kept[order]],
            self._ms.column("DATA_DESC_ID"),
            self._cells,
            np.dtype(tables.TYPES[self._ms.table.coldatatype(column)]),
            self.path.resolve().parent,
        )
        return self._files.enter_context(contextlib.closing(stream))

    def _read_cells(self, column: str, rows: np.ndarray, cell: tuple[int, ...]) -> np.ndarray:
        return self._streams[column].read(rows, cell) if column in self._streams else self._ms.read(column, rows, cell)

    @functools.cached_property
    def _dtype(self) -> np.dtype[Any]:
        return np.result_type(*(tables.TYPES[self._ms.table.coldatatype(name)] for name in self._terms))

    def _layout(self, index: baselines.Index, description: int, place: RowPlacement) -> Layout:
        rows, (window, _) = self._table_rows(place.array, place.rows), self._windows[description]
        return index.layout(place, rows, window, is_complex=self._dtype.kind == "c")

    def _cells_of(self, array: str, description: int, part: np.ndarray) -> np.ndarray:
        rows, cell = self._table_rows(array, part), self._cells[description]
        with np.errstate(all="ignore"):
            cells = functools.reduce(np.subtract, (self._read_cells(name, rows, cell) for name in self._terms))
        if self._ms.has_scalar_flags:  # the flag of one bad sample will cover its other correlations
            cells[self._ms.storable(rows, ~np.isfinite(cells))] = np.nan
        return cells

    @contextlib.contextmanager
    def _prepared(
        self, index: baselines.Index, description: int, place: RowPlacement, reads: int
    ) -> Iterator[Callable[[RowPlacement], Block]]:
        cells: spool.Read = functools.partial(self._cells_of, place.array, description)
        with contextlib.ExitStack() as stack:
            # Dysco unpacks every baseline of a time step to give one, so each block would cost as much as the scan.
            if reads > _UNPACKINGS and any(map(self._ms.is_compressed, self._terms)):
                cell, folder = self._cells[description], self.path.resolve().parent
                cells = stack.enter_context(spool.spooled(cells, place.rows, cell, self._dtype, folder))
            yield functools.partial(self._read, index, description, cells)

    def _read(self, index: baselines.Index, description: int, cells: spool.Read, place: RowPlacement) -> Block:
        data, flags = place.assemble(cells, self._dtype, 0), self._read_flags(self._source, self._row_flags, place)
        return index.block(place, self._table_rows(place.array, place.rows), data, flags, *self._windows[description])

    def _read_flags(self, source: flagversions.Flags, row_flags: np.ndarray, place: RowPlacement) -> np.ndarray:
        cell = self.shapes[place.array][1:]
        flags = place.assemble(lambda part: source.flags(self._table_rows(place.array, part), cell), bool, True)
        whole = row_flags[self._table_rows(place.array, place.rows)]
        flags[place.waterfall[whole], :, place.step[whole]] = True
        return flags


class _Update:
    def __init__(self, store: MeasurementSet, run: ms_changes.Run) -> None:
        self._store, self._run = store, run

    @property
    def backup(self) -> str | None:
        return self._run.backup

    def write(self, place: Placement, mask: np.ndarray) -> None:
        with file_errors(self._store.path):
            for rows, cells in cast(RowPlacement, place).cells(mask):
                self._run.write(self._store._table_rows(place.array, rows), cells)
        self._store._source = self._run.source  # which the first write changes to the backup


def _array(description: int) -> str:
    return f"{MASK}/data_desc_{description}"

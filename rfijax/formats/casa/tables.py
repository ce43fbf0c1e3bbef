"""Reads casacore tables, without writing a byte to them."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rfijax import arguments
from rfijax.formats.casa import probe, storage, tiles
from rfijax.formats.placement import pieces
from rfijax.formats.rows import consecutive, runs

Table = Any  # casacore.tables.table, which is imported only once a table is opened

LOCK = "table.lock"
TYPES = {"boolean": "?", "float": "f4", "double": "f8", "complex": "c8", "dcomplex": "c16"}

_INDEX_ROWS = 2**18
_DESCRIPTION_BYTES = 2**20
_FORWARD = "ForwardColumnEngine"
_SCALAR = "StokesIStMan"
_FLAGS = ("FLAG", "FLAG_ROW")
_CHECKED_ROWS = 8  # casacore reads whole tiles for each
_CHECKED_DATA_CHANNELS = 16  # and narrow tiles may be long


class LockError(ValueError):
    """A damaged table.lock in a sound table."""


def is_table(path: Path) -> bool:
    return (path / "table.dat").is_file()


@contextlib.contextmanager
def open_table(path: Path) -> Iterator[Table]:
    """Takes no lock, since that would write to the table."""
    path = path.resolve()
    arguments.utf8("a Measurement Set", path)
    if is_table(path) and not (path / "table.dat").stat().st_size:  # casacore would say that it does not exist
        raise EOFError("table.dat is empty")
    storage.check_tiled_headers(path)
    with contextlib.ExitStack() as stack:
        if not (path / LOCK).exists() and _can_be_viewed(path):  # casacore would create the lock file
            table = _opened(stack.enter_context(_view(path)))
        else:
            try:
                table = _opened(path)
            except ValueError:
                _check_lock(path)
                raise
        with table:
            yield table


def _opened(path: Path) -> Table:
    from casacore import tables

    probe.check(path)
    try:
        with _explained():
            return tables.table(str(path), lockoptions="usernoread", ack=False)
    except MemoryError:
        raise ValueError("is damaged, or too large: its headers ask for more memory than there is") from None


def _can_be_viewed(path: Path) -> bool:
    """Relative paths lead nowhere from a view."""
    return any(path.glob("table.[fm]*")) and _FORWARD.encode() not in _description(path)


@contextlib.contextmanager
def _view(path: Path) -> Iterator[Path]:
    """A folder of links to all of a table but its lock file."""
    with tempfile.TemporaryDirectory(prefix="rfijax-") as view:
        for entry in path.iterdir():
            if entry.name != LOCK:
                (Path(view) / entry.name).symlink_to(entry)
        yield Path(view)


def _check_lock(path: Path) -> None:
    """If a table that does not open does so without its lock file, say that."""
    if not (path / LOCK).exists() or not _can_be_viewed(path):
        return
    try:
        with _view(path) as view:
            _opened(view).close()
    except ValueError:
        return
    raise LockError(f"only the lock file {path / LOCK} is unreadable; delete it while no program has the set open")


@dataclasses.dataclass
class Part:
    """A plain table: one that stores its own cells."""

    path: Path
    table: Table
    _tilings: dict[str, storage.Tiling | None] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def managers(self) -> dict[str, storage.Manager]:
        """By column."""
        with _explained():
            return {name: manager for manager in self.table.getdminfo().values() for name in manager["COLUMNS"]}

    @functools.cached_property
    def order(self) -> str:
        return ">" if self.table.endianformat() == "big" else "<"

    @functools.cached_property
    def forwarded(self) -> dict[str, Path]:
        """For each column that only stands for another table's, that table."""
        return {
            name: Path(manager["SPEC"]["FORWARDTABLE"]).resolve()
            for name, manager in self.managers.items()
            if manager["TYPE"] == _FORWARD
        }

    def tiling(self, column: str) -> storage.Tiling | None:
        """Where a column lies, if its header is understood and casacore finds the same. Otherwise casacore is used."""
        if column not in self._tilings:
            tiling = storage.tiling(self.path, self.managers[column], self.table.nrows())
            self._tilings[column] = tiling if tiling and self._confirms(column, tiling) else None
        return self._tilings[column]

    def stores(self, column: str, manager: str) -> bool:
        return self.managers.get(column, {}).get("TYPE") == manager

    def read(self, column: str, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if tiling := self.tiling(column):
            return tiles.read(tiling, self._dtype(column), rows, shape)
        return _read_cells(self.table, column, rows, shape)

    def _dtype(self, column: str) -> np.dtype[Any]:
        return np.dtype(self.order + TYPES[self.table.coldatatype(column)])

    def _confirms(self, column: str, tiling: storage.Tiling) -> bool:
        """Whether casacore has the same cubes and tiles, which equal cells alone would not show, and the same cells."""
        listed = self.managers[column]["SPEC"]["HYPERCUBES"].values()
        theirs = {tuple(tuple(cube[key][::-1].tolist()) for key in ("CubeShape", "TileShape")) for cube in listed}
        if theirs != {(cube.shape, cube.tile) for cube in tiling.cubes if cube}:
            return False
        rows = np.unique(np.linspace(0, self.table.nrows() - 1, min(self.table.nrows(), _CHECKED_ROWS)).astype(int))
        with _explained():
            return all(self._has_same_cell(column, tiling, row) for row in rows.tolist())

    def _has_same_cell(self, column: str, tiling: storage.Tiling, row: int) -> bool:
        cube, _ = tiling.find(np.array([row]))
        if not cube or not self.table.iscelldefined(column, row):
            return not cube and not self.table.iscelldefined(column, row)
        if len(cube.shape) != 3 or 0 in cube.shape:
            return False
        _, channels, pols = cube.shape
        first = 0 if column == "FLAG" else max(channels - _CHECKED_DATA_CHANNELS, 0)
        ours = tiles.read(tiling, self._dtype(column), np.array([row]), (channels, pols))[0, first:]
        theirs = self.table.getcellslice(column, row, [first, 0], [channels - 1, pols - 1])
        return np.array_equal(ours, theirs, equal_nan=True)


class Reader:
    """An open table: a plain one, a concatenation such as a multi-MS, or a selection of another's rows.

    A table that forwards its flags to another, as one from `msconcat` does, counts as a selection of all of it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._columns: dict[str, np.ndarray] = {}
        self.open()

    def open(self) -> None:
        with contextlib.ExitStack() as stack:
            self.table = stack.enter_context(open_table(self.path))
            # `_picked` is the row among the parts' for each of the table's, if they are not simply all in order.
            self.parts, self._picked = _parts(self.path.resolve(), self.table, stack)
            self._stack = stack.pop_all()
        self._starts = np.cumsum([0, *(part.table.nrows() for part in self.parts)])
        self.rows: int = self.table.nrows()

    def close(self) -> None:
        self._stack.close()

    def check_stored(self, columns: Iterable[str]) -> None:
        """Refuse a table in which the files of these columns are cut short."""
        for part in self.parts:
            managers = (part.managers[name] for name in columns if name in part.managers)
            for manager in {manager["SEQNR"]: manager for manager in managers}.values():
                storage.check_length(part.path, manager, part.order, part.table.nrows())

    def check_editable(self) -> None:
        """Refuse a table whose flags are not simply cells of its parts, since no backup would undo a change."""
        causes = []
        head = _description(self.path)
        for name in _FLAGS:
            # A selection's header pairs each of its columns' names with the source's.
            if b"RefTable" in head[:64] and (len(name).to_bytes(4) + name.encode()) * 2 not in head:
                causes.append(f"shows another table's column as its {name}")
            for part in self.parts:
                manager = part.managers[name]
                if not storage.header_path(part.path, manager).exists() and not any(part.path.glob("table.mf*")):
                    causes.append(f"gets its {name} from {manager['TYPE'].split('<')[0]}")
        causes += [f"gets its {name} from {path}" for part in self.parts for name, path in part.forwarded.items()]
        if causes:
            raise ValueError(f"{causes[0]}, so rfijax cannot safely change it; store its flags as plain columns")

    def is_compressed(self, column: str) -> bool:
        """Whether all baselines of a time step are unpacked to give one."""
        return any(part.stores(column, "DyscoStMan") for part in self.parts)

    def is_sequential(self, column: str) -> bool:
        """Whether a step back in `stored_order` unpacks the column again from its first row."""
        return any(part.stores(column, "SiscoStMan") for part in self.parts)

    def stored_order(self) -> np.ndarray:
        """The rows, as the parts hold them."""
        return np.arange(self.rows) if self._picked is None else np.argsort(self._picked, kind="stable")

    @functools.cached_property
    def has_scalar_flags(self) -> bool:
        """Whether a part stores one flag for all correlations, as DP3's `scalarflags` does."""
        return any(part.stores("FLAG", _SCALAR) for part in self.parts)

    def storable(self, rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """The flags `cells` of `rows`, with each spread over its correlations where they have to share one."""
        if self.has_scalar_flags:
            cells = cells.copy()
            for part, run, _ in self.locate(rows):
                if part.stores("FLAG", _SCALAR):
                    cells[run] = cells[run].any(2, keepdims=True)
        return cells

    def flags(self, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        return self.read("FLAG", rows, shape)

    def row_flags(self) -> np.ndarray:
        return self.column("FLAG_ROW")

    def column(self, name: str) -> np.ndarray:
        """A column of scalars, read-only, in as little memory as holds it. All but FLAG_ROW are read only once."""
        if name in self._columns:
            return self._columns[name]
        with _explained():
            spans = pieces(slice(0, self.rows), _INDEX_ROWS)
            values = np.concatenate([self.table.getcol(name, span.start, span.stop - span.start) for span in spans])
        low, high = values.min(), values.max()
        if values.dtype.kind == "i":
            values = values.astype(np.min_scalar_type(min(int(low), -int(high) - 1)))
        values = np.broadcast_to(values[0] if low == high else values, values.shape)
        return values if name == "FLAG_ROW" else self._columns.setdefault(name, values)

    def subtable(self, name: str) -> Path | None:
        if name not in self.table.keywordnames():
            return None
        path = Path(str(self.table.getkeyword(name)).removeprefix("Table: ")).resolve()
        return path if is_table(path) else None

    def digest(self) -> "hashlib._Hash":
        """A hash of a Measurement Set's rows: their times, baselines and windows, in order."""
        digest = hashlib.sha256(self.column("TIME").astype("<f8").tobytes())
        for name in ("ANTENNA1", "ANTENNA2", "DATA_DESC_ID"):
            digest.update(self.column(name).astype("<i4").tobytes())
        return digest

    def cell_shapes(self, column: str, descriptions: np.ndarray) -> dict[int, tuple[int, ...]]:
        """The shape of `column`'s cells for each DATA_DESC_ID, given every row's, from its first and last cell."""
        ids, firsts = np.unique(descriptions, return_index=True)
        lasts = len(descriptions) - 1 - np.unique(descriptions[::-1], return_index=True)[1]
        shapes = {}
        for description, *ends in zip(ids.tolist(), firsts.tolist(), lasts.tolist(), strict=True):
            shapes[description], last = (self._cell_shape(column, row) for row in ends)
            if not shapes[description] or not last:
                raise ValueError(f"its {column} column is not filled for DATA_DESC_ID {description}")
            if shapes[description] != last or len(last) != 2 or 0 in last:
                raise ValueError(f"its {column} cells for DATA_DESC_ID {description} are not of one [freq, pol] shape")
        return shapes

    def locate(self, rows: np.ndarray) -> Iterator[tuple[Part, slice, np.ndarray]]:
        """For each run of `rows` that lies in one part: the part, the run, and its row numbers there."""
        rows = rows if self._picked is None else self._picked[rows]
        numbers = np.searchsorted(self._starts, rows, "right") - 1
        for run in runs(numbers):
            yield self.parts[numbers[run.start]], run, rows[run] - self._starts[numbers[run.start]]

    def read(self, column: str, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The cells [row, freq, pol] of `rows`, which all have `shape`."""
        if self._picked is not None:  # a selection may have renamed its columns
            return _read_cells(self.table, column, rows, shape)
        cells = [part.read(column, local, shape) for part, _, local in self.locate(rows)]
        return cells[0] if len(cells) == 1 else np.concatenate(cells)

    def _cell_shape(self, column: str, row: int) -> tuple[int, ...]:
        """Empty for a cell that was never filled."""
        ((part, _, rows),) = self.locate(np.array([row]))
        if self._picked is None and (tiling := part.tiling(column)):
            cube, _ = tiling.find(rows)
            return cube.shape[1:] if cube else ()
        # Not by `getcolshapestring`, which gives up this process's lock on the table.
        with _explained():
            return np.shape(self.table.getcell(column, row)) if self.table.iscelldefined(column, row) else ()


def _description(path: Path) -> bytes:
    with (path / "table.dat").open("rb") as file:
        return file.read(_DESCRIPTION_BYTES)


def _read_cells(table: Table, column: str, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    # Not through `selectrows`: closing a selection gives up this process's lock on the table.
    cells = np.empty((len(rows), *shape), TYPES[table.coldatatype(column)])
    for run, span in consecutive(rows):
        table.getcolnp(column, cells[run], span.start, span.stop - span.start)
    return cells


def _parts(path: Path, table: Table, stack: contextlib.ExitStack) -> tuple[list[Part], np.ndarray | None]:
    if (names := table.partnames()) == [table.name()]:
        table.flush()  # does nothing, unless the caller's own process has unsaved changes to this table
        part = Part(path, table)
        home, other = map(part.forwarded.get, _FLAGS)
        if home is None or home != other:
            return [part], None
        parts, picked = _parts(home, stack.enter_context(open_table(home)), stack)
        return parts, np.arange(table.nrows()) if picked is None else picked
    found = [_parts(Path(name).resolve(), stack.enter_context(open_table(Path(name))), stack) for name in names]
    parts = list(itertools.chain.from_iterable(parts for parts, _ in found))
    if len(names) == 1:
        picked = np.array(table.rownumbers(), np.int64)
        return parts, picked if found[0][1] is None else found[0][1][picked]
    if all(picked is None for _, picked in found):
        return parts, None
    sizes = [sum(part.table.nrows() for part in parts) for parts, _ in found]
    each = (np.arange(size) if picked is None else picked for size, (_, picked) in zip(sizes, found, strict=True))
    return parts, np.concatenate([start + rows for start, rows in zip(np.cumsum([0, *sizes]), each, strict=False)])


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        text = str(error)
        if text.startswith("Shared library"):
            cause = f"is stored with the casacore plug-in '{text.split()[2]}', which is not installed"
        elif text.startswith("Table ") and text.endswith(" does not exist"):
            cause = f"needs the table {text.removeprefix('Table ').removesuffix(' does not exist')}, which is missing"
        elif "Permission denied" in text:
            cause = f"cannot be read: {text}"
        else:
            cause = f"is damaged or truncated: {text}"
        raise ValueError(cause) from error

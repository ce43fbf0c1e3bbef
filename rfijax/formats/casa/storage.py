"""The headers of casacore's storage managers: how long their files must be, and where a tiled column's cells lie.

Manager N of a table keeps a header, and often buckets of cells, in table.fN, its arrays of varying shape in table.fNi,
and its tiles in table.fN_TSM*. Headers are in casacore's AipsIO form: nested objects that each start with their
length, type and version.
"""

import contextlib
import dataclasses
import itertools
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

Manager = Mapping[str, Any]  # an entry of python-casacore's `getdminfo`

_MAGIC_BYTES, _TYPE_START = 4, 12
_BUCKETS_START = 512
_NOTES_ENDIAN_FROM = {"StandardStMan": 3, "IncrementalStMan": 5}  # the header's version
_TILED = ("TiledColumnStMan", "TiledShapeStMan")
# The newest version of each object in a tiled header that this module knows. Files and cubes have no type of their own.
_NEWEST = {b"TiledStMan": 3, b"IPosition": 2, b"Block": 1, b"file": 2, b"cube": 2}
_NEWEST |= dict.fromkeys((b"TiledColumnStMan", b"TiledShapeStMan", b"TiledCellStMan", b"TiledDataStMan"), 1)
_ROW_FILE, _ROW_FILE_VERSION = b"Crbf", 1
_SISCO, _SISCO_VERSION, _SISCO_HEADER_BYTES = b"Sisco\0\0\0", 2, 21


class _UnknownVersionError(Exception):
    """A header that is left to casacore."""


@dataclasses.dataclass(frozen=True)
class Cube:
    """The cells of one shape. Tiles, and the samples in each, are in C order; flags are bits, the lowest first."""

    file: Path
    offset: int
    shape: tuple[int, ...]  # [row, freq, pol]
    tile: tuple[int, ...]

    @property
    def counts(self) -> tuple[int, ...]:
        """Of tiles along each axis. Those at the edges are stored whole."""
        return tuple(-(-size // step) for size, step in zip(self.shape, self.tile, strict=True))


@dataclasses.dataclass(frozen=True)
class Tiling:
    """Runs of a table's rows, and where each lies."""

    cubes: list[Cube | None]  # None stands for cells that were never filled
    last_rows: np.ndarray
    cube_numbers: np.ndarray
    last_positions: np.ndarray  # along the cube's row axis

    def find(self, rows: np.ndarray) -> tuple[Cube | None, np.ndarray]:
        """The cube that holds all of `rows`, if one does, and their positions in it. There is one cube a shape."""
        run = np.searchsorted(self.last_rows, rows)
        if run.max() == len(self.last_rows) or np.ptp(numbers := self.cube_numbers[run]):
            return None, rows
        return self.cubes[numbers[0]], self.last_positions[run] - (self.last_rows[run] - rows)


def header_path(folder: Path, manager: Manager) -> Path:
    return folder / f"table.f{manager['SEQNR']}"


def files(folder: Path, manager: Manager) -> list[Path]:
    """All that hold the manager's cells, be they its own or those into which a table is packed."""
    name = header_path(folder, manager).name
    return list(itertools.chain.from_iterable(map(folder.glob, (name, f"{name}[!0-9]*", "table.mf*"))))


def check_tiled_headers(folder: Path) -> None:
    """casacore believes these as it opens a table, and a damaged one kills the process by a signal."""
    for path in folder.glob("table.f*[0-9]"):
        if path.suffix[2:].isdigit():
            with path.open("rb") as file:
                tiled = file.read(_TYPE_START + len(b"Tiled"))[_TYPE_START:] == b"Tiled"
            if tiled:
                with contextlib.suppress(_UnknownVersionError):
                    _tiled_header(path)


def check_length(folder: Path, manager: Manager, order: str, rows: int) -> None:
    """Refuse a manager whose files are cut short. `order` is the table's byte order, "<" or ">"."""
    path = header_path(folder, manager)
    if not path.exists():  # a virtual column, or a table whose files are packed into one
        return
    if manager["TYPE"] in _NOTES_ENDIAN_FROM:
        header = _Header(path, order, _BUCKETS_START)
        if header.start() >= _NOTES_ENDIAN_FROM[manager["TYPE"]]:
            header.number("?")
        _need(path, _BUCKETS_START + header.number() * header.number())
        if (arrays := Path(f"{path}i")).exists():
            # It starts with a version and its own length.
            _need(arrays, _Header(arrays, order, 12).number("q"))
    elif manager["TYPE"].startswith("Tiled"):
        # casacore reads the tiles that a file lacks as zeros.
        with contextlib.suppress(_UnknownVersionError):
            for file, length in _tiled_header(path)[1].items():
                _need(file, length)
    elif manager["TYPE"] == "StokesIStMan":
        _check_row_file(path, rows)
    elif manager["TYPE"] == "SiscoStMan":
        _check_sisco(path)
    elif manager["TYPE"] == "DyscoStMan":
        # It reads missing blocks as zeros too. The header starts with its length, and is not in AipsIO form.
        header = _Header(path, "<", 2**16, start=0)
        length = header.number()
        header.skip(4 + 4)  # where the columns' headers start, and their count
        header.skip(header.number())  # the name
        block_rows, _, block_bytes = (header.number() for _ in range(3))
        _need(path, length + -(-rows // max(block_rows, 1)) * block_bytes)


def tiling(folder: Path, manager: Manager, rows: int) -> Tiling | None:
    """Where a column lies, if it has a tiled manager to itself, with a header of a known version."""
    path = header_path(folder, manager)
    if manager["TYPE"] not in _TILED or len(manager["COLUMNS"]) > 1 or not path.exists():
        return None
    try:
        header, _, cubes = _tiled_header(path)
        if manager["TYPE"] == "TiledColumnStMan":
            found = Tiling(cubes, np.array([rows - 1]), np.array([0]), np.array([rows - 1]))
        else:
            header.array()  # the default tile
            header.number()
            found = Tiling(cubes, header.array(), header.array(), header.array())
    except _UnknownVersionError:
        return None
    return found if header.is_read else None


def _check_row_file(path: Path, rows: int) -> None:
    """casacore reads the rows that it lacks as zeros."""
    header = _Header(path, "<", _BUCKETS_START, start=0)
    if header.skip(len(_ROW_FILE)) == _ROW_FILE and header.number() >> 8 == _ROW_FILE_VERSION:
        own_bytes, row_bytes, managers_bytes = header.number(), header.number("Q"), header.number("Q")
        _need(path, own_bytes + managers_bytes + rows * row_bytes)


def _check_sisco(path: Path) -> None:
    """Its chunks each start with their unpacked and their packed length."""
    header, chunk = _Header(path, "<", _SISCO_HEADER_BYTES, start=0), struct.Struct("<QQ")
    if header.skip(len(_SISCO)) == _SISCO and header.number("H") == _SISCO_VERSION:
        with path.open("rb") as file:
            at, size = _SISCO_HEADER_BYTES, path.stat().st_size
            while at < size:
                _need(path, at + chunk.size)
                file.seek(at)
                at += chunk.size + chunk.unpack(file.read(chunk.size))[1]
        _need(path, at)


def _tiled_header(path: Path) -> tuple["_Header", dict[Path, int], list[Cube | None]]:
    """The header after the part that all tiled managers share, each file's length, and the cubes."""
    header = _Header(path, ">")
    header.start_known()
    if header.type in (b"TiledColumnStMan", b"TiledCellStMan"):
        header.array()  # the default tile
    version = header.start_known()
    count = "Q" if version >= 3 else "I"
    header.skip((version >= 2) + 4 + struct.calcsize(count))  # byte order, manager's number, rows
    header.skip(4 * header.number())  # the columns' types
    header.skip(header.number())  # the name
    header.skip(struct.calcsize(count) + 4)  # cache size, axes
    lengths = {}
    for _ in range(header.number(count)):
        if header.number("?"):
            wide, number = _known(b"file", header.number()) >= 2, header.number()
            lengths[Path(f"{path}_TSM{number}")] = header.number("q" if wide else "I")
    cubes: list[Cube | None] = []
    for _ in range(header.number(count)):
        wide = _known(b"cube", header.number()) >= 2
        header.skip(header.number() - 4)  # coordinates
        header.skip(1)  # whether it can grow
        axes = header.number()
        shape, tile = (tuple(header.array()[::-1].tolist()) for _ in range(2))
        if not axes == len(shape) == len(tile) or 0 in tile:
            raise ValueError(f"is damaged: {path.name} gives a cube of {axes} axes the tiles {tile}")
        number, offset = header.number("i"), header.number("q" if wide else "I")
        cubes.append(Cube(Path(f"{path}_TSM{number}"), offset, shape, tile) if number >= 0 and axes else None)
    return header, lengths, cubes


def _known(kind: bytes, version: int) -> int:
    if not 1 <= version <= _NEWEST.get(kind, 0):
        raise _UnknownVersionError
    return version


def _need(path: Path, length: int) -> None:
    if (size := path.stat().st_size if path.exists() else 0) < length:
        raise EOFError(f"{path.name} holds {size} of {length} bytes")


class _Header:
    def __init__(self, path: Path, order: str, length: int = -1, start: int = _MAGIC_BYTES) -> None:
        with path.open("rb") as file:
            self._bytes = file.read(length)
        self._name, self._order, self._at = path.name, order, start

    @property
    def is_read(self) -> bool:
        return self._at == len(self._bytes)

    def skip(self, length: int) -> bytes:
        if not 0 <= length <= len(self._bytes) - self._at:
            raise EOFError(f"the header in {self._name} ends early")
        self._at += length
        return self._bytes[self._at - length : self._at]

    def number(self, code: str = "I") -> int:
        return struct.unpack(self._order + code, self.skip(struct.calcsize(code)))[0]

    def start(self) -> int:
        """Enter an object, and return its version."""
        self._end = self._at + self.number()
        self.type = self.skip(self.number())
        return self.number()

    def start_known(self) -> int:
        version = self.start()
        return _known(self.type, version)

    def array(self) -> np.ndarray:
        """An IPosition or a Block, whose numbers take 4 bytes or 8."""
        self.start_known()
        count = self.number()
        values = self.skip(self._end - self._at)
        return np.frombuffer(values, self._order + ("u8" if len(values) == 8 * count else "u4")).astype(np.int64)

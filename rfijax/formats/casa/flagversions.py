"""Saved copies of a Measurement Set's flags, in the layout of CASA's `flagmanager`.

MS.flagversions/FLAG_VERSION_LIST has a line "NAME : COMMENT" for each version, oldest first, and
MS.flagversions/flags.NAME is a table of the FLAG and FLAG_ROW columns, row for row. The result of a run is such a
table too, but CASA is not shown it: its FLAG_ROW marks the rows that the run selected, and its FLAG is what they got.
"""

import contextlib
import dataclasses
import datetime
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

import rfijax
from rfijax.formats import durable
from rfijax.formats.casa import identity, table_edits, tables
from rfijax.formats.casa.identity import Stamp
from rfijax.formats.observation import file_errors
from rfijax.formats.placement import pieces
from rfijax.formats.rows import groups, runs

FORMAT_VERSION = 2
SUFFIX = ".flagversions"
BEFORE_FLAGGING = "before_rfijax"
UNFINISHED = "RFIJAX_UNFINISHED"

_LIST = "FLAG_VERSION_LIST"
_RESULT = "RFIJAX_RESULT"
_VERSION_KEYWORD = "RFIJAX_FORMAT_VERSION"
_RUNS_KEYWORD = "RFIJAX_RUNS"
_STAMP_KEYWORDS = {"rows": "RFIJAX_ROWS", "data": "RFIJAX_DATA", "set_id": "RFIJAX_SET_ID"}
_TILE_SAMPLES = 2**20
_PIECE_SAMPLES = 2**21


class MisfitError(ValueError):
    """A version that was saved from another set."""


class Flags(Protocol):
    """Flags for every row of a set."""

    def flags(self, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The FLAG cells [row, freq, pol] of `rows`, which all have `shape`."""

    def row_flags(self) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True)
class Run:
    backup: str  # the version that holds the flags from which it started
    result: str | None  # None for a run of format 1


def list_versions(path: str | os.PathLike[str]) -> dict[str, str]:
    """The comment of each saved version by its name, oldest first. CASA's versions are among them."""
    path = Path(path)
    with file_errors(path):
        path.stat()
        if not tables.is_table(path):
            raise ValueError("is not a Measurement Set; rfijax changes no other file, so there is nothing to restore")
        lines = _content(folder(path) / _LIST).decode(errors="replace").splitlines()
    entries = (line.partition(" : ") for line in lines if line.strip())
    return {name.strip(): comment.strip() for name, _, comment in entries}


def folder(path: Path) -> Path:
    # Beside a link's target, where CASA looks.
    return Path(f"{path.resolve()}{SUFFIX}")


def unfinished(path: Path) -> str | None:
    """If a run or a restore stopped half way, the version that it started from or was restoring."""
    name = _content(folder(path) / UNFINISHED).decode(errors="replace").partition("\n")[0].strip()
    return name if name in list_versions(path) else None


def check_writable(path: Path) -> None:
    table_edits.check_writable(folder(path) if folder(path).exists() else folder(path).parent)


def check_format(version: int, subject: str = "is") -> None:
    if version > FORMAT_VERSION:
        raise ValueError(f"{subject} of backup format {version}, newer than this rfijax reads; upgrade rfijax")


class Versions:
    """The saved flags of the Measurement Set `ms`. To add to them, it must be locked."""

    def __init__(self, ms: tables.Reader) -> None:
        self.ms, self.identity, self._folder = ms, identity.of(ms), folder(ms.path)

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[tables.Reader]:
        """A version or a result, once it is known to fit the set."""
        with contextlib.ExitStack() as stack:
            try:
                saved = stack.enter_context(contextlib.closing(tables.Reader(self._path(name))))
                self._check_fits(saved)
            except (ValueError, EOFError) as error:
                kind = MisfitError if isinstance(error, MisfitError) else ValueError
                cause = f"is truncated ({error})" if isinstance(error, EOFError) else error
                raise kind(f"its flag version {name} {cause}") from error
            yield saved

    def has(self, *names: str | None) -> bool:
        return all(tables.is_table(self._path(name)) for name in names if name)

    def fits(self, name: str) -> bool:
        with contextlib.suppress(ValueError), self.open(name):
            return True
        return False

    def intact(self, recorded: Iterable[Run]) -> tuple[Run, ...]:
        """The runs whose tables nobody has deleted."""
        return tuple(run for run in recorded if self.has(run.backup, run.result))

    def first_format_runs(self) -> tuple[Run, ...]:
        """The runs that are known only by their backups."""
        found = []
        for count in sorted(_numbered(list_versions(self.ms.path), BEFORE_FLAGGING)):
            name = f"{BEFORE_FLAGGING}_{count}"
            try:
                with self.open(name) as saved:
                    if self.runs_in(saved) is not None:
                        continue
            except MisfitError:
                continue
            except ValueError:  # whoever needs this version is told of the damage
                pass
            found.append(Run(name, None))
        return tuple(found)

    def runs_in(self, saved: tables.Reader) -> tuple[Run, ...] | None:
        """The runs whose flags a version holds, if it says."""
        recorded = saved.table.getkeywords().get(_RUNS_KEYWORD)
        return None if recorded is None else self.intact(Run(**run) for run in json.loads(recorded))

    def save(self, source: Flags, prefix: str, comment: str, stamp: Stamp, held: Iterable[Run]) -> str:
        """Save `source`, which holds the flags of the runs `held`, as a new version PREFIX_N. Returns the name."""
        name = self._next_name(prefix)
        keywords = _keywords(stamp) | {_RUNS_KEYWORD: json.dumps(list(map(dataclasses.asdict, held)))}
        with durable.staged(self._path(name)) as draft:
            _create(draft, self.ms, source.row_flags(), keywords)
            with contextlib.closing(tables.Reader(draft)) as saved, table_edits.editing(saved) as editor:
                for rows, shape in row_pieces(self.ms):
                    editor.write_flags(rows, source.flags(rows, shape))
        # Listed last, so that a listed version is always whole.
        now, listed = datetime.datetime.now(datetime.UTC), _content(self._folder / _LIST).splitlines()
        line = f"{name} : {now:%Y-%m-%d %H:%M:%S} UTC, rfijax {rfijax.__version__}, {' '.join(comment.split())}"
        with durable.staged(self._folder / _LIST) as draft:
            draft.write_bytes(b"\n".join([*listed, line.encode(errors="replace"), b""]))
        durable.sync(self._folder.parent)
        return name

    @contextlib.contextmanager
    def new_result(self, selected: np.ndarray, stamp: Stamp) -> Iterator[tuple[str, table_edits.Editor]]:
        """Yields the name and the editor of an empty result, for a run on the rows `selected`, bool [row]."""
        name = self._next_name(_RESULT)
        with durable.staged(self._path(name)) as draft:
            _create(draft, self.ms, selected, _keywords(stamp))
        with contextlib.closing(tables.Reader(self._path(name))) as result, table_edits.editing(result) as editor:
            yield name, editor

    def _path(self, name: str) -> Path:
        return self._folder / (name if _numbered([name], _RESULT) else f"flags.{name}")

    def _next_name(self, prefix: str) -> str:
        self._folder.mkdir(exist_ok=True)
        stored = (entry.name.removeprefix("flags.") for entry in self._folder.iterdir())
        return f"{prefix}_{max(_numbered([*list_versions(self.ms.path), *stored], prefix), default=0) + 1}"

    def _check_fits(self, saved: tables.Reader) -> None:
        ms, keywords = self.ms, saved.table.getkeywords()
        check_format(keywords.get(_VERSION_KEYWORD, FORMAT_VERSION))
        if absent := {"FLAG", "FLAG_ROW"} - set(saved.table.colnames()):
            raise ValueError(f"has no {min(absent)} column")
        if saved.rows != ms.rows:
            raise MisfitError(f"has {saved.rows} rows, but the Measurement Set has {ms.rows}")
        if not self.identity.fits(Stamp(**{field: keywords.get(name, "") for field, name in _STAMP_KEYWORDS.items()})):
            raise MisfitError("was saved from another Measurement Set, or before this one's rows or data were changed")
        saved.check_stored(["FLAG", "FLAG_ROW"])
        descriptions = ms.column("DATA_DESC_ID")
        if saved.cell_shapes("FLAG", descriptions) != ms.cell_shapes("FLAG", descriptions):
            raise MisfitError("has cells that differ in shape from the Measurement Set's")


def row_pieces(ms: tables.Reader, wanted: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, tuple[int, ...]]]:
    """Every row once, or those that are `wanted`, bool [row], in pieces whose FLAG cells have one shape."""
    shapes, kinds = _shapes(ms)
    for members in groups(kinds):
        shape, rows = shapes[kinds[members[0]]], members if wanted is None else members[wanted[members]]
        for piece in pieces(slice(0, len(rows)), _PIECE_SAMPLES // math.prod(shape)):
            yield rows[piece], shape


def are_equal(ms: tables.Reader, first: Flags, second: Flags) -> bool:
    return np.array_equal(first.row_flags(), second.row_flags()) and all(
        np.array_equal(first.flags(*piece), second.flags(*piece)) for piece in row_pieces(ms)
    )


def _keywords(stamp: Stamp) -> dict[str, Any]:
    return {_VERSION_KEYWORD: FORMAT_VERSION} | {name: getattr(stamp, field) for field, name in _STAMP_KEYWORDS.items()}


def _shapes(ms: tables.Reader) -> tuple[list[tuple[int, ...]], np.ndarray]:
    """The shapes of FLAG's cells, and which each row has."""
    descriptions = ms.column("DATA_DESC_ID")
    by_description = ms.cell_shapes("FLAG", descriptions)
    shapes = sorted(set(by_description.values()))
    kinds = np.array([shapes.index(shape) for shape in by_description.values()], np.min_scalar_type(len(shapes)))
    return shapes, kinds[np.searchsorted(list(by_description), descriptions)]


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _numbered(names: Iterable[str], prefix: str) -> list[int]:
    return [int(match[1]) for name in names if (match := re.fullmatch(rf"{prefix}_([0-9]+)", name))]


def _create(path: Path, ms: tables.Reader, row_flags: np.ndarray, keywords: Mapping[str, Any]) -> None:
    """A version with `row_flags`, and nothing set in FLAG."""
    from casacore import tables as casa

    shapes, kinds = _shapes(ms)
    channels, pols = np.max(shapes, 0).tolist()
    tile_rows = max(1, min(ms.rows, _TILE_SAMPLES // (pols * channels)))
    counts = np.bincount(kinds).tolist()
    bits = sum(math.prod(shape) * (count + tile_rows) for shape, count in zip(shapes, counts, strict=True))
    _try_room(path, bits // 8 + ms.rows + 12 * int(np.count_nonzero(np.diff(kinds))) + 2**16)

    fixed = shapes[0] if len(shapes) == 1 else []
    columns = [casa.makearrcoldesc("FLAG", False, ndim=2, shape=fixed), casa.makescacoldesc("FLAG_ROW", False)]
    tile = np.array([pols, channels, tile_rows], np.int32)
    storage = {"TYPE": "TiledShapeStMan", "NAME": "TiledFlag", "SPEC": {"DEFAULTTILESHAPE": tile}, "COLUMNS": ["FLAG"]}
    with casa.table(str(path), casa.maketabdesc(columns), nrow=ms.rows, dminfo={"*1": storage}, ack=False) as table:
        table.putkeywords(dict(keywords))
        table.putcol("FLAG_ROW", row_flags.copy())
        # Only a write gives a cell its shape, and a tiled column is slow to take them in any but row order.
        for run in [] if fixed else runs(kinds):
            shape = shapes[kinds[run.start]]
            for piece in pieces(run, _PIECE_SAMPLES // math.prod(shape)):
                count = piece.stop - piece.start
                table.putcol("FLAG", np.zeros((count, *shape), bool), piece.start, count)


def _try_room(path: Path, length: int) -> None:
    """casacore aborts the process if it cannot finish a table. A quota shows only when one writes."""
    try:
        with path.open("wb") as file:
            for piece in pieces(slice(0, length), 2**20):
                file.write(bytes(piece.stop - piece.start))
    except OSError as error:
        raise ValueError(f"no room on the disk for a backup of {length / 1e6:.1f} MB: {error.strerror}") from error
    path.unlink()

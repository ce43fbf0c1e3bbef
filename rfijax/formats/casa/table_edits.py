"""Changes casacore tables so that they still open after a kill or a full disk at any moment.

casacore rewrites headers and indexes in place, and aborts the process if it cannot finish. So it is never let at the
table itself: tiled flags go straight to their bits, and for the rest it edits a draft, whose files are then moved in.
"""

import contextlib
import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rfijax.formats import durable
from rfijax.formats.casa import links, locks, storage, tables, tiles
from rfijax.formats.rows import consecutive

_SPARE_BYTES = 2**18  # for what casacore writes as it closes a table


class Editor:
    """Writes to a table that `editing` has taken."""

    def __init__(self, reader: tables.Reader, held: Mapping[Path, locks.Lock], shared: set[Path]) -> None:
        self._reader, self._locks, self._shared = reader, held, shared
        self._drafts: dict[Path, tables.Table] = {}
        self._prepared: set[tuple[Path, str]] = set()
        self._unsynced: set[Path] = set()
        self._stack = contextlib.ExitStack()

    def lock_again(self) -> None:
        """Needed after this process has opened or closed one of the tables, since casacore then unlocks it."""
        for lock in self._locks.values():
            lock.take()

    def write_flags(self, rows: np.ndarray, cells: np.ndarray) -> None:
        cells = self._reader.storable(rows, cells)
        for part, run, local in self._reader.locate(rows):
            tiling = part.tiling("FLAG")
            self._prepare(part, "FLAG")
            if tiling and part.path not in self._shared:
                self._unsynced.add(tiles.write_flags(tiling, local, cells[run]))
                continue
            if part.path not in self._drafts:
                self._drafts[part.path] = self._stack.enter_context(self._draft(part, "FLAG"))
            _put(self._drafts[part.path], "FLAG", local, cells[run])

    def commit(self) -> None:
        """Put on the disk all that `write_flags` was given."""
        self._drafts.clear()
        self._stack.close()
        while self._unsynced:
            durable.sync(self._unsynced.pop())

    def write_row_flags(self, values: np.ndarray) -> None:
        """Set FLAG_ROW, and put it on the disk."""
        self.commit()  # FLAG may share its file
        rows = np.flatnonzero(values != self._reader.column("FLAG_ROW"))
        with contextlib.ExitStack() as stack:
            drafts = {}
            for part, run, local in self._reader.locate(rows):
                if part.path not in drafts:
                    self._prepare(part, "FLAG_ROW")
                    drafts[part.path] = stack.enter_context(self._draft(part, "FLAG_ROW"))
                _put(drafts[part.path], "FLAG_ROW", local, values[rows[run]])

    def append(self, path: Path, row: Mapping[str, Any]) -> set[str]:
        """Add a row to a small table, such as HISTORY. Returns the columns of `row` that the table has."""
        # The count of rows moves last: a manager may hold more rows than the table claims, but not fewer.
        files = [*sorted(path.glob("table.[fm]*"), reverse=True), path / "table.dat"]
        with self._edited(path, files) as table:
            table.addrows()
            columns = row.keys() & table.colnames()
            for name in columns:
                value = row[name]
                if len(shape := table.getcoldesc(name).get("shape", ())):  # WSRT's lists have room for one text
                    value = ["\n".join(value), *[""] * (shape[0] - 1)]
                table.putcell(name, table.nrows() - 1, value)
        return columns

    def _prepare(self, part: tables.Part, column: str) -> None:
        """Before the first write to a column: keep it from the table's copies, and from the caches of its readers."""
        if (part.path, column) not in self._prepared and part.path not in self._shared:
            for file in storage.files(part.path, part.managers[column]):
                links.unshare(file)
            self._locks[part.path].announce_change(part)
            self._prepared.add((part.path, column))

    def _draft(self, part: tables.Part, column: str) -> contextlib.AbstractContextManager[tables.Table]:
        return self._edited(part.path, [storage.header_path(part.path, part.managers[column])])

    @contextlib.contextmanager
    def _edited(self, path: Path, files: Iterable[Path]) -> Iterator[tables.Table]:
        """A writable twin of a plain table, with its own copy of `files`. Those that change replace the table's.

        Its other files are the table's own, in which casacore only overwrites an array with one of the same size.
        """
        from casacore import tables as casa

        if path in self._shared:
            # The caller's own handle on the table would go on using the files that were replaced.
            with casa.table(str(path), readonly=False, lockoptions="permanent", ack=False) as table:
                yield table
            return
        lock, files = self._locks[path], [file for file in files if file.exists()]
        with durable.scratch(path) as draft:
            for file in path.glob("table.*"):
                if file.name == tables.LOCK:  # opening it again, and closing it, would give up the lock
                    (draft / file.name).write_bytes(lock.read())
                elif file in files or file.name in ("table.dat", "table.info"):
                    shutil.copy(file, draft)
                elif file.name.startswith(("table.f", "table.m")):
                    (draft / file.name).symlink_to(Path("..", file.name))
            spare = draft / "spare"
            spare.write_bytes(bytes(_SPARE_BYTES))
            with casa.table(str(draft), readonly=False, lockoptions="permanent", ack=False) as table:
                try:
                    yield table
                finally:
                    spare.unlink()
            for file in draft.glob("table.*"):
                durable.sync(file)
            for file in files:
                _replace(file, draft / file.name)
            durable.sync(path)
            # It holds the count of rows, which casacore trusts above table.dat's.
            lock.write((draft / tables.LOCK).read_bytes())


@contextlib.contextmanager
def editing(reader: tables.Reader, *others: Path) -> Iterator[Editor]:
    """Take `reader`'s table and the plain tables `others` for this thread alone, or refuse with the cause."""
    reader.check_editable()
    paths, rows = list(dict.fromkeys([*(part.path for part in reader.parts), *others])), reader.rows
    for path in paths:
        check_writable(path, *path.glob("table.*"))
    with contextlib.ExitStack() as stack:
        # Closing any descriptor of a file gives up the process's locks on it, so the reader opens inside them.
        reader.close()
        stack.callback(reader.open)
        shared = locks.open_in_this_process(paths)
        if any(links.is_shared(file) for path in shared for file in path.glob("table.*")):
            raise ValueError("shares its files with a copy, and this process has one of the two open; close it first")
        held = {path: stack.enter_context(locks.locked(path)) for path in paths}
        reader.open()
        stack.callback(reader.close)
        editor = Editor(reader, held, shared)
        editor.lock_again()
        for path in paths:
            durable.sweep(path)
        if reader.rows != rows:
            raise ValueError("was changed by another process just now; try again")
        with editor._stack:
            yield editor
            editor.commit()


def check_writable(*paths: Path) -> None:
    for path in paths:
        # The superuser may write to anything, but a file without write permission is still meant to stay as it is.
        if not os.access(path, os.W_OK) or not path.stat().st_mode & 0o222:
            raise ValueError(f"is read-only: cannot write to {path}; --output leaves it alone")


def _put(table: tables.Table, column: str, rows: np.ndarray, cells: np.ndarray) -> None:
    for run, span in consecutive(rows):
        table.putcol(column, np.ascontiguousarray(cells[run]), span.start, span.stop - span.start)


def _replace(file: Path, draft: Path) -> None:
    if not filecmp.cmp(file, draft, shallow=False):
        links.inherit(draft, file)
        draft.replace(file)

"""Changes to a Measurement Set's flags, by a run or a restore, which can be stopped at any moment and undone.

Each takes these steps, and puts each on the disk before the next:
1. Save the present flags as a new version.
2. Mark the change as unfinished, in the journal.
3. Write the flags. A run first writes each to its result, so that it can later tell them from others'.
4. Add a row to HISTORY, and remove the mark.
"""

import contextlib
import dataclasses
import itertools
import json
import logging
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import rfijax
from rfijax import arguments
from rfijax.formats.casa import flagversions, identity, journal, starts, table_edits, tables
from rfijax.formats.casa.flagversions import Flags, Versions
from rfijax.formats.observation import file_errors

_log = logging.getLogger(__name__)

_UNIX_EPOCH = 40587 * 86400  # in seconds of modified Julian date


@dataclasses.dataclass(frozen=True)
class Restored:
    version: str  # the one now in the Measurement Set
    backup: str  # the one that holds the flags it replaced
    cleared: int  # how many samples of FLAG lost their flag
    flagged: int  # and how many got one


def restore(path: str | os.PathLike[str], version: str | None = None) -> Restored:
    """Put a saved version's FLAG and FLAG_ROW back into a Measurement Set, after saving the present ones.

    Args:
        path: the Measurement Set.
        version: a version's name. By default, the flags as they were before the last run of rfijax that has not been
            undone, so that each call goes back one run.
    """
    path = arguments.stored("path", path)
    with file_errors(path):
        if not flagversions.list_versions(path):
            raise ValueError("has no saved flags")
        with contextlib.closing(tables.Reader(path)) as ms:
            ms.check_stored(["FLAG", "FLAG_ROW"])
            with _taken(ms) as taken:
                return _restore(taken, _chosen(path, taken.journal, version))


@dataclasses.dataclass(frozen=True)
class _Taken:
    """A Measurement Set that this thread has to itself."""

    ms: tables.Reader
    editor: table_edits.Editor
    history: Path | None  # None if it has no sound one of its own
    versions: Versions
    journal: journal.Journal

    def save_present(self, prefix: str, comment: str) -> str:
        return self.versions.save(self.ms, prefix, comment, self.journal.stamp, self.journal.runs)

    def put(self, saved: Flags) -> None:
        for rows, shape in flagversions.row_pieces(self.ms):
            self.editor.write_flags(rows, saved.flags(rows, shape))
        self.editor.write_row_flags(saved.row_flags())

    def finish(self, message: str, settings: Mapping[str, Any]) -> None:
        self.editor.commit()
        row = _history_row(message, {**settings, identity.NOTE: self.journal.stamp.set_id})
        written = self.editor.append(self.history, row) if self.history else set()
        journal.finish(self.ms.path, noted=written >= set(identity.HISTORY_COLUMNS))


class Run:
    """A run that flags in place. Nothing is written before its first flags are."""

    def __init__(
        self, taken: _Taken, start: starts.Start, selected: np.ndarray, summary: str, stack: contextlib.ExitStack
    ) -> None:
        self._taken, self._start, self._selected, self._summary, self._stack = taken, start, selected, summary, stack
        self._result: table_edits.Editor | None = None
        self.source = start.flags  # the flags from which it starts, whatever it has written since
        self.backup: str | None = None  # the version that holds them
        self.replaced: str | None = None  # the version that holds the flags that it found, if they were others

    def write(self, rows: np.ndarray, cells: np.ndarray) -> None:
        self._result = self._result or self._begin()
        cells = self._taken.ms.storable(rows, cells)
        self._result.write_flags(rows, cells)
        self._taken.editor.write_flags(rows, cells)

    def finish(self, settings: Mapping[str, Any]) -> None:
        if self._result:
            self._result.commit()
            versions = {"backup": self.backup} | ({"replaced": self.replaced} if self.replaced else {})
            self._taken.finish(f"flagged {self._summary}", {**settings, **versions})

    def _begin(self) -> table_edits.Editor:
        taken, start = self._taken, self._start
        ms, versions, stamp, resumed = taken.ms, taken.versions, taken.journal.stamp, taken.journal.unfinished
        if start.flags is not ms:
            prefix = "before_resume" if resumed else "before_redo"
            self.replaced = taken.save_present(prefix, f"before flagging again {self._summary}")
            if resumed:
                message = (
                    "%s: the last change did not finish, so this run starts again; the flags found are saved as %s"
                )
                _log.warning(message, ms.path, self.replaced)
        backup = start.backup or versions.save(
            start.flags, flagversions.BEFORE_FLAGGING, f"before flagging {self._summary}", stamp, start.runs
        )
        self.source = self._stack.enter_context(versions.open(backup))
        result, editor = self._stack.enter_context(versions.new_result(self._selected, stamp))
        runs = (*start.runs, flagversions.Run(backup, result))
        journal.begin(ms.path, taken.journal, journal.Change(backup, self.replaced, result), runs)
        self.backup = backup
        if self.replaced:
            taken.put(self.source)
        return editor


@contextlib.contextmanager
def running(ms: tables.Reader, selected: np.ndarray, settings: Mapping[str, Any], *, redo: bool) -> Iterator[Run]:
    """Take the Measurement Set for a run on the rows `selected`, which is finished if the body ends without error."""
    summary = f"with {settings['method']} at sensitivity {settings['sensitivity']:g}"
    with contextlib.ExitStack() as stack:
        with file_errors(ms.path):
            taken = stack.enter_context(_taken(ms))
            run = Run(
                taken, starts.find(taken.versions, taken.journal, selected & redo, stack), selected, summary, stack
            )
        yield run
        with file_errors(ms.path):
            run.finish({**settings, "redo": redo})
            stack.close()


@contextlib.contextmanager
def _taken(ms: tables.Reader) -> Iterator[_Taken]:
    flagversions.check_writable(ms.path)
    history = _history(ms)
    with table_edits.editing(ms, *filter(None, [history])) as editor:
        versions = Versions(ms)
        editor.lock_again()
        yield _Taken(ms, editor, history, versions, journal.read(versions))


def _history(ms: tables.Reader) -> Path | None:
    if not (history := ms.subtable("HISTORY")):
        return None
    if not any(history.is_relative_to(home) for home in (ms.path.resolve(), *(part.path for part in ms.parts))):
        _log.warning("%s: its HISTORY table gets no row, since it is a link to %s", ms.path, history)
        return None
    try:
        with contextlib.closing(tables.Reader(history)) as reader:
            reader.check_stored(reader.table.colnames())
    except (ValueError, EOFError) as error:
        _log.warning("%s: its HISTORY table is damaged, and gets no row: %s", ms.path, error)
        return None
    return history


def _chosen(path: Path, recorded: journal.Journal, version: str | None) -> str:
    names, chosen = flagversions.list_versions(path), recorded.backup if version is None else version
    if chosen is not None and chosen in names:
        return chosen
    if version is not None:
        problem = f"has no flag version '{version}'"
    elif recorded.follows_another:
        problem = "its flag versions were saved from another Measurement Set, or before this one was changed"
    else:
        problem = "has no run of rfijax left to undo"
    raise ValueError(f"{problem}; choose a version from {', '.join(names)}")


def _restore(taken: _Taken, version: str) -> Restored:
    ms, cleared, flagged = taken.ms, 0, 0
    with taken.versions.open(version) as saved:
        backup = taken.save_present("before_restore", f"before restoring {version}")
        for rows, shape in flagversions.row_pieces(ms):
            old, new = ms.flags(rows, shape), ms.storable(rows, saved.flags(rows, shape))
            cleared, flagged = cleared + int(np.count_nonzero(old & ~new)), flagged + int(np.count_nonzero(new & ~old))
        if (runs := taken.versions.runs_in(saved)) is None:
            runs = tuple(itertools.takewhile(lambda run: run.backup != version, taken.journal.runs))
        journal.begin(ms.path, taken.journal, journal.Change(version, backup), runs)
        taken.put(saved)
    taken.finish(f"restored flag version {version}", {"version": version, "backup": backup})
    return Restored(version, backup, cleared, flagged)


def _history_row(message: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "TIME": time.time() + _UNIX_EPOCH,
        "OBSERVATION_ID": 0,
        "PRIORITY": "NORMAL",
        "APPLICATION": "rfijax",
        "ORIGIN": f"rfijax {rfijax.__version__}",
        "MESSAGE": f"rfijax {rfijax.__version__} {message}".encode(errors="replace").decode(),
        "CLI_COMMAND": [""],
        "APP_PARAMS": [f"{name}={json.dumps(value, default=str)}" for name, value in settings.items()],
    }

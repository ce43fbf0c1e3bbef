"""Which runs of rfijax a Measurement Set's flags hold, and whether the last change finished.

A change first writes the journal as it will be afterwards, to RFIJAX_UNFINISHED, and last renames that to RFIJAX_RUNS.
The first line names the version from which the change started, and the second is JSON. Format 1 had only the first
line, and no RFIJAX_RUNS.
"""

import dataclasses
import json
import logging
import uuid
from pathlib import Path

from rfijax.formats import durable
from rfijax.formats.casa import flagversions
from rfijax.formats.casa.flagversions import Run, Versions
from rfijax.formats.casa.identity import Stamp

_log = logging.getLogger(__name__)

_FINISHED = "RFIJAX_RUNS"


@dataclasses.dataclass(frozen=True)
class Change:
    """A run or a restore. Whenever it stops, each flag that it leaves is in one of these tables."""

    start: str  # the version that it restores, or from which it flags
    replaced: str | None = None  # the version of the flags that it found, if they were others
    result: str | None = None  # what a run has written so far


@dataclasses.dataclass(frozen=True)
class Journal:
    stamp: Stamp
    notes: int = 0  # the rows of HISTORY that are known to name the set
    runs: tuple[Run, ...] = ()  # oldest first, with an unfinished one
    unfinished: Change | None = None
    follows_another: bool = False  # whether the folder holds the journal of another set

    @property
    def backup(self) -> str | None:
        """The version to which `restore` goes back."""
        if self.unfinished:
            return self.unfinished.start
        return self.runs[-1].backup if self.runs else None


def read(versions: Versions) -> Journal:
    """The set's journal, without the runs whose tables have been deleted."""
    path, identity = versions.ms.path, versions.identity
    folder, blank = flagversions.folder(path), Journal(identity.stamp(uuid.uuid4().hex))
    mark, finished = (_lines(folder / name) for name in (flagversions.UNFINISHED, _FINISHED))
    if not (lines := mark[1:] or finished[1:]):
        journal = dataclasses.replace(blank, runs=versions.first_format_runs())
    else:
        try:
            journal = _parsed(lines[0], is_finished=not mark[1:])
        except (json.JSONDecodeError, KeyError, TypeError):
            _log.warning("%s: the list of runs in %s is damaged, so all its flags count as given", path, folder)
            return blank
        if not identity.fits(journal.stamp) or identity.notes[journal.stamp.set_id] < journal.notes:
            return dataclasses.replace(blank, follows_another=True)
    change = journal.unfinished
    if len(mark) == 1 and versions.fits(mark[0]):
        change = Change(mark[0])
    if change and not versions.has(*dataclasses.astuple(change)):
        change = None
    return Journal(identity.stamp(journal.stamp.set_id), journal.notes, versions.intact(journal.runs), change)


def begin(path: Path, journal: Journal, change: Change, runs: tuple[Run, ...]) -> None:
    """Mark `change` as unfinished. Once it is finished, the flags will hold `runs`."""
    record = {
        "format_version": flagversions.FORMAT_VERSION,
        "stamp": dataclasses.asdict(journal.stamp),
        "notes": journal.notes,
        "change": dataclasses.asdict(change),
        "runs": list(map(dataclasses.asdict, runs)),
    }
    _write(flagversions.folder(path) / flagversions.UNFINISHED, change.start, record)


def finish(path: Path, *, noted: bool) -> None:
    """Remove the mark. `noted` says that the change has added its row to HISTORY."""
    mark = flagversions.folder(path) / flagversions.UNFINISHED
    if noted:
        start, line = _lines(mark)
        record = json.loads(line)
        _write(mark, start, record | {"notes": record["notes"] + 1})
    mark.replace(mark.with_name(_FINISHED))
    durable.sync(mark.parent)


def _parsed(line: str, *, is_finished: bool) -> Journal:
    record = json.loads(line)
    flagversions.check_format(record["format_version"], "its list of runs is")
    runs = tuple(Run(**run) for run in record["runs"])
    return Journal(Stamp(**record["stamp"]), record["notes"], runs, None if is_finished else Change(**record["change"]))


def _lines(path: Path) -> list[str]:
    return path.read_text(errors="replace").splitlines() if path.exists() else []


def _write(path: Path, start: str, record: dict[str, object]) -> None:
    with durable.staged(path) as draft:
        draft.write_text(f"{start}\n{json.dumps(record)}\n")

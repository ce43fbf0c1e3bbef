"""The flags from which a run starts: the present ones, less those of an unfinished change and of the runs it redoes."""

import contextlib
import dataclasses
import logging

import numpy as np

from rfijax.formats.casa import flagversions, ownership
from rfijax.formats.casa.flagversions import Flags, Run, Versions
from rfijax.formats.casa.journal import Change, Journal

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Start:
    flags: Flags
    runs: tuple[Run, ...]  # those whose flags it still holds
    backup: str | None = None  # a run's backup that holds just these flags, if there is one


def find(versions: Versions, journal: Journal, redone: np.ndarray, stack: contextlib.ExitStack) -> Start:
    """Each row in `redone`, bool [row], loses the flags of the last run that selected it. `stack` keeps tables open."""
    ms = versions.ms
    flags: Flags = ms
    runs, undone, doubts = list(journal.runs), [], []
    later = np.zeros(ms.rows, bool)  # the rows that a later run selected

    if (change := journal.unfinished) and (change.result or change.replaced):
        trace, every_row = _trace(versions, change, stack), np.ones(ms.rows, bool)
        doubts.append(ownership.survey(ms, flags, trace, every_row))
        flags = ownership.TakenBack(ms, flags, trace, doubts[-1], every_row)
        if trace.result:
            undone.append(runs.pop())
            later = trace.result.row_flags()
    elif change:
        message = (
            "%s: an older rfijax did not finish, and kept no record of its flags, so they stay; %s has none of them"
        )
        _log.warning(message, ms.path, change.start)

    for run in runs[::-1]:
        if not (redone & ~later).any():
            break
        trace = _trace(versions, Change(run.backup, result=run.result), stack)
        selected = trace.result.row_flags() if trace.result else np.ones(ms.rows, bool)
        last, later = selected & ~later, later | selected
        if not (taken := last & redone).any():
            continue
        doubts.append(ownership.survey(ms, flags, trace, last))
        if doubts[-1] and not trace.result:
            raise ValueError(
                "was flagged by an older rfijax, which kept no record of its own flags; "
                f"leave out --redo, or first run `rfijax restore --version {run.backup}`, which drops all later flags"
            )
        flags = ownership.TakenBack(ms, flags, trace, doubts[-1], taken)
        undone.append(run)
        if np.array_equal(taken, selected):
            runs.remove(run)

    if any(doubts):
        message = (
            "%s: others have set flags since rfijax did. Those stay, and so do its own in the same channels or rows"
        )
        _log.warning(message, ms.path)
    for run in undone[::-1]:
        saved = stack.enter_context(versions.open(run.backup))
        if flagversions.are_equal(ms, flags, saved):
            return Start(saved, journal.runs[: journal.runs.index(run)], run.backup)
    return Start(flags, tuple(runs))


def _trace(versions: Versions, change: Change, stack: contextlib.ExitStack) -> ownership.Trace:
    return ownership.Trace(
        stack.enter_context(versions.open(change.start)),
        stack.enter_context(versions.open(change.replaced)) if change.replaced else None,
        stack.enter_context(versions.open(change.result)) if change.result else None,
    )

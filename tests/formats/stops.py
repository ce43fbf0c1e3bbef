"""Stops real processes in the middle of changing a Measurement Set, and checks what they leave.

Run as a program, since it forks: python -m tests.formats.stops FOLDER LAYOUT TRIALS
"""

import logging
import os
import random
import resource
import shutil
import signal
import sys
import traceback
from pathlib import Path

import numpy as np
from casacore import tables

import rfijax
from rfijax.formats.casa import flagversions, probe
from tests.formats.samples import Brightest, cells, grid_rows, stored_by, tiled, write_ms, write_multi_ms

CHANGES = {
    "flag": lambda path: rfijax.flag_file(path, method=Brightest()),
    "resume": lambda path: rfijax.flag_file(path, method=Brightest()),
    "redo": lambda path: rfijax.flag_file(path, method=Brightest(), redo=True),
    "restore": lambda path: rfijax.restore(path),
}
_WRITING = {"pwrite", "write", "replace", "rename", "unlink", "fsync", "mkdir", "rmdir", "sendfile", "putcol", "close"}


def write(path, layout):
    scans = [grid_rows(3, SCAN_NUMBER=scan, DATA_DESC_ID=scan % 2) for scan in range(4)]
    rows = [row for scan in scans for row in scan]
    if layout == "multi":
        return write_multi_ms(path, rows[:18], rows[18:], channels=(8, 3), managers=tiled())
    if layout == "direct":  # FLAG lies in the same buckets as the other columns
        columns = [tables.makearrcoldesc("FLAG", False, shape=[8, 2], options=5)]
        managers = [stored_by("StandardStMan", "FLAG", "FLAG_ROW", "TIME", BUCKETSIZE=128)]
        return write_ms(path, rows, (8, 8), columns=columns, managers=managers)
    return write_ms(path, rows, (8, 3), managers={"tiled": tiled(), "standard": ()}[layout])


def flags_of(path):
    return np.concatenate([*cells(path, "FLAG"), cells(path, "FLAG_ROW")], axis=None)


class Case:
    """One change to a Measurement Set, ready to be tried again and again."""

    def __init__(self, folder, layout, change):
        self.change, self.model, self.path = CHANGES[change], folder / "model", folder / "work" / "a.ms"
        self.model.mkdir(parents=True)
        path = write(self.model / "a.ms", layout)
        self.data, self.original = cells(path, "DATA"), flags_of(path)
        self.reset()
        CHANGES["flag"](self.path)
        self.flagged = flags_of(self.path)
        assert (self.flagged != self.original).any()
        if change != "flag":
            CHANGES["flag"](path)
            with tables.table(str(path), readonly=False, ack=False) as table:
                table.putcell("FLAG_ROW", 1, True)
                table.putcell("FLAG", 30, table.getcell("FLAG", 30) | True)
        if change == "resume":
            (flagversions.folder(path) / "RFIJAX_RUNS").rename(flagversions.folder(path) / flagversions.UNFINISHED)
        if change in ("resume", "redo"):
            self.reset()
            self.change(self.path)
            self.flagged = flags_of(self.path)
        self.before, self.history = flags_of(path), len(cells(path / "HISTORY", "MESSAGE"))
        self.wanted = self.original if change == "restore" else self.flagged

    def reset(self):
        shutil.rmtree(self.path.parent, ignore_errors=True)
        shutil.copytree(self.model, self.path.parent, symlinks=True)

    def start(self, prepare):
        """Fork a process that calls `prepare` and makes the change."""
        if child := os.fork():
            return child
        status = 1
        try:
            prepare()
            self.change(self.path)
            status = 0
        except (rfijax.RfijaxError, KeyboardInterrupt):
            status = 3
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def check(self, restore_first):
        path = self.path
        np.testing.assert_equal(cells(path, "DATA"), self.data)
        history, now = cells(path / "HISTORY", "MESSAGE"), flags_of(path)
        assert len(history) - self.history in (0, 1)
        finished = len(history) > self.history and not flagversions.unfinished(path)
        if finished:
            np.testing.assert_array_equal(now, self.wanted)
        elif not restore_first:
            self.change(path)
            np.testing.assert_array_equal(flags_of(path), self.wanted)
            assert cells(path / "HISTORY", "MESSAGE")[:-1] == history
            assert not list(path.parent.rglob(".rfijax-lock")), "a killed run's draft was left"
        saved = [flags_of(flagversions.folder(path) / f"flags.{name}") for name in flagversions.list_versions(path)]
        assert any((flags == self.before).all() for flags in [flags_of(path), *saved]), "flags were lost"
        if saved:
            rfijax.restore(path, "before_rfijax_1")
        np.testing.assert_array_equal(flags_of(path), self.original)


def at_step(count, action):
    """Call `action` just before this process's `count`th call that writes. Returns the list of those made so far."""
    steps = []

    def watch(frame, event, function):
        name = function.__name__ if event == "c_call" else frame.f_code.co_name if event == "call" else None
        if name in _WRITING:
            steps.append(name)
            if len(steps) == count:
                action()

    sys.setprofile(watch)
    return steps


def steps_of(case):
    case.reset()
    steps = at_step(0, None)
    case.change(case.path)
    sys.setprofile(None)
    return len(steps)


def main(folder, layout, trials):
    logging.disable()
    probe.check = lambda path: None  # each fork would start a process of its own for it
    rng, stopped = random.Random(layout), 0
    stops = {
        "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "interrupt": lambda: os.kill(os.getpid(), signal.SIGINT),
        "full disk": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (rng.choice([0, 100, 3000]),) * 2),
    }
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for change in CHANGES:
        case = Case(Path(folder) / change, layout, change)
        steps = steps_of(case)
        for trial in range(int(trials)):
            name, count = rng.choice([*stops, "kill"]), 1 + int((trial + rng.random()) * steps / int(trials))
            print(change, name, "at step", count, flush=True)
            case.reset()
            _, status = os.waitpid(case.start(lambda: at_step(count, stops[name])), 0)  # noqa: B023
            assert os.waitstatus_to_exitcode(status) != 1, "a traceback"
            stopped += status != 0
            case.check(restore_first=rng.random() < 0.3)
    assert stopped >= 3 * int(trials)


if __name__ == "__main__":
    main(*sys.argv[1:])

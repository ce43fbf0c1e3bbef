import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from casacore import tables

import rfijax
from rfijax import RfijaxError
from rfijax.formats import durable, open_observation
from tests.formats.samples import (
    Threshold,
    cells,
    expected_flags,
    grid_rows,
    snapshot,
    stored_by,
    tiled,
    write_ms,
    write_multi_ms,
)

ROOT = Path(__file__).parents[2]
SETTINGS = {"method": "none", "sensitivity": 1}


@pytest.fixture
def path(tmp_path):
    return write_ms(tmp_path / "a.ms", grid_rows(), managers=tiled())


def python(code, *arguments):
    command = [sys.executable, "-uc", code, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT)


@pytest.mark.parametrize("layout", ["multi", "direct"])
def test_a_change_that_is_stopped_anywhere_loses_nothing(tmp_path, layout):
    command = [sys.executable, "-m", "tests.formats.stops", tmp_path, layout, "6"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-100:] + done.stderr


def test_of_a_tiled_set_only_the_flags_tiles_the_lock_and_history_are_written(path):
    """casacore empties a header before it writes it again, which is the moment at which a kill ruins a table."""
    before = {file: file.stat().st_mtime_ns for file in path.rglob("table.*")}
    rfijax.flag_file(path, method=Threshold())
    written = [file for file, time in before.items() if file.stat().st_mtime_ns != time]
    with tables.table(str(path), ack=False) as table:
        tiles = path / f"table.f{table.getdminfo('FLAG')['SEQNR']}_TSM1"
    assert {file for file in written if file.parent.name != "HISTORY"} == {tiles, path / "table.lock"}


@pytest.mark.parametrize(
    "holder",
    [
        "held = tables.table(path, readonly=False, lockoptions='permanent', ack=False)",
        "held = tables.table(path, lockoptions='usernoread', ack=False)",
        "held = tables.table(path + '/HISTORY', ack=False)",
        "opened = open_observation(path); held = opened.__enter__().updating({SETTINGS}, redo=False); held.__enter__()",
    ],
)
def test_a_set_that_another_process_holds_is_refused(path, holder):
    rfijax.flag_file(path, method=Threshold())
    imports = "import sys; from casacore import tables; from rfijax.formats import open_observation; path = sys.argv[1]"
    method = Threshold()
    with python(f"{imports}; {holder.replace('{SETTINGS}', repr(SETTINGS))}; print(); input()", path) as other:
        other.stdout.readline()
        before = snapshot(path.parent)
        for change in (lambda: rfijax.flag_file(path, method=method), lambda: rfijax.restore(path)):
            with pytest.raises(RfijaxError, match="locked by another process"):
                change()
        assert not method.seen
        rfijax.flag_file(path, method=method, dry_run=True)
        assert snapshot(path.parent) == before
        other.communicate("\n")
    rfijax.restore(path)


@pytest.mark.parametrize("managers", [tiled(), ()])
def test_the_lock_lasts_the_whole_run(tmp_path, managers):
    path = write_multi_ms(tmp_path / "a.ms", grid_rows(), grid_rows(SCAN_NUMBER=1), managers=managers)
    rfijax.flag_file(path, method=Threshold())
    probe = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+b'), fcntl.LOCK_SH | fcntl.LOCK_NB, 1)"
    with open_observation(path) as observation, observation.updating(SETTINGS, redo=True) as update:
        for block in observation.blocks(1):
            update.write(block.place, block.flags)
        found = subprocess.run(
            [sys.executable, "-Sc", probe, path / "SUBMSS/0.ms/table.lock"], capture_output=True, text=True
        )
        assert "BlockingIOError" in found.stderr
        with pytest.raises(RfijaxError, match="locked by another rfijax"):
            rfijax.flag_file(path, method=Threshold())


@pytest.mark.parametrize("managers", [tiled(), ()])
def test_a_set_that_the_caller_has_open_shows_the_new_flags(tmp_path, managers):
    path = write_ms(tmp_path / "a.ms", grid_rows(), managers=managers)
    expected = expected_flags(path)
    with tables.table(str(path), ack=False) as mine, tables.table(str(path / "HISTORY"), ack=False) as history:
        old = mine.getcol("FLAG")
        rfijax.flag_file(path, method=Threshold())
        np.testing.assert_array_equal(mine.getcol("FLAG"), expected)
        rfijax.restore(path)
        np.testing.assert_array_equal(mine.getcol("FLAG"), old)
        assert len(history.getcol("MESSAGE")) == 2


@pytest.mark.parametrize("managers", [tiled((2, 8, 18)), ()])
def test_a_program_that_has_lost_its_lock_does_not_write_stale_flags_back(tmp_path, managers):
    path = write_ms(tmp_path / "a.ms", grid_rows(), managers=managers)
    expected = np.array(expected_flags(path))
    expected[0] = True
    code = (
        "import sys; from casacore import tables\n"
        "table = tables.table(sys.argv[1], readonly=False, ack=False); table.getcell('FLAG', 0); table.unlock()\n"
        "open(sys.argv[1] + '/table.lock').close(); print(); input()\n"  # as copying the folder does
        "table.putcell('FLAG', 0, table.getcell('FLAG', 0) | True); table.close()"
    )
    with python(code, path) as other:
        other.stdout.readline()
        rfijax.flag_file(path, method=Threshold())
        other.communicate("\n")
    np.testing.assert_array_equal(cells(path, "FLAG"), expected)


@pytest.mark.parametrize(
    ("link", "managers", "changed"),
    [
        (os.link, tiled(), "copy"),
        (os.link, (), "a"),
        (os.symlink, (), "copy"),
        (os.symlink, [stored_by("TiledShapeStMan", "DATA", "FLAG", DEFAULTTILESHAPE=[2, 3, 5])], "copy"),
    ],
)
def test_a_copy_made_of_links_is_changed_alone(tmp_path, link, managers, changed):
    path = write_ms(tmp_path / "a.ms", grid_rows(), managers=managers)
    copy = shutil.copytree(path, tmp_path / "copy.ms", copy_function=link)
    mine, other = (copy, path) if changed == "copy" else (path, copy)
    old, expected, before = cells(path, "FLAG"), expected_flags(path), snapshot(other)
    rfijax.flag_file(mine, method=Threshold())
    np.testing.assert_array_equal(cells(mine, "FLAG"), expected)
    assert snapshot(other) == before
    rfijax.restore(mine)
    np.testing.assert_array_equal(cells(mine, "FLAG"), old)
    assert len(cells(mine / "HISTORY", "MESSAGE")) == 2
    assert snapshot(other) == before


@pytest.mark.parametrize("part", ["..", ".", "table.f0", "HISTORY/table.f0"])
def test_a_read_only_set_is_refused_before_any_work(path, part):
    (path / part).chmod(0o555)
    before, method = snapshot(path.parent), Threshold()
    with pytest.raises(RfijaxError, match="is read-only"):
        rfijax.flag_file(path, method=method)
    assert not method.seen
    rfijax.flag_file(path, method=method, dry_run=True)
    assert snapshot(path.parent) == before
    (path / part).chmod(0o755)


@pytest.mark.skipif(os.geteuid() != 0, reason="only the superuser can become another user")
def test_another_users_set_is_refused_but_can_be_read():
    code = (
        "import os, sys, rfijax.formats, casacore.tables; os.setuid(65534)\n"
        "with rfijax.formats.open_observation(sys.argv[1]) as observation:\n"
        "    print(len(list(observation.blocks())))\n"
        f"    try: observation.updating({SETTINGS}, redo=False).__enter__()\n"
        "    except rfijax.RfijaxError as error: print(error)"
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        with python(code, write_ms(Path(folder) / "a.ms", grid_rows())) as other:
            blocks, refusal = other.communicate()[0].splitlines()
    assert blocks == "1"
    assert "is read-only" in refusal


def test_reading_creates_no_lock_file(path):
    expected = expected_flags(path)
    for lock in path.rglob("table.lock"):
        lock.unlink()
    before = {part: part.stat().st_mtime_ns for part in (path, *path.rglob("*"))}
    rfijax.flag_file(path, method=Threshold(), dry_run=True)
    rfijax.flag_file(path, method=Threshold(), output=path.parent)
    copy = rfijax.apply(path)
    assert {part: part.stat().st_mtime_ns for part in (path, *path.rglob("*"))} == before
    rfijax.flag_file(path, method=Threshold())
    for flagged in (path, copy):
        np.testing.assert_array_equal(cells(flagged, "FLAG"), expected)


def test_drafts_are_removed_once_their_writer_is_dead(tmp_path):
    code = (
        "import pathlib, sys; from rfijax.formats.durable import staged\n"
        "with staged(pathlib.Path(sys.argv[1])) as draft: draft.touch(); print(draft); input()"
    )
    elsewhere, ancient = (tmp_path / f".rfijax-{name}.partial" for name in ("elsewhere", "ancient"))
    for folder in (elsewhere, ancient):
        folder.mkdir()
    os.utime(ancient, (0, 0))
    with python(code, tmp_path / "theirs") as other:
        theirs = Path(other.stdout.readline().strip())
        with durable.staged(tmp_path / "mine") as draft:
            draft.touch()
        assert theirs.exists()
        other.kill()
    with durable.staged(tmp_path / "mine") as draft:
        draft.touch()
    assert set(tmp_path.iterdir()) == {elsewhere, tmp_path / "mine"}

"""A redo or a resumed run takes back rfijax's own flags, in its selection and its set, and nothing else."""

import itertools
import shutil

import numpy as np
import pytest
from casacore import tables

import rfijax
from rfijax import RfijaxError
from rfijax.formats.casa import table_edits
from tests.formats.samples import SPIKE, Threshold, cells, grid_rows, snapshot, stop_half_way, tiled, write_ms

BASELINES = list(itertools.combinations(range(4), 2))
ROWS = [
    row | {"TIME": row["TIME"] + 10 * scan}
    for scan in (1, 2)
    for row in grid_rows(4, BASELINES, SCAN_NUMBER=scan, FIELD_ID=scan - 1)
]
FIRST, SECOND, SCAN, TIME = (
    np.array([row[name] for row in ROWS]) for name in ("ANTENNA1", "ANTENNA2", "SCAN_NUMBER", "TIME")
)
DEAF = {"method": Threshold(), "sensitivity": 0.001}  # finds nothing, so a redo leaves only what it did not take back


def write(path, seed=0):
    """Its interference fills channel 5, one time step and one baseline, where a flag by hand leaves no trace."""
    with tables.table(str(write_ms(path, ROWS, seed=seed, managers=tiled())), readonly=False, ack=False) as table:
        data = table.getcol("DATA")
        data[:, 5] = data[TIME[6] == TIME] = data[(FIRST == 0) & (SECOND == 1)] = SPIKE
        table.putcol("DATA", data)
        table.putcol("FLAG", table.getcol("FLAG").all(2, keepdims=True) | np.zeros(2, bool))
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write(tmp_path_factory.mktemp("model") / "a.ms")


@pytest.fixture
def path(model, tmp_path):
    return shutil.copytree(model, tmp_path / "a.ms")


def flags_of(path):
    return np.array(cells(path, "FLAG"))


def by_hand(path, *where):
    with tables.table(str(path), readonly=False, ack=False) as table:
        flags = table.getcol("FLAG")
        flags[where] = True
        table.putcol("FLAG", flags)


@pytest.mark.parametrize(
    ("where", "untouched"),
    [
        ((FIRST == 0,), (FIRST != 0,)),
        ((FIRST == 0, slice(None), 1), (FIRST != 0,)),
        ((TIME[12] == TIME,), (~np.isin(TIME, TIME[[6, 12]]) & (SECOND != 1),)),
        ((slice(None), slice(4, 6)), ((TIME[6] != TIME) & (SECOND != 1), slice(0, 3))),
    ],
    ids=["antenna", "correlation", "time", "channels"],
)
def test_a_redo_keeps_what_was_flagged_by_hand(path, where, untouched, caplog):
    original = flags_of(path)
    rfijax.flag_file(path, method=Threshold())
    by_hand(path, *where)
    assert (flags_of(path)[untouched] != original[untouched]).any()
    preview = rfijax.flag_file(path, **DEAF, redo=True, dry_run=True)
    summary = rfijax.flag_file(path, **DEAF, redo=True)
    flags = flags_of(path)
    assert flags[where].all()
    np.testing.assert_array_equal(flags[untouched], original[untouched])
    assert preview.flagged_before == summary.flagged_before == flags.sum()
    assert "others have set flags" in caplog.text
    rfijax.restore(path)
    np.testing.assert_array_equal(flags_of(path), flags)


def test_a_redo_does_not_bring_back_a_flag_that_was_cleared_by_hand(path):
    by_hand(path, 3)
    rfijax.flag_file(path, method=Threshold())
    with tables.table(str(path), readonly=False, ack=False) as table:
        table.putcell("FLAG", 3, np.zeros((8, 2), bool))
    rfijax.flag_file(path, **DEAF, redo=True)
    assert not flags_of(path)[3].any()


@pytest.mark.parametrize("runs", [[{}], [{"fields": 0}, {"fields": 1}]], ids=["one run", "a run a field"])
def test_a_redo_acts_on_its_selection_alone(path, runs):
    original = flags_of(path)
    for selection in runs:
        rfijax.flag_file(path, method=Threshold(), **selection)
    expected = np.where(SCAN[:, None, None] == 1, original, flags_of(path))
    rfijax.flag_file(path, **DEAF, redo=True, scans=1)
    np.testing.assert_array_equal(flags_of(path), expected)
    assert (expected != original).any()
    rfijax.flag_file(path, **DEAF, redo=True)
    np.testing.assert_array_equal(flags_of(path), original)


def test_a_resumed_run_keeps_what_was_flagged_meanwhile(path, caplog):
    twin = shutil.copytree(path, path.with_name("twin.ms"))
    stop_half_way(path)
    for each in (path, twin):
        by_hand(each, FIRST == 0)
    found = flags_of(path)
    assert (found != flags_of(twin)).any()
    rfijax.flag_file(path, **DEAF)
    np.testing.assert_array_equal(flags_of(path), flags_of(twin))
    assert "saved as before_resume_1" in caplog.text
    rfijax.restore(path, "before_resume_1")
    np.testing.assert_array_equal(flags_of(path), found)


def test_a_run_completes_a_restore_that_was_stopped(path, monkeypatch):
    rfijax.flag_file(path, method=Threshold())
    flagged, forward = flags_of(path), rfijax.restore(path).backup
    write_flags = table_edits.Editor.write_flags

    def stop_in_the_set(editor, rows, flags):
        if editor._reader.path == path:
            write_flags(editor, rows[:20], flags[:20])
            raise KeyboardInterrupt
        write_flags(editor, rows, flags)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(table_edits.Editor, "write_flags", stop_in_the_set)
        rfijax.restore(path, forward)
    rfijax.flag_file(path, **DEAF)
    np.testing.assert_array_equal(flags_of(path), flagged)


@pytest.mark.parametrize(("seed", "finished"), [(0, True), (1, True), (1, False)])
def test_a_new_set_of_the_same_name_and_rows_keeps_its_own_flags(path, seed, finished):
    by_hand(path, SECOND == 3)
    if finished:
        rfijax.flag_file(path, method=Threshold())
    else:
        stop_half_way(path)
    shutil.rmtree(path)
    by_hand(write(path, seed), slice(None), 5)  # all of which the old run had flagged too
    own, before = flags_of(path), snapshot(path.parent)
    for version in [None, "before_rfijax_1"] if seed else [None]:
        with pytest.raises(RfijaxError, match="another Measurement Set"):
            rfijax.restore(path, version)
    assert snapshot(path.parent) == before
    rfijax.flag_file(path, **DEAF, redo=finished)
    np.testing.assert_array_equal(flags_of(path), own)


def test_a_set_that_was_calibrated_in_place_is_still_known(path):
    original = flags_of(path)
    rfijax.flag_file(path, method=Threshold())
    with tables.table(str(path), readonly=False, ack=False) as table:
        table.putcol("DATA", 2 * table.getcol("DATA"))
    rfijax.restore(path)
    np.testing.assert_array_equal(flags_of(path), original)


@pytest.mark.parametrize("lost", ["flags.before_rfijax_1/table.dat", "RFIJAX_RESULT_1/table.dat", "RFIJAX_RUNS"])
def test_without_its_record_a_run_is_not_taken_back(path, lost):
    rfijax.flag_file(path, method=Threshold())
    flagged = flags_of(path)
    (path.with_name("a.ms.flagversions") / lost).unlink()
    rfijax.flag_file(path, **DEAF, redo=True)
    np.testing.assert_array_equal(flags_of(path), flagged)

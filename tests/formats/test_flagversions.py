import json
import resource
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from casacore import tables

import rfijax
from rfijax import RfijaxError
from rfijax.cli.main import main
from rfijax.formats.casa.flagversions import list_versions
from tests.formats.samples import Brightest, Threshold, cells, grid_rows, snapshot, stop_half_way, write_ms

OWN = ("RFIJAX_RUNS", "RFIJAX_RESULT_1")


@pytest.fixture
def path(tmp_path):
    rows = zip(grid_rows(DATA_DESC_ID=0), grid_rows(DATA_DESC_ID=1, FLAG_ROW=True), strict=True)
    return write_ms(tmp_path / "a.ms", [row for pair in rows for row in pair], channels=(8, 3))


def flags_of(path):
    return cells(path, "FLAG"), cells(path, "FLAG_ROW")


def test_the_backup_has_casas_layout(path):
    original = flags_of(path)
    link = path.with_name("link.ms")
    link.symlink_to(path)
    name = rfijax.flag_file(link, method=Threshold()).backup
    folder = path.with_name("a.ms.flagversions")
    assert {entry.name for entry in folder.iterdir()} == {"FLAG_VERSION_LIST", f"flags.{name}", *OWN}
    assert (folder / "FLAG_VERSION_LIST").read_text().startswith(f"{name} : ")
    np.testing.assert_equal(flags_of(folder / f"flags.{name}"), original)


def test_each_restore_goes_back_one_run_and_loses_nothing(path, capsys):
    original = flags_of(path)
    rfijax.flag_file(path, method=Threshold())
    once = flags_of(path)
    rfijax.flag_file(path, method=Threshold(), sensitivity=100)
    with tables.table(str(path), readonly=False, ack=False) as table:
        table.putcell("FLAG_ROW", 0, True)
    twice = flags_of(path)

    undone = rfijax.restore(path)
    np.testing.assert_equal(flags_of(path), once)
    assert (undone.cleared, undone.flagged) == (np.concatenate(twice[0]).sum() - np.concatenate(once[0]).sum(), 0)
    assert main(["restore", str(path)]) == 0
    np.testing.assert_equal(flags_of(path), original)
    cleared = np.concatenate(once[0]).sum() - np.concatenate(original[0]).sum()
    assert f"restored before_rfijax_1: {cleared} flags cleared and 0 set" in capsys.readouterr().out
    with pytest.raises(RfijaxError, match="no run of rfijax left to undo"):
        rfijax.restore(path)
    rfijax.restore(path, undone.backup)
    np.testing.assert_equal(flags_of(path), twice)
    assert rfijax.restore(path).version == undone.version


def test_other_programs_versions_are_kept_and_restored(path):
    original = flags_of(path)
    folder = path.with_name("a.ms.flagversions")
    folder.mkdir()
    tables.taql(f"select FLAG, FLAG_ROW from '{path}' giving '{folder}/flags.flagdata_1' as plain").close()
    (folder / "FLAG_VERSION_LIST").write_text("flagdata_1 : Flags autosave : by hand")
    with pytest.raises(RfijaxError, match="choose a version from flagdata_1"):
        rfijax.restore(path)
    rfijax.flag_file(path, method=Threshold())
    assert list(list_versions(path)) == ["flagdata_1", "before_rfijax_1"]
    assert list_versions(path)["flagdata_1"] == "Flags autosave : by hand"
    rfijax.restore(path, "flagdata_1")
    np.testing.assert_equal(flags_of(path), original)


def test_an_interrupted_run_is_undone(path):
    original = flags_of(path)
    with pytest.raises(KeyboardInterrupt):
        rfijax.flag_file(path, method=Threshold(fail_at=0))
    assert list(path.parent.iterdir()) == [path]
    stop_half_way(path)
    assert np.concatenate(cells(path, "FLAG")).sum() > np.concatenate(original[0]).sum()
    rfijax.restore(path)
    np.testing.assert_equal(flags_of(path), original)


def test_no_flag_changes_without_a_backup(path):
    original, limits = flags_of(path), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(RfijaxError, match="no room on the disk"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
            rfijax.flag_file(path, method=Threshold())
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    np.testing.assert_equal(flags_of(path), original)


def test_redo_starts_from_the_flags_before_the_last_run(path):
    original = flags_of(path)
    first = rfijax.flag_file(path, method=Brightest(), redo=True)
    once = flags_of(path)
    for _ in range(2):
        again = rfijax.flag_file(path, method=Brightest(), redo=True)
        np.testing.assert_equal(flags_of(path), once)
        assert (again.backup, again.flagged_before) == (first.backup, first.flagged_before)
    before = snapshot(path.parent)
    assert rfijax.flag_file(path, method=Brightest(), redo=True, dry_run=True).flagged_after == first.flagged_after
    assert rfijax.flag_file(path, method=Brightest(), dry_run=True).flagged_after > first.flagged_after
    assert snapshot(path.parent) == before

    rfijax.flag_file(path, method=Threshold(), redo=True)
    rfijax.restore(path, "before_redo_3")
    np.testing.assert_equal(flags_of(path), once)
    rfijax.restore(path)
    np.testing.assert_equal(flags_of(path), original)


def test_an_unfinished_run_does_not_bind_another_set_at_the_same_path(path):
    stop_half_way(path)
    shutil.rmtree(path)
    original = flags_of(write_ms(path, grid_rows()))
    assert rfijax.flag_file(path, method=Threshold()).backup == "before_rfijax_2"
    rfijax.restore(path)
    np.testing.assert_equal(flags_of(path), original)


def test_history_records_the_version_and_settings(path):
    rfijax.flag_file(path, method=Threshold(), sensitivity=2, antennas="0")
    rfijax.restore(path)
    flagged, restored = cells(path / "HISTORY", "MESSAGE")
    assert flagged == f"rfijax {rfijax.__version__} flagged with threshold at sensitivity 2"
    assert restored.endswith("restored flag version before_rfijax_1")
    entries = (entry.split("=", 1) for entry in cells(path / "HISTORY", "APP_PARAMS")[0])
    settings = {name: json.loads(value) for name, value in entries}
    assert settings.items() >= {"level": 100, "antennas": "0", "column": "DATA", "backup": "before_rfijax_1"}.items()
    assert 5.2e9 < cells(path / "HISTORY", "TIME")[0] < 7e9


def test_a_damaged_history_does_not_stop_a_run(path, caplog):
    (path / "HISTORY/table.f0").write_bytes(b"")
    assert rfijax.flag_file(path, method=Threshold()).backup
    assert "HISTORY table is damaged" in caplog.text


def test_the_list_tells_of_an_unfinished_run(path, capsys):
    stop_half_way(path)
    for unfinished in (True, False):
        assert main(["restore", str(path), "--list"]) == 0
        listed = capsys.readouterr()
        assert listed.out.startswith("before_rfijax_1 : ")
        assert ("did not finish" in listed.err) == unfinished
        assert main(["restore", str(path)]) == (0 if unfinished else 1)
        capsys.readouterr()


def test_a_backup_of_format_version_1_is_restored(path):
    """rfijax 0.1.0 saved it from these rows, with every third sample of each cell flagged."""
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / "flagversions_v1.tar.gz") as archive:
        archive.extractall(path.parent, filter="data")
    before = snapshot(path.parent)
    with pytest.raises(RfijaxError, match=r"no record of its own flags; .* `rfijax restore --version before_rfijax_1`"):
        rfijax.flag_file(path, method=Threshold(), redo=True)
    assert snapshot(path.parent) == before

    # That release's mark of an unfinished run does not say whose the flags are, so they stay.
    present = flags_of(path)
    (path.with_name("a.ms.flagversions") / "RFIJAX_UNFINISHED").write_text("before_rfijax_1\n")
    rfijax.flag_file(path, method=Threshold())
    rfijax.restore(path)
    np.testing.assert_equal(flags_of(path), present)

    rfijax.restore(path)
    expected = [np.arange(2 * channels).reshape(-1, 2) % 3 == 0 for channels in (8, 3)] * 18
    np.testing.assert_equal(flags_of(path), (expected, [False, True] * 18))


def test_a_truncated_version_is_refused(path):
    name = rfijax.flag_file(path, method=Threshold()).backup
    next(path.with_name("a.ms.flagversions").glob(f"flags.{name}/*_TSM*")).write_bytes(b"")
    flags = flags_of(path)
    for change in (rfijax.restore, lambda path: rfijax.flag_file(path, method=Threshold(), redo=True)):
        with pytest.raises(RfijaxError, match=f"version {name} is truncated"):
            change(path)
    np.testing.assert_equal(flags_of(path), flags)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda saved: saved.addrows(1), "has 37 rows"),
        (lambda saved: saved.putkeyword("RFIJAX_FORMAT_VERSION", 3), "upgrade rfijax"),
    ],
)
def test_a_version_that_does_not_fit_is_refused(path, damage, cause):
    name = rfijax.flag_file(path, method=Threshold()).backup
    folder = path.with_name("a.ms.flagversions")
    with tables.table(f"{folder}/flags.{name}", readonly=False, ack=False) as saved:
        damage(saved)
    flags, versions = flags_of(path), snapshot(folder)
    with pytest.raises(RfijaxError, match=cause):
        rfijax.restore(path)
    np.testing.assert_equal(flags_of(path), flags)
    assert snapshot(folder) == versions


def test_a_backup_of_other_rows_is_refused(path):
    rfijax.flag_file(path, method=Threshold())
    with tables.table(str(path), readonly=False, ack=False) as table:
        table.putcol("TIME", table.getcol("TIME")[::-1])
    before = snapshot(path.parent)
    with pytest.raises(RfijaxError, match="another Measurement Set"):
        rfijax.restore(path)
    assert snapshot(path.parent) == before

import shutil
import types

import numpy as np
import pytest
from casacore import tables

import rfijax
from rfijax import RfijaxError
from rfijax.formats.flagversions import list_versions
from tests.formats.samples import Threshold, cells, grid_rows, snapshot, write_ms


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
    assert {entry.name for entry in folder.iterdir()} == {"FLAG_VERSION_LIST", f"flags.{name}"}
    assert (folder / "FLAG_VERSION_LIST").read_text().startswith(f"{name} : ")
    np.testing.assert_equal(flags_of(folder / f"flags.{name}"), original)


def test_restoring_loses_nothing(path):
    original = flags_of(path)
    rfijax.flag_file(path, method=Threshold())
    once = flags_of(path)
    rfijax.flag_file(path, method=Threshold(), sensitivity=100)
    with tables.table(str(path), readonly=False, ack=False) as table:
        table.putcell("FLAG_ROW", 0, True)
    twice = flags_of(path)

    undone = rfijax.restore(path)
    np.testing.assert_equal(flags_of(path), once)
    assert rfijax.restore(path).version == undone.version
    rfijax.restore(path, "before_rfijax_1")
    np.testing.assert_equal(flags_of(path), original)
    rfijax.restore(path, undone.backup)
    np.testing.assert_equal(flags_of(path), twice)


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
    with pytest.raises(KeyboardInterrupt):
        rfijax.flag_file(path, method=Threshold(fail_at=1))
    assert np.concatenate(cells(path, "FLAG")).sum() > np.concatenate(original[0]).sum()
    rfijax.restore(path)
    np.testing.assert_equal(flags_of(path), original)


def test_no_flag_changes_without_a_backup(path, monkeypatch):
    original = flags_of(path)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: types.SimpleNamespace(free=1000))
    with pytest.raises(RfijaxError, match="no room on the disk"):
        rfijax.flag_file(path, method=Threshold())
    np.testing.assert_equal(flags_of(path), original)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda saved: saved.addrows(1), "has 37 rows"),
        (lambda saved: saved.putkeyword("RFIJAX_FORMAT_VERSION", 2), "upgrade rfijax"),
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

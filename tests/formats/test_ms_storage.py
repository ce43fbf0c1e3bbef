"""The ways in which casacore stores a Measurement Set, each checked against casacore's own reading."""

import contextlib
import dataclasses
import itertools
import os
import shutil
import tempfile
import types
from pathlib import Path

import numpy as np
import pytest
from casacore import tables as casa
from hypothesis import given, settings
from hypothesis import strategies as st

import rfijax
from rfijax import RfijaxError
from rfijax.cli.main import main
from rfijax.formats import open_observation
from rfijax.formats.casa import storage, tables, tiles
from rfijax.formats.observation import file_errors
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

sizes = st.integers(1, 9)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(sizes, st.integers(1, 4)), min_size=1, max_size=3, unique=True),
    st.tuples(st.integers(1, 4), sizes, st.sampled_from([1, 3, 8, 21, 500])),
    st.sampled_from(["big", "little"]),
    st.sampled_from([0, 3, 4096]),
    st.integers(0, 99),
)
def test_tiles_are_read_and_written_as_casacore_does(shapes, tile, endian, gap, seed):
    rng = np.random.default_rng(seed)
    kinds = rng.integers(len(shapes), size=60)
    fixed = shapes[0] if len(shapes) == 1 and seed % 2 else []
    values = {
        "FLAG": [rng.random(shapes[kind]) < 0.5 for kind in kinds],
        "DATA": [(rng.normal(size=shapes[kind]) + 1j).astype(np.complex64) for kind in kinds],
    }
    types = {"FLAG": "boolean", "DATA": "complex"}
    columns = [casa.makearrcoldesc(name, 0, 2, fixed, valuetype=kind) for name, kind in types.items()]
    manager = "TiledColumnStMan" if fixed else "TiledShapeStMan"
    dminfo = {f"*{i}": stored_by(manager, name, DEFAULTTILESHAPE=list(tile)) for i, name in enumerate(types, 1)}
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "_GAP_BYTES", gap)
        path = Path(folder) / "table"
        with casa.table(str(path), casa.maketabdesc(columns), 60, dminfo=dminfo, endian=endian, ack=False) as table:
            for name, row in itertools.product(values, rng.permutation(60).tolist()):
                table.putcell(name, row, values[name][row])
        with contextlib.closing(tables.Reader(path)) as reader:
            reader.check_stored(values)
            for kind in set(kinds):
                rows = rng.permutation(np.flatnonzero(kinds == kind))[: rng.integers(1, 40)]
                for name, column in values.items():
                    np.testing.assert_array_equal(reader.read(name, rows, shapes[kind]), [column[row] for row in rows])
                new = rng.random((len(rows), *shapes[kind])) < 0.5
                tiles.write_flags(reader.parts[0].tiling("FLAG"), rows, new)
                for row, cell in zip(rows, new, strict=True):
                    values["FLAG"][row] = cell
        np.testing.assert_equal(cells(path, "FLAG"), values["FLAG"])


def test_a_damaged_tiled_header_gives_cells_or_an_error(tmp_path):
    path, rng = write_ms(tmp_path / "a.ms", grid_rows(), managers=tiled()), np.random.default_rng(0)
    with casa.table(str(path), ack=False) as table:
        manager = {**table.getdminfo("FLAG"), "COLUMNS": ["FLAG"]}
    header = storage.header_path(path, manager)
    whole, refused = header.read_bytes(), 0
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + rng.bytes(1) + whole[at + 1 :]):
            header.write_bytes(damaged)
            try:
                with file_errors(path):
                    storage.check_length(path, manager, "<", 18)
                    if not (tiling := storage.tiling(path, manager, 18)):  # it is left to casacore
                        continue
                    found = tiles.read(tiling, np.dtype(bool), np.arange(18), (8, 2))
            except RfijaxError:
                refused += 1
            else:
                assert len(damaged) == len(whole)
                assert found.shape == (18, 8, 2)
    assert refused > len(whole)


@pytest.mark.parametrize("kind", [b"TiledShapeStMan", b"TiledStMan", b"Block"])
def test_a_header_of_an_unknown_version_is_left_to_casacore(tmp_path, kind):
    path = write_ms(tmp_path / "a.ms", grid_rows(), managers=tiled())
    with casa.table(str(path), ack=False) as table:
        manager = {**table.getdminfo("FLAG"), "COLUMNS": ["FLAG"]}
    assert storage.tiling(path, manager, 18)
    header = storage.header_path(path, manager)
    content = bytearray(header.read_bytes())
    content[content.index(len(kind).to_bytes(4) + kind) + 4 + len(kind) + 3] = 9
    header.write_bytes(content)
    assert storage.tiling(path, manager, 18) is None


@pytest.mark.parametrize("mistake", [{"offset": 1}, {"tile": (3, 5, 2)}])
def test_cells_that_casacore_finds_elsewhere_are_left_to_it(tmp_path, monkeypatch, mistake):
    path, tiling = write_ms(tmp_path / "a.ms", grid_rows(), managers=tiled()), storage.tiling
    old, expected = cells(path, "FLAG"), expected_flags(path)

    def misread(folder, manager, rows):
        found = tiling(folder, manager, rows)
        wrong = mistake if folder == path else {"tile": (3, 5, 2)}  # a new backup is all zeros, at any offset
        return dataclasses.replace(found, cubes=[cube and dataclasses.replace(cube, **wrong) for cube in found.cubes])

    monkeypatch.setattr(storage, "tiling", misread)
    rfijax.flag_file(path, method=Threshold())
    np.testing.assert_equal(cells(path, "FLAG"), expected)
    np.testing.assert_equal(cells(tmp_path / "a.ms.flagversions/flags.before_rfijax_1", "FLAG"), old)


def direct(name, kind):
    return casa.makearrcoldesc(name, 0, shape=[8, 2], options=5, valuetype=kind)


def dysco(path):
    rows = grid_rows(baselines=list(itertools.combinations(range(4), 2)))
    spec = {"dataBitCount": 12, "weightBitCount": 12, "distribution": "Uniform", "normalization": "RF"}
    manager = stored_by("DyscoStMan", "DATA", **spec, studentTNu=0.0, distributionTruncation=2.5)
    with casa.table(str(write_ms(path, rows, managers=tiled())), readonly=False, ack=False) as table:
        data = table.getcol("DATA")
        table.removecols("DATA")
        table.addcols(direct("DATA", "complex"), manager)
        table.putcol("DATA", data)
    return path


def stored_anew(path, column, kind, manager, change=lambda values: values):
    """Moves a column of a set that has 4 correlations."""
    with casa.table(str(path), readonly=False, ack=False) as table:
        values = change(table.getcol(column))
        table.removecols(column)
        description = casa.makearrcoldesc(column, 0, shape=[8, 4], options=5, valuetype=kind)
        table.addcols(description, stored_by(manager, column))
        table.putcol(column, values)
    return path


def scalar_flags(path):
    write_ms(path, grid_rows(), pols=4, managers=tiled())
    return stored_anew(path, "FLAG", "boolean", "StokesIStMan", lambda flags: flags[..., [0, 0, 0, 0]])


def stokes_i(path):
    return stored_anew(scalar_flags(path), "DATA", "complex", "StokesIStMan", lambda data: data[..., :1] * [1, 0, 0, 1])


def sisco(path):
    rows = [row for scan in range(3) for row in grid_rows(4, [(0, 0), (0, 1), (0, 2), (1, 2)], SCAN_NUMBER=scan)]
    return stored_anew(write_ms(path, rows, pols=4, managers=tiled()), "DATA", "complex", "SiscoStMan")


def managed(*managers, columns=()):
    return lambda path: write_ms(path, grid_rows(), managers=managers, columns=columns)


def multi(path):
    return write_multi_ms(path, grid_rows(), grid_rows(DATA_DESC_ID=1), grid_rows(SCAN_NUMBER=1), channels=(8, 3))


def selection(path):
    whole = write_ms(path.with_name("all.ms"), grid_rows(), managers=tiled())
    with casa.taql(f"select from '{whole}' where ANTENNA2 == 2 orderby ANTENNA1 desc, TIME") as selected:
        selected.rename(str(path))
    return path


def concatenation(path):
    parts = [selection(path.with_name("some.ms")), write_ms(path.with_name("more.ms"), grid_rows(SCAN_NUMBER=1))]
    with casa.table(list(map(str, parts)), ack=False) as table:
        table.rename(str(path))
    return path


def forwarding(path):
    casa.msconcat([str(managed(*tiled())(path.with_name(f"{i}.ms"))) for i in range(2)], str(path))
    (path / "table.lock").unlink()
    return path


def multi_file(path):
    whole = managed(*tiled())(path.with_name("all.ms"))
    with casa.taql(f"select from '{whole}' where T giving '{whole}2' as [type='plain', storage='multifile']"):
        pass
    return Path(f"{whole}2").rename(path)


def replaced(path, *columns, manager=None):
    with casa.table(str(path), readonly=False, ack=False) as table:
        for column in columns:
            table.removecols(column["name"])
            table.addcols(column, manager or {})
    return path


def wsrt_history(path):
    lists = (casa.makearrcoldesc(name, "", shape=[1]) for name in ("APP_PARAMS", "CLI_COMMAND"))
    replaced(managed(*tiled())(path) / "HISTORY", *lists, casa.makescacoldesc("OBJECT_ID", ""))
    return path


WHOLE = {
    "MultiFile": multi_file,
    "WSRT's HISTORY": wsrt_history,
    "tiled": managed(*tiled()),
    "tiled together": managed(stored_by("TiledShapeStMan", "DATA", "FLAG", DEFAULTTILESHAPE=[2, 3, 5])),
    "direct": managed(columns=[direct("FLAG", "boolean"), direct("DATA", "complex")]),
    "incremental": managed(stored_by("IncrementalStMan", "FLAG", "FLAG_ROW")),
    "AipsIO": managed(stored_by("StManAipsIO", "FLAG", "FLAG_ROW", "DATA")),
    "Dysco": dysco,
    "Sisco": sisco,
    "scalar flags": scalar_flags,
    "Stokes I": stokes_i,
    "multi-MS": multi,
}
REFERRING = {"selection": selection, "concatenation": concatenation, "msconcat": forwarding}


@pytest.mark.parametrize("layout", WHOLE | REFERRING)
def test_each_layout_is_flagged_and_restored(tmp_path, layout):
    path = (WHOLE | REFERRING)[layout](tmp_path / "é a.ms")
    data, old, expected = cells(path, "DATA"), cells(path, "FLAG"), expected_flags(path)
    rfijax.flag_file(f"{path}/", method=Threshold())
    np.testing.assert_equal(cells(path, "FLAG"), expected)
    with casa.table(str(path), readonly=False, ack=False) as table:
        table.putcell("FLAG_ROW", len(data) - 1, True)
    rfijax.restore(path)
    np.testing.assert_equal((cells(path, "FLAG"), cells(path, "DATA")), (old, data))
    assert not any(cells(path, "FLAG_ROW"))
    assert not list(tmp_path.rglob(".rfijax*"))


@pytest.mark.parametrize("layout", ["tiled", "direct", "Dysco", "multi-MS"])
def test_a_copy_has_the_flags_and_stands_alone(tmp_path, layout):
    (source := tmp_path / "in").mkdir()
    path = WHOLE[layout](source / "a.ms")
    if layout == "tiled":
        (path / "FIELD").rename(source / "FIELD")
        (path / "FIELD").symlink_to("../FIELD")
    data, expected, before = cells(path, "DATA"), expected_flags(path), snapshot(source)
    rfijax.flag_file(path, method=Threshold(), output=tmp_path / "mask.h5")
    copy = rfijax.apply(path, mask=tmp_path / "mask.h5", output=tmp_path / "copy.ms")
    assert snapshot(source) == before
    shutil.rmtree(source)
    np.testing.assert_equal((cells(copy, "FLAG"), cells(copy, "DATA")), (expected, data))
    assert all(tables.is_table(copy / name) for name in ("FIELD", "ANTENNA", "HISTORY"))


@pytest.mark.parametrize(("free", "readings"), [(10**9, 1), (0, 6)])
def test_a_compressed_scan_is_unpacked_once_if_there_is_room(tmp_path, monkeypatch, free, readings):
    path, calls, read = dysco(tmp_path / "a.ms"), [], tables.Reader.read
    data, before = np.array(cells(path, "DATA")), snapshot(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: types.SimpleNamespace(free=free))
    monkeypatch.setattr(tables.Reader, "read", lambda *given: calls.append(given[1]) or read(*given))
    with open_observation(path) as observation:
        for block in observation.blocks(1):
            np.testing.assert_array_equal(block.data, block.place.gather(data))
            assert snapshot(tmp_path) == before
    assert calls.count("DATA") == readings


@pytest.mark.parametrize("free", [10**9, 0])
def test_a_sequential_column_is_unpacked_once_if_there_is_room(tmp_path, monkeypatch, free):
    path, rows, read = sisco(tmp_path / "a.ms"), [], tables._read_cells
    data = np.array(cells(path, "DATA"))
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: types.SimpleNamespace(free=free))
    monkeypatch.setattr(tables, "_read_cells", lambda *given: rows.extend(given[2]) or read(*given))
    with open_observation(path, autos=False) as observation:
        for block in [*observation.blocks(1), *observation.blocks()]:
            np.testing.assert_array_equal(block.data, block.place.gather(data))
        fingerprint = observation.fingerprint()
    assert (rows == sorted(set(rows))) == bool(free)
    with open_observation(path) as observation:
        assert observation.fingerprint() == fingerprint


def test_correlations_that_share_a_flag_all_get_it(tmp_path):
    path = scalar_flags(tmp_path / "a.ms")
    with casa.table(str(path), readonly=False, ack=False) as table:
        table.putcol("FLAG", np.zeros((18, 8, 4), bool))
        data = np.ones((18, 8, 4), np.complex64)
        data[4, 2, 1] = np.nan
        table.putcol("DATA", data)
    expected = np.broadcast_to(np.isnan(data).any(2, keepdims=True), data.shape)
    mask = np.isnan(data)  # as another program's mask may be
    np.save(tmp_path / "mask.npy", mask)
    np.testing.assert_array_equal(cells(rfijax.apply(path, mask=tmp_path / "mask.npy"), "FLAG"), expected)
    assert rfijax.flag_file(path, method=Threshold()).flagged_after == 4
    np.testing.assert_array_equal(cells(path, "FLAG"), expected)


def renaming(path, source):
    with casa.table(str(source), readonly=False, ack=False) as table:
        others = ", ".join(set(table.colnames()) - {"FLAG"})
        table.addcols(casa.makearrcoldesc("MINE", False, shape=[8, 2]))
    with casa.taql(f"select {others}, MINE as FLAG from '{source}'") as selected:
        selected.rename(str(path))
    return path


def forwarding_flag(path, source):
    manager = stored_by("ForwardColumnEngine", "FLAG", FORWARDTABLE=str(source))
    return replaced(managed(*tiled())(path), casa.makearrcoldesc("FLAG", False, 2), manager=manager)


@pytest.mark.parametrize("make", [renaming, forwarding_flag])
def test_flags_that_no_backup_would_cover_are_left_alone(tmp_path, make):
    (far := tmp_path / "far").mkdir()
    path = make(tmp_path / "a.ms", managed(*tiled())(far / "source.ms"))
    before = snapshot(far)
    with pytest.raises(RfijaxError, match="cannot safely change it"):
        rfijax.flag_file(path, method=Threshold())
    rfijax.flag_file(path, method=Threshold(), output=tmp_path)
    with pytest.raises(RfijaxError, match=r"only refers to .*source\.ms"):
        rfijax.apply(path)
    assert snapshot(far) == before


def test_a_tiled_header_that_would_crash_casacore_is_refused(tmp_path):
    path = managed(*tiled())(tmp_path / "a.ms")
    header, tile = path / "table.f0", np.array([2, 3, 5], ">i4").tobytes()
    header.write_bytes(header.read_bytes().replace(tile, bytes(4) + tile[4:]))
    with pytest.raises(RfijaxError, match=r"is damaged: table\.f0"), open_observation(path):
        pass


@pytest.mark.parametrize("table", [".", "SPECTRAL_WINDOW"])
def test_a_damaged_lock_file_is_named(tmp_path, table):
    path = managed(*tiled())(tmp_path / "a.ms")
    lock = path / table / "table.lock"
    lock.write_bytes(lock.read_bytes().replace(b"sync", b"junk"))
    with pytest.raises(RfijaxError, match=f"a.ms: only the lock file {lock} is unreadable; delete it"):
        rfijax.flag_file(path, method=Threshold())
    lock.unlink()
    expected = expected_flags(path)
    rfijax.flag_file(path, method=Threshold())
    np.testing.assert_equal(cells(path, "FLAG"), expected)


@pytest.mark.parametrize(
    "damage",
    [
        lambda header: header.replace(b"ArrayColumnDesc<double", b"ArrayColumnJunk<double", 1),
        lambda header: header[:-6] + b"\xd6" + header[-5:],  # the number of a column's index
    ],
    ids=["abort on opening", "fault on reading"],
)
def test_a_set_that_crashes_casacore_does_not_end_the_batch(tmp_path, capsys, damage):
    bad, good = (managed(*tiled())(tmp_path / name) for name in ("bad.ms", "good.ms"))
    header = bad / "table.dat"
    header.write_bytes(damage(header.read_bytes()))
    assert main(["flag", str(bad), str(good), "--method=sigma_clip"]) == 1
    out, err = capsys.readouterr()
    assert f"{bad}: is damaged: casacore crashes on its table.dat" in err
    assert str(good) in out
    assert len(cells(good / "HISTORY", "MESSAGE")) == 1


def test_a_selection_is_not_copied_and_needs_its_source(tmp_path):
    path = selection(tmp_path / "a.ms")
    rfijax.flag_file(path, method=Threshold(), output=tmp_path)
    with pytest.raises(RfijaxError, match=r"only refers to .*all\.ms"):
        rfijax.apply(path)
    shutil.rmtree(tmp_path / "all.ms")
    with pytest.raises(RfijaxError, match=r"needs the table .*all\.ms, which is missing"):
        rfijax.flag_file(path, method=Threshold())


@pytest.mark.parametrize("layout", ["tiled", "direct", "incremental", "Dysco", "Sisco", "Stokes I"])
def test_truncation_is_named_at_once(tmp_path, layout):
    path = WHOLE[layout](tmp_path / "a.ms")
    with casa.table(str(path), ack=False) as table:
        used = {table.getdminfo(name)["SEQNR"] for name in ("TIME", "DATA", "FLAG")}
    files = {file for number in used for file in path.glob(f"table.f{number}*") if file.stat().st_size > 16}
    for file, share in itertools.product(
        [path / "table.dat", path / "SPECTRAL_WINDOW/table.f0", *files], (0, 0.5, 0.9)
    ):
        whole = file.read_bytes()
        os.truncate(file, int(len(whole) * share))
        with pytest.raises(RfijaxError, match="truncated"), open_observation(path):
            print("opened without", file.name, share)
        file.write_bytes(whole)

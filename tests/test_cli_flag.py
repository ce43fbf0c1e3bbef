"""`rfijax flag` and `rfijax restore`."""

import json
import subprocess
import sys

import h5py
import numpy as np
import pytest

from rfijax import runtime
from rfijax.cli.main import main
from tests.formats.samples import SPIKE, cells, grid_rows, snapshot, write_ms


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runtime, "start", lambda platform: None)  # it would change JAX's settings for later tests
    data = np.random.default_rng(0).normal(size=(40, 30))
    data[7, 9] = SPIKE
    for name in ("a.npy", "b[red].npy"):
        np.save(name, data)


def test_bad_files_get_a_line_each_and_stop_no_other(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("no data")
    files = ["absent.ms", "a.npy", "notes.txt", "b[red].npy"]
    assert main(["flag", *files, "--method=sigma_clip", "--json", "--output", "masks"]) == 1
    out, err = capsys.readouterr()
    absent, unknown = (line for line in err.splitlines() if not line.endswith("100%"))
    assert absent == "rfijax: absent.ms: No such file or directory"
    assert unknown.startswith("rfijax: notes.txt: unknown format; rfijax reads Measurement Set, ")
    summaries = [json.loads(line) for line in out.splitlines()]
    assert [summary["output"] for summary in summaries] == ["masks/a.npy.mask.h5", "masks/b[red].npy.mask.h5"]
    assert len(list((tmp_path / "masks").iterdir())) == 2
    with h5py.File(summaries[0]["output"]) as file:
        assert file["mask"][7, 9]
        assert summaries[0]["flagged_after"] == file["mask"][()].sum() < summaries[0]["samples"] / 20


def test_a_terminal_gets_a_bar_and_a_summary(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert main(["flag", "b[red].npy", "--method=sigma_clip", "--dry_run"]) == 0
    out, err = capsys.readouterr()
    assert "━" in err
    assert "b[red].npy" in err
    assert "of 1,200 samples flagged" in out
    assert "nothing written" in out


def test_flag_then_restore(tmp_path, capsys):
    path = write_ms(tmp_path / "a.ms", grid_rows())
    original = np.array(cells(path, "FLAG"))
    assert main(["restore", "a.ms"]) == main(["restore", "a.npy"]) == 1
    assert main(["flag", "a.ms/", "--method=sigma_clip"]) == 0
    assert "Measurement Set, DATA" in capsys.readouterr().out
    assert np.sum(cells(path, "FLAG")) > original.sum()
    assert main(["restore", "a.ms", "--list"]) == 0
    assert capsys.readouterr().out.startswith("before_rfijax_1 : ")
    assert main(["restore", "a.ms", "--version=nonesuch"]) == 1
    assert main(["restore", "a.ms"]) == 0
    np.testing.assert_array_equal(cells(path, "FLAG"), original)


def test_help_and_wrong_usage_import_nothing_heavy_and_write_nothing(tmp_path):
    wrong = [
        ["flag"],
        ["flag", "a.npy", "--nonesuch"],
        ["flag", "a.npy", "--method=nonesuch"],
        ["flag", "a.npy", "--sensitivity=0"],
        ["flag", "a.npy", "--platform=abacus"],
        ["flag", "a.npy", "b[red].npy", "--output=a.npy"],
        ["flag", "a.npy", "other/a.npy", "--output=masks"],
        ["flag", "a.npy", "--protect=1416:1419"],
        ["finetune", "a.npy", "--method=seek"],
        ["restore"],
        ["demo", "extra"],
    ]
    code = f"""
import contextlib, sys
from rfijax.cli.main import main
assert all(main(argv) == 2 for argv in {wrong})
for command in ("flag", "restore", "demo", "finetune"):
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
assert not {{"jax", "astropy", "casacore", "h5py", "matplotlib"}} & set(sys.modules)
"""
    before = snapshot(tmp_path)
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert len(result.stderr.splitlines()) == len(wrong)
    assert result.stdout.count("usage: rfijax") == 4
    assert snapshot(tmp_path) == before


def test_a_wildcard_may_name_what_an_earlier_command_wrote(tmp_path, capsys):
    (day := tmp_path / "day").mkdir()
    np.save(day / "a.npy", np.random.default_rng(0).normal(size=(6, 8)))
    write_ms(day / "b.ms", grid_rows())
    for folder in ("reports", "flagged"):
        (day / folder).mkdir()
    for name in ("reports/a.npy.report.html", "a.npy.report.json", "a_rfifind.mask", "a.flags.h5"):
        (day / name).touch()
    for _ in range(2):
        assert main(["flag", *map(str, day.iterdir()), "--method=sigma_clip", "--json"]) == 0
        out, err = capsys.readouterr()
        assert len(out.splitlines()) == 2
    assert f"skipping what rfijax itself writes: {day / 'a.flags.h5'} and 6 more" in err
    assert main(["flag", str(day / "a.npy.mask.h5"), "--method=sigma_clip"]) != 0

"""Compiled programs that are kept between runs."""

import jax
import numpy as np
import pytest

from rfijax import runtime
from rfijax.methods import programs

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only the CPU's programs are kept")
traces = []


def scaled(factor, x):
    traces.append(factor)
    return {"result": factor * jax.numpy.cos(x).sum(0)}


def in_a_new_run(factor, x):
    return programs.jit(scaled, statics=1, options={})(factor, x)["result"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "programs_dir", lambda: tmp_path)
    traces.clear()
    return tmp_path


def test_a_later_run_traces_nothing_unless_a_static_or_a_shape_differs(folder):
    x = np.zeros((3, 2), "f4")
    assert [in_a_new_run(2, x).tolist() for _ in range(2)] == [[6, 6], [6, 6]]
    assert len(list(folder.iterdir())) == 1
    assert in_a_new_run(5, x).tolist() == [15, 15]
    assert in_a_new_run(2, x[:1]).tolist() == [2, 2]
    assert traces == [2, 5, 2]


def test_a_damaged_program_is_replaced(folder):
    x = np.zeros((4, 2), "f4")
    in_a_new_run(3, x)
    (path,) = folder.iterdir()
    size = path.stat().st_size
    path.write_bytes(path.read_bytes()[: size // 2])
    assert in_a_new_run(3, x).tolist() == [12, 12]
    assert path.stat().st_size > size // 2


@pytest.mark.parametrize(
    ("parent", "own", "is_used"), [(0o755, 0o700, True), (0o777, 0o700, False), (0o755, 0o770, False)]
)
def test_programs_are_loaded_only_from_a_folder_that_no_one_else_can_write(parent, own, is_used, tmp_path):
    (tmp_path / "programs").mkdir()
    (tmp_path / "programs").chmod(own)
    tmp_path.chmod(parent)
    assert (runtime._private(tmp_path / "programs") is not None) == is_used

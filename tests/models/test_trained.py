"""Flagging with saved models."""

import dataclasses
import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rfijax
from rfijax.classical import knn
from rfijax.errors import RfijaxError
from rfijax.methods import scorers, tiling, trained
from rfijax.methods.method import ScoringMethod
from rfijax.models import registry, saved, scaling

NETWORKS = {
    "rfinet": ({"width": 2}, "asinh"),
    "unet": ({"width": 4}, "asinh"),
    "lenet": ({"width": 4}, "amplitude_phase"),
}
scale = jax.jit(scaling.scale, static_argnums=2)


def waterfalls(*shape):
    rng = np.random.default_rng(0)
    return (5 + rng.standard_normal(shape) + 30 * (rng.random(shape) < 0.05)).astype(np.float32)


def score(path, data):
    return trained.load(path).score(data, np.isnan(data))


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.fixture(scope="module")
def folders(tmp_path_factory, random_model):
    models = {name: random_model(name, *arguments) for name, arguments in NETWORKS.items()}
    data = waterfalls(32, 32)
    arrays = knn.fit(scale(data, np.isnan(data), "asinh")[None], data[None] > 20)
    models["knn"] = saved.SavedModel("knn", {"neighbours": 3}, "asinh", arrays)
    return {name: saved.save(tmp_path_factory.mktemp(name), model).parent for name, model in models.items()}


@pytest.fixture(params=[*NETWORKS, "knn"])
def folder(request, folders):
    return folders[request.param]


@pytest.mark.parametrize("name", NETWORKS)
def test_scores_are_those_of_training(folders, name):
    data, model = waterfalls(1, 1, 30, 47), saved.load(folders[name])
    network, planes = registry.build(name, model.settings), scale(data[0, 0], np.isnan(data[0, 0]), model.scaling)
    logits = jax.jit(network.apply)(model.arrays, planes.reshape(-1, 2) if network.pointwise else planes[None])
    assert_close(score(folders[name], data), np.diff(logits).reshape(data.shape))


@pytest.mark.parametrize("name", NETWORKS)
def test_batch_and_unit_do_not_matter(folders, name):
    data, folder = waterfalls(12, 2, 30, 47), folders[name]
    scores = score(folder, data)
    np.testing.assert_array_equal(score(folder, data[11:, 1:]), scores[11:, 1:])
    for unit in (2.0**-99, 2.0**99):
        assert_close(score(folder, data[:1] * np.float32(unit)), scores[:1])


def test_sensitivity_thresholds_the_score(folder):
    data, method = waterfalls(1, 1, 30, 47), trained.load(folder)
    data[..., 3:9, 5] = np.nan
    masks = [method.detect(data, np.isnan(data), s) for s in (1e-300, 0.5, 1, 2, 1e300)]
    assert isinstance(method, ScoringMethod)
    assert json.loads(json.dumps(method.settings))["scaling"] in scaling.KINDS
    np.testing.assert_array_equal(masks[2], score(folder, data) > 0)
    assert (np.diff(np.array(masks, int), axis=0) >= 0).all()
    assert not masks[0].any()
    np.testing.assert_array_equal(masks[-1], ~np.isnan(data))


@pytest.mark.parametrize("name", ["rfinet", "lenet", "knn"])
def test_one_sample(folders, name):
    data = np.array([1 + 2j, np.nan], np.complex64).reshape(2, 1, 1, 1)
    present, absent = score(folders[name], data).ravel()
    assert absent == trained.MISSING_SCORE < present < np.inf


ON_TWO_DEVICES = """
import sys, numpy as np, rfijax
from rfijax.methods import scorers

used = set()
for name in ("_planes", "_log_odds"):
    def noted(*args, name=name, function=getattr(scorers, name)):
        result = function(*args)
        used.add((name, result[0].device.id))
        return result
    setattr(scorers, name, noted)
data = np.load(sys.argv[1])
for folder, name in zip(sys.argv[2:], ("_planes", "_log_odds")):
    used.clear()
    np.save(f"{sys.argv[1]}{name}", rfijax.flag(data, method=folder))
    assert {(name, 0), (name, 1)} <= used, used
"""


def test_every_device_is_used(folders, tmp_path):
    data, path = waterfalls(200, 30, 47), tmp_path / "data.npy"
    np.save(path, data)
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", ON_TWO_DEVICES, path, folders["lenet"], folders["unet"]]
    subprocess.run(command, env=environment, check=True)
    for name, model in (("_planes", "lenet"), ("_log_odds", "unet")):
        assert (np.load(f"{path}{name}.npy") == rfijax.flag(data, method=folders[model])).mean() > 0.9999


def test_knn_flags_spikes(folders):
    data = waterfalls(2, 30, 47)
    assert (rfijax.flag(data, method=folders["knn"]) == (data > 20)).mean() > 0.98


@pytest.mark.parametrize(("name", "shape"), [("rfinet", (1100, 10)), ("unet", (150, 210))])
def test_tiles_leave_no_seams(folders, monkeypatch, name, shape):
    data, shapes, log_odds = waterfalls(1, 1, *shape), [], scorers._log_odds
    whole = score(folders[name], data)
    monkeypatch.setattr(scorers, "TILE_BUDGET", 1)
    monkeypatch.setattr(scorers, "_log_odds", lambda *args: shapes.append(args[2].shape) or log_odds(*args))
    assert_close(score(folders[name], data), whole)
    assert len(shapes) > 2
    assert len(set(shapes)) == 1


@settings(max_examples=200)
@given(
    blocks=st.tuples(st.integers(1, 200), st.integers(1, 200)),
    stride=st.sampled_from([1, 4, 16]),
    reach=st.integers(1, 160),
    samples=st.integers(10**3, 10**6),
)
def test_tiles_cover_once_with_their_halos(blocks, stride, reach, samples):
    shape = blocks[0] * stride, blocks[1] * stride
    window, tiles = tiling.tile(shape, stride=stride, reach=reach, samples=samples)
    assert window[0] * window[1] <= max(samples, 4 * (reach + stride) * min(window))
    assert len(tiles) == np.prod([len({tile[axis].start for tile in tiles}) for axis in (0, 1)])
    for axis, (size, length) in enumerate(zip(shape, window, strict=True)):
        spans = {tile[axis].start: tile[axis] for tile in tiles}.values()
        assert [i for span in spans for i in range(size)[span.kept]] == list(range(size))
        for span in spans:
            assert span.start % stride == length % stride == 0
            assert 0 <= span.start <= size - length
            assert span.inner.start >= reach or span.start == 0
            assert length - span.inner.stop >= reach or span.start + length == size


def test_similar_shapes_and_new_weights_do_not_recompile(random_model, tmp_path, caplog):
    saved.save(tmp_path, random_model("unet", {"width": 4}))
    rfijax.flag(waterfalls(30, 47), method=tmp_path)
    first = trained.load(tmp_path)
    assert trained.load(tmp_path / "model.npz") is first
    saved.save(tmp_path, random_model("unet", {"width": 4}, seed=1))
    assert trained.load(tmp_path).settings["weights"] != first.settings["weights"]
    with jax.log_compiles():
        rfijax.flag(waterfalls(3, 31, 45), method=str(tmp_path), sensitivity=2)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("unet", {"settings": {"width": 5}}, "arrays do not fit a unet"),
        ("unet", {"name": "lite9"}, "unknown network 'lite9'"),
        ("unet", {"scaling": "log"}, "unknown scaling 'log'"),
        ("knn", {"scaling": "raw"}, "arrays do not fit a knn"),
        ("knn", {"settings": {"neighbours": 9999}}, "neighbours must be from 1 to its 1024 examples"),
        ("knn", {"arrays": {"features": np.full((5, 18), np.nan, "f4"), "labels": np.ones(5, bool)}}, "not finite"),
    ],
)
def test_an_inconsistent_model_gets_one_line(folders, tmp_path, name, change, message):
    saved.save(tmp_path, dataclasses.replace(saved.load(folders[name]), **change))
    with pytest.raises(RfijaxError, match=rf"model\.npz: .*{message}"):
        trained.load(tmp_path)

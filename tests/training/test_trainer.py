import json
import shutil
import signal
import socket
import struct
import subprocess
import sys

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import rfijax
from rfijax.cli.main import main
from rfijax.errors import RfijaxError, UsageError
from rfijax.models import saved
from rfijax.training import config as configuration
from rfijax.training import devices, engine, trainer
from rfijax.training.metrics import Counts, count
from rfijax.training.trainer import train
from tests.training import toy


def run(name, folder, **overrides):
    return train(toy.config(name, **overrides), folder, sources=toy.sources())


def assert_same_weights(folder, other, tolerance=0.0):
    first, second = (saved.load(path).arrays for path in (folder, other))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance), first, second)


def curves(folder):
    """The history as one array, without its timings."""
    history = json.loads((folder / "history.json").read_text())
    entries = history["train"] + history["validation"]
    return np.array([value for entry in entries for key, value in entry.items() if key != "seconds"])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """The work folder of each toy config, trained in one go on one device."""
    folders = {name: tmp_path_factory.mktemp(name) for name in toy.CONFIGS}
    for name, folder in folders.items():
        run(name, folder)
    return folders


@pytest.mark.parametrize("name", toy.CONFIGS)
def test_a_network_learns_and_flags_as_its_scores_say(name, tmp_path):
    periods = {"num_steps": 200, "log_every": 10, "eval_every": 100, "checkpoint_every": 200}
    result = run(name, tmp_path, optimizer="adam", momentum=0.9, learning_rate=0.01, schedule="cosine", **periods)
    assert result.history["train"][-1]["loss"] < result.history["train"][0]["loss"] / 2
    assert result.scores["test"]["f1"] > 0.95
    counts = Counts()
    for data, missing, truth in toy.sources()["test"]:
        counts += count(rfijax.flag(data, flags=missing, method=tmp_path), truth, missing)
    assert json.loads((tmp_path / "results.json").read_text())["scores"]["test"] == counts.scores() | {"waterfalls": 3}


def test_the_best_weights_on_validation_are_exported_even_from_before_a_resume(tmp_path, monkeypatch):
    run("lenet", tmp_path / "short", num_steps=4)
    verdicts = iter([0.9, 0.5, 0.7])
    monkeypatch.setattr(engine.Engine, "score", lambda *_: {"loss": 1, **Counts().scores(), "f1": next(verdicts)})
    run("lenet", tmp_path / "long", num_steps=8)
    result = run("lenet", tmp_path / "long")
    assert (result.step, result.exported_step) == (12, 4)
    assert_same_weights(tmp_path / "long", tmp_path / "short")


@pytest.mark.parametrize("overrides", [{"steps_per_dispatch": 2}, {"steps_per_dispatch": 2, "device_memory_mb": 0}])
def test_looped_and_streamed_steps_give_the_same_run(overrides, unbroken, tmp_path, capsys):
    run("unet", tmp_path, **overrides)
    assert ("streamed from disk" in capsys.readouterr().err) == ("device_memory_mb" in overrides)
    assert_same_weights(tmp_path, unbroken["unet"], 1e-5)
    np.testing.assert_allclose(curves(tmp_path), curves(unbroken["unet"]), atol=1e-5)


def test_bfloat16_follows_float32_and_exports_float32_weights(unbroken, tmp_path):
    run("unet", tmp_path, dtype="bfloat16")
    assert {leaf.dtype for leaf in jax.tree.leaves(saved.load(tmp_path).arrays)} == {np.dtype(np.float32)}
    assert_same_weights(tmp_path, unbroken["unet"], 0.02)
    assert not np.array_equal(curves(tmp_path), curves(unbroken["unet"]))


def test_tensorboard_gets_the_history(unbroken):
    (path,) = (unbroken["unet"] / "tensorboard").iterdir()
    records, drawn = path.read_bytes(), {}
    while records:
        (size,) = struct.unpack_from("<Q", records)
        event, records = Event.FromString(records[12 : 12 + size]), records[16 + size :]
        drawn |= {(value.tag, event.step): value.simple_value for value in event.summary.value}
    history = json.loads((unbroken["unet"] / "history.json").read_text())
    for split, name in [("train", "loss"), ("validation", "f1")]:
        assert history[split][-1]["step"] == 12
        for entry in history[split]:
            assert drawn[f"{split}/{name}", entry["step"]] == pytest.approx(entry[name])


def test_a_finished_run_says_so_and_more_steps_continue_it(unbroken, tmp_path, capsys):
    first = run("lenet", tmp_path, num_steps=4)
    before = contents(tmp_path)
    assert run("lenet", tmp_path, num_steps=4) == first
    assert "already finished at step 4" in capsys.readouterr().err
    assert contents(tmp_path) == before
    assert run("lenet", tmp_path).step == 12
    assert "resuming from step 4" in capsys.readouterr().err
    assert_same_weights(tmp_path, unbroken["lenet"])


def test_another_config_cannot_continue_a_run(unbroken):
    before = contents(unbroken["unet"])
    with pytest.raises(UsageError, match=r"learning_rate=0\.05, not 0\.5"):
        run("unet", unbroken["unet"], learning_rate=0.5, num_steps=20)
    assert contents(unbroken["unet"]) == before


def test_a_second_job_in_a_folder_is_refused_while_the_first_runs(tmp_path, monkeypatch):
    config = configuration.load("knn", {"model_settings.examples": 100})
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "_fit_knn", lambda *_: train(config, tmp_path, sources=toy.sources()))
        with pytest.raises(RfijaxError, match="another job is training in"):
            train(config, tmp_path, sources=toy.sources())
    assert train(config, tmp_path, sources=toy.sources()).scores["test"]["waterfalls"] == 3


@pytest.mark.parametrize("name", ["notes.txt", "model.npz", "run.json"])
def test_a_folder_that_holds_something_else_is_left_alone(name, tmp_path):
    (tmp_path / name).write_text("{}")
    for folder in (tmp_path, tmp_path / name):
        with pytest.raises(UsageError, match="something other than a training run"):
            run("unet", folder)
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


@pytest.mark.parametrize(("text", "message"), [('{"format": 2}', "has format 2"), ("{", "delete it to go back")])
def test_a_newer_or_damaged_checkpoint_is_refused(text, message, unbroken, tmp_path):
    folder = shutil.copytree(unbroken["lenet"], tmp_path / "run")
    (folder / "checkpoints/12/record/metadata").write_text(text)
    with pytest.raises(RfijaxError, match=message):
        run("lenet", folder, num_steps=20)


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(unbroken, tmp_path, monkeypatch):
    advance = engine.Engine.advance

    def spoiled(self, state, first_step, count):
        if first_step == 7:
            state = state._replace(variables=jax.tree.map(lambda x: x * np.nan, state.variables))
        return advance(self, state, first_step, count)

    with monkeypatch.context() as patch:
        patch.setattr(engine.Engine, "advance", spoiled)
        with pytest.raises(RfijaxError, match=r"loss is not finite at step 8.*checkpoint of step 6 is kept"):
            run("lenet", tmp_path)
    assert not (tmp_path / "model.npz").exists()
    assert run("lenet", tmp_path, num_steps=6).step == 6
    run("lenet", tmp_path)
    assert_same_weights(tmp_path, unbroken["lenet"])


def test_a_run_that_diverged_before_saving_can_be_rerun_with_another_rate(unbroken, tmp_path):
    with pytest.raises(RfijaxError, match=r"not finite.*nothing was saved"):
        run("unet", tmp_path, learning_rate=1e30, clip_norm=0)
    run("unet", tmp_path)
    assert_same_weights(tmp_path, unbroken["unet"])


def test_a_run_killed_again_and_again_ends_with_the_weights_of_an_unbroken_one(unbroken, tmp_path):
    moments = [
        ("os.rename", "*.partial/run.json"),  # claiming the folder
        ("os.rename", "checkpoints/6.*/arrays.*"),  # half way through a checkpoint
        ("os.rmdir", "arrays"),  # half way through deleting an old one
        ("os.rename", "model.partial"),  # exporting
    ]
    for moment in moments:
        ((status, log),) = toy.finish(toy.start([("unet", tmp_path, {})], die=moment))
        assert status == -signal.SIGKILL, (moment, log)
    run("unet", tmp_path)
    assert_same_weights(tmp_path, unbroken["unet"])
    np.testing.assert_array_equal(curves(tmp_path), curves(unbroken["unet"]))


def test_four_devices_give_the_result_of_one(unbroken, tmp_path):
    runs = [("unet", tmp_path / "unet", {}), ("lenet", tmp_path / "lenet", {"steps_per_dispatch": 2})]
    ((status, log),) = toy.finish(toy.start(runs, devices=4))
    assert status == 0, log
    assert "on 4 x cpu" in log
    for name, folder, _ in runs:
        assert_same_weights(folder, unbroken[name], 1e-4)
        np.testing.assert_allclose(curves(folder), curves(unbroken[name]), atol=1e-4)


def test_a_batch_must_divide_among_the_devices(monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 4)
    with pytest.raises(UsageError, match=r"6 does not divide among 4 devices; try --config\.batch_size=8"):
        devices.check_batch_size(6)


def test_joining_does_not_look_for_a_cluster_unless_asked(monkeypatch):
    methods = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **kw: methods.append(kw["cluster_detection_method"]))
    devices.join("127.0.0.1:1", 2, 0)
    devices.join(None, None, None, detect=True)
    assert methods == ["deactivate", None]


def test_two_processes_continue_a_run_to_the_result_of_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"model_settings.width": 8, "dataset_options.times": 8, "dataset_options.channels": 16}
    settings |= {"export": "last", "device_memory_mb": 0, "num_steps": 12}
    command = ["train", "--config=lenet", "--platform=cpu", *(f"--config.{k}={v}" for k, v in settings.items())]
    assert main([*command, "--workdir=one"]) == 0
    assert main([*command, "--config.num_steps=4"]) == 0

    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    hosts = [f"--coordinator_address={address}", f"--coordinator_bind_address={address}", "--num_processes=2"]
    commands = [[sys.executable, "-m", "rfijax.train", *command[1:], *hosts, f"--process_id={i}"] for i in (0, 1)]
    leader, other = toy.finish(*(subprocess.Popen(c, stderr=subprocess.PIPE, text=True) for c in commands))
    assert (leader[0], other[0]) == (0, 0), (leader, other)
    assert "on 2 x cpu" in leader[1]
    assert "resuming from step 4" in leader[1]
    assert "resuming" not in other[1]
    assert_same_weights("runs/lenet", "one", 1e-4)


def test_knn_is_fitted_and_exported_by_the_same_function(tmp_path):
    config = configuration.load("knn", {"model_settings.examples": 1000, "train_fraction": 0.5})
    result = train(config, tmp_path, sources=toy.sources())
    assert len(saved.load(tmp_path).arrays["labels"]) == 1000
    assert result.scores["train"]["waterfalls"] == 5
    assert result.scores["test"]["f1"] > 0.8


def test_a_run_does_not_resume_on_other_files(tmp_path):
    (data := tmp_path / "20160321").mkdir()

    def add(name):
        values = np.random.default_rng(0).normal(size=(40, 16))
        np.save(data / f"{name}.npy", values)
        np.save(data / f"{name}.npy.mask.npy", values > 1)

    add("a")
    options = {"path": str(data), "labels": ".mask.npy", "times": 8, "channels": 16}
    config = configuration.load("knn", {"dataset": "files", "dataset_options": options})
    train(config, tmp_path / "run", quiet=True)
    add("b")
    with pytest.raises(UsageError, match="data files have since changed"):
        train(config, tmp_path / "run")
    assert configuration.parse_value(data.name, "path") == data.name

"""What rfijax 0.1.0 wrote, in format version 1, must keep its meaning. Never remake fixtures/released_v1.tar.xz.

That release saved the models, whose weights are random, trained `run` for 6 steps, and flagged the files. recorded.npz
holds the inputs, and what that release gave: scores, masks, and the losses when it resumed the run up to step 12. The
folder's name was cut from Orbax's commit notes. formats/test_flagversions.py restores a flag backup of that release.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import rfijax
from rfijax.datasets.dataset import Example
from rfijax.formats import open_mask, open_observation
from rfijax.methods.methods import resolve
from rfijax.models.lite import spikes
from rfijax.training import config, trainer

RUN = {"model_settings": {"width": 2}, "optimizer": "adam", "learning_rate": 0.01, "log_every": 1, "eval_every": 3}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).parent / "fixtures" / "released_v1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def recorded(released):
    with np.load(released / "recorded.npz") as arrays:
        return dict(arrays)


@pytest.fixture
def run(released, tmp_path):
    return shutil.copytree(released / "run", tmp_path / "run")


def resume(folder, recorded, steps=12):
    arrays = (np.where(recorded["missing"], 0, recorded["complex"]), recorded["missing"], recorded["truth"])
    first, second = (Example(*halves) for halves in zip(*(np.split(x[0, 0], 2) for x in arrays), strict=True))
    settings = config.load("lenet", RUN | {"num_steps": steps, "tensorboard": False})
    return trainer.train(settings, folder, sources={"train": [first], "validation": [second]}, quiet=True)


@pytest.mark.parametrize("name", ["rfinet", "unet", "lenet", "lite", "knn"])
def test_a_model_gives_the_same_scores(name, released, recorded, monkeypatch):
    monkeypatch.setattr(spikes, "log_odds", lambda patches: -np.inf)  # a rule beside the model, and no part of it
    data = recorded["complex" if name == "lenet" else "real"]
    scores = resolve(released / "models" / name).score(data, recorded["missing"])
    np.testing.assert_allclose(scores, recorded[f"scores/{name}"], rtol=1e-3, atol=1e-3)


def test_training_resumes_from_a_checkpoint(run, recorded):
    assert resume(run, recorded, 6).step == 6
    losses = [entry["loss"] for entry in resume(run, recorded).history["train"]]
    assert losses[:6] == recorded["losses"][:6].tolist()
    # That release's gradient strayed from finite differences in this narrow LeNet, so the runs drift apart.
    np.testing.assert_allclose(losses, recorded["losses"], atol=1e-3)
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["12", "6"]
    assert not (run / "tensorboard").exists()


@pytest.mark.parametrize("name", ["array.npy", "callisto.fit", "m9703a.h5", "seek.h5", "set.ms"])
def test_a_mask_fits_its_observation_and_is_applied(name, released, recorded):
    path, expected = released / "files" / name, recorded[f"mask/{name}"]
    with open_observation(path) as observation, open_mask(f"{path}.mask.h5", observation) as mask_of:
        np.testing.assert_array_equal(np.concatenate(list(map(mask_of, observation.blocks()))), expected)
    with open_observation(rfijax.apply(path)) as copy:
        applied = [np.isnan(block.data) if block.flags is None else block.flags for block in copy.blocks()]
    np.testing.assert_array_equal(np.concatenate(applied), expected)


@pytest.mark.parametrize(
    ("pattern", "content", "words"),
    [
        ("run.json", json.dumps({"rfijax_run": 2}), "has format 2"),
        ("run.json", json.dumps({"rfijax_run": 1, "config": []}), "run.json: is damaged"),
        ("results.json", "{}", "results.json: is damaged"),
        ("history.json", "[]", "history.json: is damaged"),
        ("checkpoints/6/record/metadata", json.dumps({"format": 1}), "cannot read this checkpoint"),
        ("checkpoints/6/arrays/_METADATA", "", "cannot read this checkpoint"),
        ("checkpoints/6/arrays/manifest.ocdbt", "", "cannot read this checkpoint"),
        ("checkpoints/6/arrays/d/*", "", "cannot read this checkpoint"),
    ],
)
def test_a_damaged_or_newer_run_gets_one_line(pattern, content, words, run, recorded):
    (file,) = run.glob(pattern)
    file.write_text(content)
    with pytest.raises(rfijax.RfijaxError, match=words) as caught:
        resume(run, recorded)
    assert "\n" not in str(caught.value)

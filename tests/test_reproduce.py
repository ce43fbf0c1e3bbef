import dataclasses
import json

import numpy as np
import pytest

from rfijax import RfijaxError, UsageError
from rfijax.datasets.dataset import Example
from rfijax.training import config, trainer
from tools.reproduce import __main__ as command
from tools.reproduce import baselines, comparison, observed, parts, sizes
from tools.reproduce.study import Study, score

# KNN stands in for the image networks, whose compilation alone would take minutes.
KNN = ("knn", {"model_settings.examples": 200, "eval_examples": 1})
LENET = {"model_settings.width": 2, "num_steps": 150, "batch_size": 64, "learning_rate": 0.03}
TINY = sizes.Size(
    "tiny",
    {"rfinet": KNN, "unet": KNN, "knn": KNN, "lenet": ("lenet", LENET)},
    hide={"num_train": 4, "num_validation": 0, "num_test": 2, "times": 32, "channels": 64},
    ska_low={"observations": 3, "times": 32, "channels": 64},
)


@pytest.fixture
def study(tmp_path):
    return Study(TINY, tmp_path / "work", tmp_path / "out")


def run(name, study):
    text = parts.run(name, study)
    assert (study.output / f"{name}.md").read_text() == text
    return json.loads((study.output / f"{name}.json").read_text())["results"], text


def spiky(shape, seed=0):
    """Complex noise with a standard deviation of 1, and where 5% of it has 30 added."""
    rng = np.random.default_rng(seed)
    truth = rng.random(shape) < 0.05
    noise = (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)
    return (noise + 30 * truth).astype(np.complex64), truth


def test_hide_is_scored_under_each_rule_with_models_trained_for_it(study, tmp_path):
    data, _, paper = study.hide_test()[0]
    inr = 2.0 * study.hide_test(truth="1sigma")[0].truth
    np.savez(tmp_path / "own.npz", data=data[None], paper_mask=paper[None], inr=inr[None])
    results, text = run("hide", dataclasses.replace(study, hide=str(tmp_path / "own.npz")))

    for rule, folder, truth in (("paper", "rfinet", paper), ("1sigma", "rfinet_1sigma", inr >= 1)):
        options = json.loads((study.workdir / folder / "run.json").read_text())["config"]["dataset_options"]
        assert options.get("truth", "paper") == rule
        assert results[rule]["genuine HIDE"]["flag everything"]["precision"] == pytest.approx(truth.mean())
        assert (study.output / f"hide_{rule}.png").read_bytes().startswith(b"\x89PNG")
    ours = results["paper"]["held-out tiles"]["RFI-Net"]
    assert f"| RFI-Net | 97.93 / 95.43 / 96.67 | {100 * ours['precision']:.2f} / " in text

    # Another part finds the same run, and trains nothing.
    written = (study.workdir / "rfinet" / "model.npz").stat().st_mtime_ns
    assert set(run("overfitting", study)[0]["RFI-Net"]) == {"train", "test"}
    assert (study.workdir / "rfinet" / "model.npz").stat().st_mtime_ns == written


def test_fractions_train_on_each_share(study):
    results, _ = run("fractions", study)
    assert list(results) == ["25%", "50%", "75%", "100%"]
    runs = [json.loads((study.workdir / f"unet{end}" / "run.json").read_text()) for end in ("_25", "_50", "_75", "")]
    assert [run["config"]["train_fraction"] for run in runs] == [0.25, 0.5, 0.75, 1.0]


@pytest.mark.parametrize("size", sizes.SIZES.values(), ids=sizes.SIZES)
def test_convergence_compares_four_variants(size, study, monkeypatch):
    asked = {}

    def train(config, folder, sources):
        asked[folder.name] = config.to_dict()
        entries = [{"step": step, "loss": 1 / step, "accuracy": 0.9, "f1": 0.92 + step / 500} for step in (10, 20, 30)]
        return trainer.Result(30, 30, {}, {"train": entries, "validation": entries})

    monkeypatch.setattr(trainer, "train", train)
    _, text = run("convergence", dataclasses.replace(study, size=size))
    assert "| no batch norm | 20 | 0.033 | 98.00 |" in text
    if size is sizes.FULL:
        assert set(asked) == {"rfinet", "rfinet_no_batch_norm", "rfinet_no_residual", "unet"}
        assert asked == {name: config.load(name).to_dict() for name in asked}
    else:
        shared = [{**found, "model": "", "model_settings": {}} for found in asked.values()]
        assert shared == shared[:1] * 4


def test_a_survey_in_any_unit_gets_a_seek_threshold_of_its_own(study, tmp_path):
    assert parts.run("surveys", study).startswith("surveys: not measured")
    assert not list(study.output.iterdir())
    truth = np.zeros((128, 256), bool)
    truth[40:80, 100:140] = True
    (tmp_path / "fast").mkdir()
    for index in range(3):
        np.save(tmp_path / "fast" / f"{index}.npy", np.random.default_rng(index).normal(100 + 50 * truth))
        np.save(tmp_path / "fast" / f"{index}.npy.mask.npy", truth)
    results, text = run("surveys", dataclasses.replace(study, fast=str(tmp_path / "fast"), fast_labels=".mask.npy"))
    assert list(results) == ["fast"]
    assert results["fast"]["scores"]["seek"]["f1"] > 0.8
    assert "| KNN | 87.69 / 94.05 / 90.75 |" in text


def test_lenet_is_scored_on_held_out_and_clean_visibilities(study):
    pytest.importorskip("aoflagger")
    results, _ = run("ska_low", study)
    held_out = results["rfi"]["set 2, held out"]
    assert held_out["AOFlagger"]["recall"] > 0.95
    assert held_out["LeNet"]["f1"] > 0.9
    counts = ("true_positives", "false_positives", "false_negatives", "true_negatives")
    assert sum(held_out["LeNet"][key] for key in counts) == 32 * 64
    for scores in results["clean"].values():
        assert scores["3-sigma clip"]["true_positives"] == 0
        assert scores["3-sigma clip"]["flagged"] > scores["5-sigma clip"]["flagged"]


def test_lenet_learns_from_aoflagger_on_one_file_and_is_tested_on_another(study, tmp_path):
    pytest.importorskip("aoflagger")
    for seed, name in enumerate("ab"):
        np.save(tmp_path / f"{name}.npy", spiky((60, 64), seed)[0])
    results, _ = run("observed", dataclasses.replace(study, visibilities=[f"{tmp_path}/a.npy,{tmp_path}/b.npy"]))
    assert results["a.npy"]["training samples"] == (60 - 20 - 6) * 64
    assert results["a.npy"]["scores"]["b.npy"]["LeNet"]["f1"] > 0.8

    np.save(tmp_path / "power.npy", np.abs(spiky((60, 64))[0]))
    with pytest.raises(RfijaxError, match=r"power\.npy: has too few unflagged complex"):
        observed.labelled(str(tmp_path / "power.npy"), validation=0.1, test=0.3)


def test_the_best_threshold_is_in_sigmas_and_serves_any_unit():
    data, truth = spiky((32, 64))
    method = baselines.best_threshold([Example(data, np.zeros_like(truth), truth)])
    assert method.settings["sigmas"] == pytest.approx(np.abs(data[truth]).min(), rel=0.1)
    assert score({"": method}, [Example(1024 * data, np.zeros_like(truth), truth)])[""]["f1"] == 1


def test_mistakes_are_reported_before_any_training(tmp_path):
    with pytest.raises(UsageError, match="the parts are hide, "):
        command.main(["table4", f"--workdir={tmp_path}/work"])
    with pytest.raises(RfijaxError, match=r"gone\.ms: no such file"):
        command.main([f"--visibilities={tmp_path}/gone.ms", f"--workdir={tmp_path}/work"])
    np.savez(tmp_path / "other.npz", data=np.zeros(3))
    with pytest.raises(RfijaxError, match=r"other\.npz: .*paper_mask"):
        comparison.genuine(tmp_path / "other.npz", "paper")
    assert not (tmp_path / "work").exists()


def test_the_help_names_every_part():
    assert [line.split()[0] for line in command.__doc__.splitlines() if line.startswith("  ")] == list(parts.PARTS)

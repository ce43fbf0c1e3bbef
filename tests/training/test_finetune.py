"""`rfijax finetune`, on a made-up telescope whose owners also flag three channels either side of a burst."""

import json

import jax
import numpy as np
import pytest

import rfijax
from bench.files.search import write_psrfits
from rfijax.cli.main import main
from rfijax.methods import methods
from rfijax.models import saved
from rfijax.training import config, engine
from rfijax.training.finetune import _fit_to_files, finetune
from rfijax.training.metrics import Counts, count
from tests.formats.samples import Threshold, grid_rows, snapshot, write_hdf5, write_ms

STEPS = 100


def baselines(number, seed):
    """Data and labels [number, 18, 64]."""
    rng = np.random.default_rng(seed)
    data = 100 + rng.normal(size=(number, 18, 64))
    labels = np.zeros(data.shape, bool)
    for image, label in zip(data, labels, strict=True):
        for time, channel in rng.integers((0, 3), (15, 61), (3, 2)):
            image[time : time + 3, channel] += 30
            label[time : time + 3, channel - 3 : channel + 4] = True
    return data.astype(np.float32), labels


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, labels = baselines(120, 0)
    np.save("a.npy", data)
    write_hdf5("a.npy.mask.h5", {"mask": labels})


def test_it_learns_a_telescopes_habits(tmp_path, capsys):
    inputs = snapshot(tmp_path)
    assert main(["finetune", "a.npy", f"--steps={STEPS}", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["helped"] and result["after"]["f1"] > result["before"]["f1"] + 0.15
    assert result["tiles"] == {"train": 84, "validation": 18, "test": 18}
    options = json.loads((tmp_path / "runs/finetuned/run.json").read_text())["config"]["dataset_options"]
    assert (options["times"], options["channels"]) == (18, 64)
    assert inputs.items() <= snapshot(tmp_path).items()

    data, labels = baselines(20, 1)
    before, after = (count(rfijax.flag(data, method=method), labels).f1 for method in ("lite", "runs/finetuned"))
    assert after > before + 0.15

    assert main(["finetune", "a.npy", f"--steps={STEPS}"]) == 0
    out, err = capsys.readouterr()
    assert "already finished" in err
    assert f"{result['before']['f1']:.4f}" in out and f"{result['after']['f1']:.4f}" in out
    assert out.endswith("To use the result: rfijax flag FILE --method runs/finetuned\n")


def test_the_starting_weights_are_kept_if_nothing_beats_them(monkeypatch):
    verdicts = iter([0.9, 0.8])
    monkeypatch.setattr(engine.Engine, "score", lambda *_: {"loss": 1, **Counts().scores(), "f1": next(verdicts)})
    result = finetune("a.npy", "run", steps=STEPS, quiet=True)
    assert result.exported_step == 0 and result.after == result.before
    assert "did not help" in str(result) and str(result).endswith("--method lite")
    start = saved.load(methods.model_path("lite"))
    jax.tree.map(np.testing.assert_array_equal, saved.load("run").arrays, start.arrays)


@pytest.mark.parametrize(("name", "labels"), [("a.sf", ".mask.h5"), ("gaps.ms", ".mask.h5"), ("flagged.ms", "flags")])
def test_only_a_flaggers_flags_are_preferred_to_a_mask_file(name, labels, tmp_path):
    path = tmp_path / name
    if name == "a.sf":
        digits = np.random.default_rng(0).integers(1, 120, (2, 16, 1, 8), np.uint8)
        write_psrfits(path, digits, 8, columns={"DAT_WTS": 1 - np.eye(2, 8, dtype=np.float32)})
    else:
        write_ms(path, grid_rows(FLAG=np.zeros((8, 2), bool))[1:] if name == "gaps.ms" else grid_rows())
    rfijax.flag_file(path, method=Threshold(), output=tmp_path, flag_impulses=True)
    settings = config.load("finetune")
    _fit_to_files(settings, [path], None, "")
    assert settings.dataset_options["labels"] == labels


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["bare.npy"], 1, "nothing to learn from: bare.npy has no flags"),
        (["unflagged.ms"], 1, "nothing to learn from: no sample"),
        (["flagged.ms"], 1, "too little unflagged data"),
        (["a.npy", "bare.npy"], 1, "bare.npy.mask.h5 does not exist"),
        (["absent.ms"], 1, "no such file"),
        (["a.npy", "--workdir=unflagged.ms"], 2, "something other than a training run"),
        (["a.npy", "--method=seek"], 2, "only a lite"),
        (["a.npy", "--method=other"], 2, "other is a unet"),
        (["a.npy", "--labels=masks"], 2, "suffix"),
        ([], 2, "at least one"),
    ],
)
def test_what_cannot_be_fine_tuned_gets_a_line_and_writes_nothing(arguments, status, words, tmp_path, capsys):
    np.save("bare.npy", baselines(3, 0)[0])
    for name, value in (("unflagged.ms", False), ("flagged.ms", True)):
        if name in str(arguments):
            write_ms(tmp_path / name, grid_rows(FLAG=np.full((8, 2), value)))
    saved.save("other", saved.SavedModel("unet", {}, "asinh", {}))
    before = set(tmp_path.rglob("*"))
    assert main(["finetune", *arguments]) == status
    assert words in capsys.readouterr().err.splitlines()[-1]
    assert set(tmp_path.rglob("*")) == before

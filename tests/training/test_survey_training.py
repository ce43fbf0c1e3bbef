"""The survey's training: its labels, and the real loop on one small shape."""

import json

import jax
import numpy as np
import pytest

import rfijax
from rfijax.methods import array_survey
from rfijax.training import config, survey_examples, trainer

SHAPE = survey_examples.Shape(16, 2, 16, 12)


def test_interference_that_holds_its_phase_does_more_harm():
    rng = np.random.default_rng(0)
    error = np.zeros((3, 1, 64, 48), "c8")
    error[0, ..., 24] = 0.2 * np.exp(2j * np.pi * rng.random(64))
    error[1, ..., 24] = 0.2
    error[2] = 0.2
    washed, carrier, band = survey_examples._harm(error, np.ones((64, 48)))[:, 0, 24]
    assert washed < 1 < carrier < band


def test_training_learns_and_gives_a_surveyor(tmp_path, monkeypatch):
    examples = (survey_examples.example(np.random.default_rng(seed), SHAPE) for seed in range(100))
    example = next(example for example in examples if 0.1 < (example.harm > 3).mean() < 0.5)
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(example))
    monkeypatch.setattr(survey_examples, "SHAPES", (SHAPE,))
    monkeypatch.setattr(survey_examples, "round_of", lambda seed, index: [example])
    settings = {"num_steps": 60, "eval_examples": 1, "eval_every": 60, "log_every": 10, "tensorboard": False}
    result = trainer.train(config.load("survey", settings), tmp_path, quiet=True)
    losses = [entry["loss"] for entry in result.history["train"]]
    assert losses[-1] < 0.5 * losses[0]
    assert json.loads((tmp_path / "results.json").read_text())["scores"]["validation"]["f1"] > 0.8
    assert trainer.train(config.load("survey", settings), tmp_path, quiet=True) == result
    shapes = [jax.tree.map(np.shape, s.variables) for s in (array_survey.load(tmp_path), array_survey.load())]
    assert shapes[0] == shapes[1]


def test_settings_of_other_models_are_refused(tmp_path):
    with pytest.raises(rfijax.UsageError, match="takes no model_settings"):
        trainer.train(config.load("survey", {"model_settings.width": 4}), tmp_path, quiet=True)

import dataclasses
import json
import weakref

import matplotlib.image
import numpy as np
import pytest
from sklearn import metrics as reference

import rfijax
from rfijax.cli.main import main
from rfijax.datasets import loading
from rfijax.errors import UsageError
from rfijax.training import evaluation
from rfijax.training.evaluation import evaluate
from rfijax.training.metrics import Counts, count
from tests.training import toy

SMALL = {"times": 8, "channels": 16}


class Threshold:
    name, settings = "threshold", ()

    def detect(self, data, missing, sensitivity):
        return data > 1 / sensitivity


class Ranking(Threshold):
    name = "ranking"

    def score(self, data, missing):
        return np.where(missing, np.nan, data - 1)


def faint(count, seed, shape):
    return [e._replace(data=e.data - 48 * e.truth) for e in toy.examples(count, seed, shape)]


def test_scores_and_areas_match_scikit_learn_over_batches_of_several_shapes(monkeypatch):
    monkeypatch.setattr(evaluation, "_BATCH_SAMPLES", 2000)
    source = faint(5, 0, (20, 40)) + faint(2, 1, (70, 30))
    data, truth = (np.concatenate([e[field][~e.missing] for e in source]) for field in (0, 2))
    found = evaluate([Ranking(), Threshold()], source)
    # A sweep ranks each sample by how many of its masks hold it.
    ranks = {"ranking": data, "threshold": sum(data > 1 / sensitivity for sensitivity in evaluation.SWEEP)}
    for name, scores in ranks.items():
        result = found[name].scores()
        assert found[name].counts.samples == len(truth)
        assert result["f1"] == pytest.approx(reference.f1_score(truth, data > 1))
        assert result["roc_auc"] == pytest.approx(reference.roc_auc_score(truth, scores), abs=2e-4)
        assert result["pr_auc"] == pytest.approx(reference.average_precision_score(truth, scores), abs=2e-4)


def test_only_a_few_examples_are_held_at_a_time(monkeypatch):
    monkeypatch.setattr(evaluation, "_BATCH_SAMPLES", 2 * 16 * 16)
    held = []

    class Source:
        def __len__(self):
            return 30

        def __getitem__(self, index):
            assert sum(data() is not None for data in held) <= 4
            (example,) = toy.examples(1, index)
            held.append(weakref.ref(example.data))
            return example

    assert evaluate({"mine": Ranking()}, Source())["mine"].counts.recall == 1
    assert len(held) == 30


def test_clean_data_have_a_share_flagged_and_no_curve():
    source = [e._replace(truth=np.zeros_like(e.truth)) for e in toy.examples(1, 0)]
    for result in evaluate([Ranking(), Threshold()], source).values():
        assert result.counts.flagged == (source[0].data > 1)[~source[0].missing].mean()
        assert result.to_json()["curve"] is None


def test_two_methods_cannot_share_a_label():
    with pytest.raises(UsageError, match="given twice"):
        evaluate([Threshold(), Threshold()], [])


def test_the_command_prints_a_table_and_json_and_draws_the_curves(tmp_path, capsys):
    command = ["evaluate", "sigma_clip", "--dataset=ska_low", *(f"--option={k}={v}" for k, v in SMALL.items())]
    assert main([*command, "--json", f"--plot={tmp_path}/curves.png"]) == 0
    result = json.loads(capsys.readouterr().out)["methods"]["sigma_clip"]
    source = loading.load("ska_low", "test", **SMALL)
    counts = sum((count(rfijax.flag(e.data, method="sigma_clip"), e.truth) for e in source), Counts())
    assert result["counts"] == dataclasses.asdict(counts)
    assert result["roc_auc"] > 0.5
    picture = matplotlib.image.imread(tmp_path / "curves.png")
    assert (picture[..., 2] - picture[..., 0] > 0.3).sum() > 500  # the first curve is blue

    assert main([*command, "--nocurves"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].split() == [
        "sigma_clip",
        *(f"{v:.4f}" for v in counts.scores().values()),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "at least one method"),
        ("seek --option=truth", "KEY=VALUE"),
        ("seek --option=truht=paper", "unknown option"),
        ("seek --dataset=hid", "did you mean 'hide'"),
        ("seek --plot=curves.txt", ".png"),
        ("seek --plot=curves.png --nocurves", "cannot go with"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message, capsys):
    assert main(["evaluate", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line

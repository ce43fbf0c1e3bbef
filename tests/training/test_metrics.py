import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from rfijax.training import ranking
from rfijax.training.metrics import Counts, count

seeds = st.integers(0, 2**32 - 1)
shares = st.sampled_from([0, 0.1, 0.5, 1])


def curve_of(scores, truth, parts=3):
    histogram = ranking.Histogram()
    for part in np.array_split(np.arange(len(scores)), parts):
        histogram.add(scores[part], truth[part])
    return histogram.curve()


@given(seeds, shares, shares)
def test_scores_match_scikit_learn_on_the_samples_present(seed, flagged, interfered):
    mask, truth, missing = (
        np.random.default_rng([seed, i]).random((4, 50)) < share for i, share in enumerate([flagged, interfered, 0.3])
    )
    counts = count(mask[:1], truth[:1], missing[:1]) + count(mask[1:], truth[1:], missing[1:])
    pair = truth[~missing], mask[~missing]
    expected = reference.precision_recall_fscore_support(*pair, average="binary", zero_division=0)[:3]
    assert list(counts.scores().values()) == pytest.approx([*expected, reference.accuracy_score(*pair), pair[1].mean()])


@given(seeds)
def test_curves_of_tied_scores_are_exactly_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truth = np.arange(300) % 4 == 0
    scores = np.round(rng.normal(truth, 2)).astype(np.float32)  # zeros of both signs among them
    curve = curve_of(scores, truth)
    false_positive_rate, recall, _ = reference.roc_curve(truth, scores, drop_intermediate=False)
    np.testing.assert_allclose(curve.false_positive_rate, false_positive_rate)
    np.testing.assert_allclose(curve.recall, recall)
    np.testing.assert_allclose(curve.precision, reference.precision_recall_curve(truth, scores)[0][::-1])


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_areas_match_scikit_learn_at_any_scale(unit):
    rng = np.random.default_rng(0)
    truth = rng.random(50_000) < 0.05
    scores = (rng.normal(3.0 * truth - 2) * unit).astype(np.float32)
    precision, recall, _ = reference.precision_recall_curve(truth, scores)
    expected = {
        "roc_auc": reference.roc_auc_score(truth, scores),
        "pr_auc": reference.average_precision_score(truth, scores),
        "best_f1": np.max(2 * precision * recall / (precision + recall)),
    }
    curve = curve_of(scores, truth)
    assert curve.summary() == pytest.approx(expected, abs=2e-4)
    points = curve.points(100)
    assert len(points["recall"]) <= 100
    assert np.trapezoid(points["recall"], points["false_positive_rate"]) == pytest.approx(expected["roc_auc"], abs=1e-3)


def test_a_sweep_is_sorted_closed_at_both_ends_and_loses_its_worse_points():
    curve = ranking.through([Counts(8, 5, 2, 85), Counts(4, 1, 6, 89), Counts(3, 2, 7, 88)])
    assert curve.true_positives.tolist() == [0, 4, 8, 10]
    assert curve.false_positives.tolist() == [0, 1, 5, 90]

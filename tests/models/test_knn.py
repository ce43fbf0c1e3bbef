import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.neighbors import KNeighborsClassifier

from rfijax.classical import knn
from rfijax.errors import UsageError

IMAGES = np.random.default_rng(0).standard_normal((4, 9, 11, 2), np.float32)
LABELS = IMAGES[..., 0] > 0.3


def neighbourhoods(images):
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
    return sliding_window_view(padded, (3, 3), (1, 2)).reshape(-1, 18)


def test_votes_as_scikit_learns_classifier():
    classifier = KNeighborsClassifier(5).fit(neighbourhoods(IMAGES[:2]), LABELS[:2].ravel())
    scores = knn.scorer(knn.fit(IMAGES[:2], LABELS[:2]))(IMAGES[2:])
    np.testing.assert_array_equal(scores.ravel() > 0, classifier.predict(neighbourhoods(IMAGES[2:])))


def test_the_subsample_is_of_valid_samples():
    arrays = knn.fit(IMAGES, LABELS, valid=LABELS, examples=20)
    assert arrays["features"].shape == (20, 18)
    assert arrays["labels"].all()


def test_too_few_examples():
    with pytest.raises(UsageError, match="at least 5 examples, but has 0"):
        knn.fit(IMAGES, LABELS, np.zeros_like(LABELS))

"""k nearest neighbours on each sample's 3x3 neighbourhood. The fitted model is just its examples."""

import threading
from collections.abc import Callable, Mapping

import numpy as np

from rfijax.errors import UsageError

NEIGHBOURS = 5
EXAMPLES = 20_000
_CHUNK = 1 << 16

# A search uses every core, and changes the process's BLAS thread limit while it runs.
_SEARCHING = threading.Lock()


def fit(
    images: np.ndarray,
    labels: np.ndarray,
    valid: np.ndarray | None = None,
    *,
    examples: int = EXAMPLES,
    seed: int = 0,
) -> dict[str, np.ndarray]:
    """The arrays to save: at most `examples` random samples' neighbourhoods, and their labels.

    `images` are scaled waterfalls [batch, time, freq, planes]; `labels` and `valid` are bool [batch, time, freq].
    """
    images, labels = np.asarray(images, np.float32), np.asarray(labels, bool)
    candidates = np.arange(labels.size) if valid is None else np.flatnonzero(valid)
    count = min(examples, len(candidates))
    if count < NEIGHBOURS:
        raise UsageError(f"KNN needs at least {NEIGHBOURS} examples, but has {count}")
    chosen = np.random.default_rng(seed).choice(candidates, count, replace=False)
    return {"features": _neighbourhoods(images, chosen), "labels": labels.reshape(-1)[chosen]}


def scorer(arrays: Mapping[str, np.ndarray], neighbours: int = NEIGHBOURS) -> Callable[[np.ndarray], np.ndarray]:
    """A function from images [batch, time, freq, planes] to the log odds of the vote [batch, time, freq]."""
    from sklearn.neighbors import NearestNeighbors

    # Trees are slower than brute force in this many dimensions.
    index = NearestNeighbors(n_neighbors=neighbours, algorithm="brute").fit(arrays["features"])

    def score(images: np.ndarray) -> np.ndarray:
        votes = np.empty(images.shape[:-1], np.float32)
        for start in range(0, votes.size, _CHUNK):
            samples = np.arange(start, min(start + _CHUNK, votes.size))
            with _SEARCHING:
                nearest = index.kneighbors(_neighbourhoods(images, samples), return_distance=False)
            votes.reshape(-1)[samples] = arrays["labels"][nearest].sum(1)
        return np.log((votes + 0.5) / (neighbours - votes + 0.5))

    return score


def _neighbourhoods(images: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """[samples, 9 * planes] around these flat indices. Beyond an edge, the edge's value repeats."""
    image, time, freq = (i[:, None, None] for i in np.unravel_index(samples, images.shape[:-1]))
    offsets = np.arange(-1, 2)
    rows = np.clip(time + offsets[:, None], 0, images.shape[1] - 1)
    columns = np.clip(freq + offsets, 0, images.shape[2] - 1)
    return images[image, rows, columns].reshape(len(samples), -1)

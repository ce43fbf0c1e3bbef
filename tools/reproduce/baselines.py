"""The flaggers that the networks are compared with, as `Method`s."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from sklearn.metrics import precision_recall_curve

from rfijax.classical.sigma_clip import SIGMAS
from rfijax.datasets.dataset import Source
from rfijax.methods.methods import resolve
from rfijax.models.scaling import noise_level
from rfijax.training import items
from rfijax.training.evaluation import evaluate

_noise_level = jax.jit(noise_level)


@dataclasses.dataclass(frozen=True)
class Fixed:
    """A `Method` with no sensitivity, made of a function from one baseline's data and missing [pol, time, freq]."""

    name: str
    flag: Callable[[np.ndarray, np.ndarray], np.ndarray]
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def detect(self, data: np.ndarray, missing: np.ndarray, sensitivity: float) -> np.ndarray:
        return np.stack([self.flag(*baseline) for baseline in zip(data, missing, strict=True)]) & ~missing


def everything() -> Fixed:
    return Fixed("flag everything", lambda data, missing: np.ones_like(missing))


def aoflagger() -> Fixed:
    """AOFlagger's default strategy."""
    from bench import aoflagger_peer  # Only Sun's experiments need the binding.

    def flag(data: np.ndarray, missing: np.ndarray) -> np.ndarray:
        # The binding takes one mask for all polarisations.
        return aoflagger_peer.flag(np.where(missing, 0, data), missing.all(0))[None]

    return Fixed("AOFlagger", flag)


def at_sensitivity(name: str, sensitivity: float) -> Fixed:
    method = resolve(name)
    return Fixed(
        name,
        lambda data, missing: method.detect(data[None], missing[None], sensitivity)[0],
        {"sensitivity": sensitivity},
    )


def sigma_clip(sigmas: float) -> Fixed:
    return at_sensitivity("sigma_clip", SIGMAS / sigmas)


def best_seek(train: Source) -> Fixed:
    """`seek` at the sensitivity with the best F1 on a few tiles of `train`. Its threshold is in the data's unit."""
    candidates = {f"{power}": at_sensitivity("seek", 10.0**power) for power in np.arange(-6, 16, 0.25).tolist()}
    found = evaluate(candidates, items.spread(train, 8), curves=False)
    return candidates[max(found, key=lambda label: found[label].counts.f1)]


def best_threshold(train: Source) -> Fixed:
    """Flags the visibilities whose amplitude reaches the number of sigmas that has the best F1 on `train`."""
    examples = [train[index] for index in range(len(train))]
    precision, recall, levels = precision_recall_curve(
        np.concatenate([truth[~missing] for _, missing, truth in examples]),
        np.concatenate([_sigmas(data, missing)[~missing] for data, missing, _ in examples]),
    )
    level = float(levels[np.argmax((precision * recall / np.maximum(precision + recall, 1e-12))[:-1])])

    def flag(data: np.ndarray, missing: np.ndarray) -> np.ndarray:
        return np.stack([_sigmas(*pol) for pol in zip(data, missing, strict=True)]) >= level

    return Fixed("amplitude threshold", flag, {"sigmas": level})


def _sigmas(data: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """The amplitude [time, freq] in standard deviations of the complex noise, from the estimate that LeNet uses."""
    return np.abs(data) / (math.sqrt(2) * float(_noise_level(data, ~missing)))

"""What flagging does to an image: each scene of `rfijax simulate`, flagged by each flagger and imaged by wsclean."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bench.imaging import flaggers
from bench.imaging.scene import Scene
from rfijax.simulate.observatory.presets import PRESETS
from rfijax.simulate.observatory.track import Track

Row = dict[str, Any]

NO_FLAGS, BEST = "no flags", "best mask"

_CUTS = (0.05, 0.2, 0.7, 2.0)  # sigmas of interference, above which the masks that compete for the best flag it


def run(repeats: int, wanted: Callable[[str], bool] = lambda label: True) -> Iterator[Row]:
    """A row for each scene and `wanted` flagger. `repeats` changes nothing."""
    labels = list(filter(wanted, (NO_FLAGS, BEST, *flaggers.present())))
    for name, preset in PRESETS.items():
        with tempfile.TemporaryDirectory() as folder:
            scene = Scene(Track(scene=name, **preset.size), Path(folder))
            for label in labels:
                yield {"path": label, "case": name} | _scores(scene, label)


def _scores(scene: Scene, label: str) -> dict[str, float]:
    if label == NO_FLAGS:
        return scene.scores(np.zeros(scene.strength.shape, bool))
    if label == BEST:
        return min((scene.scores(scene.strength > cut) for cut in _CUTS), key=lambda scores: scores["noise"])
    return scene.scores(flaggers.mask(label, scene))

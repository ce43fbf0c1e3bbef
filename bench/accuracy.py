"""python -m bench.accuracy

F1 of `lite`, `sumthreshold` and AOFlagger on randomised scenes that `lite` was not trained on.
"""

import functools
from collections.abc import Callable

import jax
import numpy as np

import rfijax
from bench import aoflagger_peer
from rfijax import runtime
from rfijax.simulate.scenes import scene
from rfijax.training.metrics import Counts, count

SCENES, SIZE, SEED = 100, 256, 1

Flagger = Callable[[np.ndarray, np.ndarray], np.ndarray]  # data and missing [pol, time, freq] to a mask [time, freq]


def shared(data: np.ndarray, missing: np.ndarray, method: str) -> np.ndarray:
    return (rfijax.flag(data, flags=missing, pol_axis=0, method=method) & ~missing).any(0)


def one_by_one(data: np.ndarray, missing: np.ndarray) -> np.ndarray:
    return (rfijax.flag(data, flags=missing, method="lite") & ~missing).any(0)


def aoflagger(data: np.ndarray, missing: np.ndarray) -> np.ndarray:
    return aoflagger_peer.flag(data, missing.all(0))


def scores(flaggers: dict[str, Flagger], pols: int, is_complex: bool) -> dict[str, Counts]:
    """Interference of 1 sigma or more is to be flagged. Under 0.1 sigma is clean, and the rest is not scored."""
    shape = (pols, SIZE, SIZE)
    simulate = jax.jit(lambda key: scene.scene(key, shape, jax.numpy.array(shape[1:]), is_complex=is_complex))
    counts = dict.fromkeys(flaggers, Counts())
    for key in jax.random.split(jax.random.key(SEED), SCENES):
        data, missing, strength, _ = jax.device_get(simulate(key))
        scored = ~missing.all(0) & ((strength >= 1) | (strength < scene.CLEAN_SIGMAS))
        for name, flagger in flaggers.items():
            counts[name] += count(flagger(data, missing)[scored], strength[scored] >= 1)
    return counts


def main() -> None:
    runtime.start()
    print("| data | method | precision | recall | F1 |", "|---" * 5 + "|", sep="\n")
    for title, pols, is_complex in (("real", 1, False), ("complex", 1, True), ("complex, 4 polarisations", 4, True)):
        flaggers: dict[str, Flagger] = {"lite": functools.partial(shared, method="lite")}
        if pols > 1:
            flaggers["lite, a pass for each polarisation"] = one_by_one
        flaggers |= {"sumthreshold": functools.partial(shared, method="sumthreshold"), "AOFlagger": aoflagger}
        for name, found in scores(flaggers, pols, is_complex).items():
            print(f"| {title} | {name} | {found.precision:.3f} | {found.recall:.3f} | {found.f1:.3f} |", flush=True)


if __name__ == "__main__":
    main()

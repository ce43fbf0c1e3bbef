"""Times the built-in methods beside AOFlagger on one batch of waterfalls.

rfijax is timed from NumPy array to NumPy mask. AOFlagger gets one process a core, each with its share of the batch
already in AOFlagger's own image type, and keeps its masks: no transfer or conversion is charged to it.
"""

import contextlib
import functools
import importlib.util
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import rfijax
from bench import aoflagger_pool, operations, scenes
from bench.timing import in_turn
from rfijax.methods import methods
from rfijax.models.lite.inputs import DEPTH, PATCH
from rfijax.resources import cores

Row = dict[str, Any]

DISTINCT = 2**24  # samples simulated; a larger batch repeats them

# The fewest element-wise operations a sample, each of which takes the place of a multiply-add. SumThreshold has 16
# passes of 10, and 40 for the noise. The strategy has three of those, two fits of 60, and SIR.
OPERATIONS = {"sumthreshold": 742, "bare kernel": 200}


def batch(shape: tuple[int, ...], samples_per_core: int, *, complex_: bool = False) -> np.ndarray:
    """[count, *shape], with at least one waterfall a core. `shape` is [time, freq] or [pol, time, freq]."""
    count = cores() * max(samples_per_core // math.prod(shape), 1)
    images = min(count * math.prod(shape[:-2]), max(DISTINCT // math.prod(shape[-2:]), 1))
    return np.resize(scenes.waterfalls(0, images, *shape[-2:], complex_=complex_), (count, *shape))


def compare(
    data: np.ndarray, names: Sequence[str], repeats: int, case: str = "", flags: np.ndarray | None = None
) -> Iterator[Row]:
    """A row for each of the methods, beside AOFlagger's default strategy."""
    flag = functools.partial(rfijax.flag, data, flags=flags, pol_axis=1 if data.ndim == 4 else None)
    return rows({name: functools.partial(flag, method=name) for name in names}, data, repeats, case, flags)


def rows(
    ours: dict[str, Callable[[], object]], data: np.ndarray, repeats: int, case: str, flags: np.ndarray | None = None
) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        peer = {}
        if importlib.util.find_spec("aoflagger"):
            peer["AOFlagger"] = stack.enter_context(aoflagger_pool.pool(data, flags, "bare kernel" in ours, cores()))
        rates = {name: data.size / seconds / 1e6 for name, seconds in in_turn(ours | peer, repeats).items()}
    pols = math.prod(data.shape[1:-2])
    for name in ours:
        on_device = name == "bare kernel" and jax.default_backend() != "cpu"
        yield {
            "path": name,
            "case": case,
            "shape": " x ".join(map(str, data.shape)),
            "peer": next(iter(peer), None),
            "unit": "Msamples/s",
            "rfijax": rates[name],
            "peer_rate": rates.get("AOFlagger"),
            "flops": 1e6 * (2 * OPERATIONS.get(name, 0) + (_network_flops() / pols if name == "lite" else 0)),
            "bytes": 0 if on_device else 1e6 * (data.itemsize + 1),
        }


@functools.cache
def _network_flops() -> float:
    """Of `lite`'s convolutions, for each time and channel."""
    lite: Any = methods.resolve("lite")
    patches = jnp.zeros((1, 64, 64, DEPTH))
    return operations.executed(lite.network.apply, next(iter(lite.variables.values())), patches) / (64 * PATCH) ** 2

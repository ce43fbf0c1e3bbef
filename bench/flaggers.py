"""The headline: the methods that need no training, and the bare kernel, on three shapes."""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

import rfijax
from bench import arrays, scenes
from bench.timing import in_turn
from rfijax.classical import knn
from rfijax.methods import batching, trained
from rfijax.models import saved, scaling
from rfijax.resources import cores

SHAPES = ((256, 128), (1024, 1024), (4096, 4096))
SAMPLES_PER_CORE = 2**23


def run(repeats: int) -> Iterator[arrays.Row]:
    for shape in SHAPES:
        data = arrays.batch(shape, SAMPLES_PER_CORE)
        yield from arrays.compare(data, ("lite", "sumthreshold", "seek", "sigma_clip"), repeats)
        data -= np.median(data[0])
        yield from arrays.rows({"bare kernel": _bare(data)}, data, repeats, "")
    for shape in SHAPES[:2]:
        data = arrays.batch((4, *shape), SAMPLES_PER_CORE, complex_=True)
        yield from arrays.compare(data, ("lite", "sumthreshold"), repeats, "complex, 4 polarisations")
    if importlib.util.find_spec("sklearn"):
        yield _knn(repeats)


def _bare(data: np.ndarray) -> Callable[[], object]:
    """`rfijax.sumthreshold` under `vmap`, on data on the device: whole, or on the CPU a cache's worth a call."""
    on_cpu = jax.default_backend() == "cpu"
    step = max(2**17 // data[0].size, 1) if on_cpu else len(data)
    chunks = [jax.device_put(data[start : start + step]) for start in range(0, len(data), step)]
    kernel = batching.jit(jax.vmap(rfijax.sumthreshold), static_argnums=(), wide=True)

    def work() -> None:
        with ThreadPoolExecutor(2 * cores()) as pool:
            list(pool.map(lambda chunk: kernel(chunk).block_until_ready(), chunks))

    return work


def _knn(repeats: int) -> arrays.Row:
    data = scenes.waterfalls(0, 2, *SHAPES[0])
    planes = np.array(jax.vmap(scaling.scale)(data, np.zeros(data.shape, bool)))
    model = saved.SavedModel("knn", {}, scaling.DEFAULT, knn.fit(planes, planes[..., 0] > 2))
    seconds = in_turn({"knn": functools.partial(rfijax.flag, data, method=trained.from_model(model))}, repeats)["knn"]
    return {
        "path": "KNN",
        "case": "",
        "shape": " x ".join(map(str, data.shape)),
        "unit": "Msamples/s",
        "rfijax": data.size / seconds / 1e6,
        "flops": 1e6 * 2 * model.arrays["features"].size,
    }

"""SumThreshold beside AOFlagger, on the same single-polarisation batches.

rfijax is timed from NumPy array to NumPy mask. AOFlagger gets one process a core, each with its share of the batch
already in AOFlagger's own image type, and keeps its masks: no transfer or conversion is charged to it.
"""

import contextlib
import functools
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import numpy as np

from bench import scenes
from bench.timing import in_turn

SHAPES = ((256, 128), (1024, 1024), (4096, 4096))
SAMPLES_PER_CORE = 2**23  # at least; never less than one image
DISTINCT = 2**25  # samples simulated; a larger batch repeats them

_held: list[Any] = []  # in a peer's process: its share of the batch


def run(repeats: int) -> Iterator[dict[str, Any]]:
    import rfijax
    from rfijax.flagging.batching import cores

    for times, channels in SHAPES:
        count = cores() * max(SAMPLES_PER_CORE // (times * channels), 1)
        images = scenes.waterfalls(0, min(count, DISTINCT // (times * channels)), times, channels)
        images = np.resize(images, (count, times, channels))
        edges = np.broadcast_to(np.minimum(np.arange(channels), np.arange(channels)[::-1]) < 4, (times, channels))
        scattered = edges | (np.random.default_rng(0).random((times, channels)) < 0.05)
        cases = [
            ("sumthreshold strategy", images, None, False),
            ("bare SumThreshold", images - np.median(images[0]), None, True),
        ]
        if (times, channels) == SHAPES[1]:
            cases += [
                ("strategy, edge channels flagged", images, edges, False),
                ("strategy, 5% flagged at random", images, scattered, False),
            ]
        for path, data, flags, bare in cases:

            def ours(data: np.ndarray = data, flags: np.ndarray | None = flags, bare: bool = bare) -> np.ndarray:
                return _bare(data) if bare else rfijax.flag(data, method="sumthreshold", flags=flags)

            with _aoflagger(data, flags, bare, cores()) as theirs:
                seconds = in_turn({"rfijax": ours, "peer": theirs}, repeats)
            yield {
                "path": path,
                "shape": f"{count} x {times} x {channels}",
                "peer": "AOFlagger",
                "unit": "Msamples/s",
                "rfijax": data.size / seconds["rfijax"] / 1e6,
                "peer_rate": data.size / seconds["peer"] / 1e6,
            }


@functools.cache
def _vmapped() -> Callable[[np.ndarray], Any]:
    import jax

    import rfijax

    return jax.jit(jax.vmap(rfijax.sumthreshold))


def _bare(data: np.ndarray) -> np.ndarray:
    """`rfijax.sumthreshold`, vmapped over the batch on an accelerator, and over a cache's worth a core on the CPU."""
    import jax

    from rfijax.flagging.batching import cores

    step = max(2**17 // data[0].size, 1) if jax.default_backend() == "cpu" else len(data)
    starts = range(0, len(data), step)
    with ThreadPoolExecutor(cores()) as pool:
        return np.concatenate(list(pool.map(lambda i: np.asarray(_vmapped()(data[i : i + step])), starts)))


@contextlib.contextmanager
def _aoflagger(data: np.ndarray, flags: np.ndarray | None, bare: bool, cores: int) -> Iterator[Callable[[], object]]:
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(ProcessPoolExecutor(1, context, _hold, (share, flags)))
            for share in np.array_split(data, cores)
        ]
        yield lambda: [job.result() for job in [worker.submit(_flag_held, bare) for worker in workers]]


def _hold(share: np.ndarray, flags: np.ndarray | None) -> None:
    from bench import aoflagger_peer

    _held.extend(aoflagger_peer.load(image, flags) for image in share)


def _flag_held(bare: bool) -> None:
    from bench import aoflagger_peer

    for loaded in _held:
        aoflagger_peer.run(loaded, bare=bare)

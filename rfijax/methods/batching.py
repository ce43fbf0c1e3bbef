"""Feeds stacks of waterfalls to a compiled function: padded to shared shapes, in chunks, on every core or device."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from jax.typing import ArrayLike

from rfijax import heap, resources, runtime
from rfijax.kernels.fusion import WIDE_VECTORS
from rfijax.methods import programs
from rfijax.resources import IN_FLIGHT

# Samples in one call, on the CPU and on an accelerator. A core works fastest on what fits its cache;
# an accelerator needs enough to fill it.
_CHUNK = 2**17, 2**25
_ONE_CORE = 2**22  # cells in the largest waterfall that one core computes alone
_TIGHT_HEAP = 2**26  # bytes
_turns = itertools.count()  # across calls, so that calls of one chunk each still go round the devices

Result = TypeVar("Result")

# Takes data and missing [batch, pol, time, freq], and the device to work on. Gives [batch, 1, time, freq].
ChunkFunction = Callable[[np.ndarray, np.ndarray, jax.Device], ArrayLike]


def jit(function: Callable[..., Any], *, static_argnums: tuple[int, ...], wide: bool = False) -> Callable[..., Any]:
    """`jax.jit` for a function of chunks, whose first argument after the static ones is [..., time, freq].

    Each core already has a chunk of its own, and splitting each loop over the cores too costs a fifth of the speed.
    With `wide`, it is compiled for AVX-512 where there is any.
    """
    options: dict[str, Any] = WIDE_VECTORS if wide else {}
    serial = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    shared, alone = (
        programs.jit(function, statics=len(static_argnums), options=options | more) for more in ({}, serial)
    )

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        times, channels = arguments[len(static_argnums)].shape[-2:]
        return (alone if times * channels <= _ONE_CORE else shared)(*arguments)

    return call


def bucket(size: int) -> int:
    """`size` rounded up to three significant bits, so that similar shapes share one compiled program."""
    step = 1 << max(size.bit_length() - 3, 0)
    return -(-size // step) * step


def padded_size(size: int, multiple: int) -> int:
    """The `multiple`, shared with similar sizes, to which an axis of `size` is padded."""
    return bucket(-(-size // multiple)) * multiple


def map_chunks(
    function: ChunkFunction,
    data: np.ndarray,
    missing: np.ndarray,
    *,
    multiple: int = 1,
    dtype: type = bool,
    samples: tuple[int, int] = _CHUNK,
) -> np.ndarray:
    """What `function` gives for `data` [batch, pol, time, freq], padded with missing samples to a `multiple`."""
    count, _, times, channels = data.shape
    mask: np.ndarray = np.empty((count, 1, times, channels), dtype)

    def run(part: slice, chunk: list[np.ndarray], device: jax.Device) -> None:
        mask[part] = np.asarray(function(chunk[0], chunk[1], device))[: count - part.start, :, :times, :channels]

    list(_in_threads(run, data, missing, multiple, samples))
    return mask


def each_chunk(
    function: Callable[..., Any], data: np.ndarray, missing: np.ndarray, values: np.ndarray, *, multiple: int
) -> Iterator[tuple[slice, Any]]:
    """Each chunk's place in the batch, and the arrays that `function(data, missing, values)` gives for it, in order.

    `values` [batch] has a number for each waterfall. The results keep their padding, but for that of the batch.
    """

    def run(part: slice, chunk: list[np.ndarray], device: jax.Device) -> tuple[slice, Any]:
        results = function(*jax.device_put((*chunk, padded(values[part], chunk[0].shape[:1], 0)), device))
        return part, jax.tree.map(lambda result: np.asarray(result)[: len(data) - part.start], results)

    return _in_threads(run, data, missing, multiple, _CHUNK)


def _in_threads(
    work: Callable[[slice, list[np.ndarray], jax.Device], Result],
    data: np.ndarray,
    missing: np.ndarray,
    multiple: int,
    samples: tuple[int, int],
) -> Iterator[Result]:
    """`work` on each padded chunk of `data` and `missing`, in order."""
    runtime.claim_jax()
    count, pols, times, channels = data.shape
    shape = (pols, padded_size(times, multiple), padded_size(channels, multiple))
    devices = jax.local_devices()
    on_cpu = devices[0].platform == "cpu"
    size = max(samples[not on_cpu] // math.prod(shape), 1)
    if not on_cpu:
        size = min(size, bucket(-(-count // len(devices))))

    # Taking pages back is slow, so the heap is kept tight only within a file's budget.
    growth = _TIGHT_HEAP if IN_FLIGHT.get(None) else resources.memory() // 4

    def run(start: int) -> Result:
        part, device = slice(start, start + size), devices[next(_turns) % len(devices)]
        chunk = [padded(data[part], (size, *shape), 0), padded(missing[part], (size, *shape), True)]
        result = work(part, chunk, device)
        if math.prod(shape) > _CHUNK[0] or not start:
            heap.tidy(growth)
        return result

    # Two threads a device let one chunk's transfers overlap another's work. Two a core fill the waits between XLA's own
    # threads, which matter only in a small chunk.
    threads = resources.cores() * (2 if math.prod(shape) <= _CHUNK[0] else 1) if on_cpu else 2 * len(devices)
    if on_cpu:
        threads = min(threads, max(IN_FLIGHT.get() // (size * math.prod(shape)), 1))
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(run, range(0, count, size))


def padded(array: np.ndarray, shape: tuple[int, ...], fill: float) -> np.ndarray:
    """`array` extended at its ends to `shape`."""
    if array.shape == shape:
        return array
    return np.pad(array, [(0, full - n) for full, n in zip(shape, array.shape, strict=True)], constant_values=fill)

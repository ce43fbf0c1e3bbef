"""LeNet beside PyTorch and AOFlagger: training at batch 16, then flagging with the weights that this gave.

rfijax flags from NumPy array to NumPy mask, scaling included, while PyTorch is handed samples already scaled. Each
timed call of the table gets new data, so that the table has to grow as it would in use. `flops` and `bytes` are
those of one step, one table or a million samples.
"""

import contextlib
import dataclasses
import functools
import importlib.util
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import rfijax
from bench import aoflagger_pool, scenes
from bench.timing import in_turn
from rfijax.configs import lenet
from rfijax.datasets.dataset import Example
from rfijax.methods import trained
from rfijax.methods.scorers import for_device
from rfijax.models import registry, saved, scaling
from rfijax.report.progress import Reporter
from rfijax.resources import cores
from rfijax.simulate import ska_low
from rfijax.training import items, loop
from rfijax.training.engine import Engine

# On the CPU and on an accelerator.
STEPS = 300, 1000  # in one timed call
NETWORK_SHAPE = (64, 128), (1024, 1024)
TABLE_SAMPLES_PER_CORE = 2**23, 2**22
TABLE_SHAPES = (256, 128), (1024, 1024)
DISTINCT = 2**23  # samples simulated; a larger batch repeats them

# A sample's products at width 64, less those with padding and those that are the same for every sample.
NETWORK_FLOPS = 2 * 320 * 64**2
WEIGHT_BYTES = 4 * 758_018
TABLE_FLOPS = 200  # a comparison and a sum for each bit of two medians, then amplitude, phase and a cell's fit
SAMPLE_BYTES = 9  # a complex64 in and a bool out

Row = dict[str, Any]
Work = Callable[[], object]


def run(repeats: int) -> Iterator[Row]:
    row, model = _training(repeats)
    yield row
    network = _network(model, repeats)
    yield network
    yield _building(model, repeats)
    for shape in TABLE_SHAPES:
        row = _table(model, shape, repeats)
        yield row
        if shape == TABLE_SHAPES[0] and network["peer"]:
            yield row | {key: network[key] for key in ("peer", "peer_rate", "stock_rate")}


def _training(repeats: int) -> tuple[Row, saved.SavedModel]:
    config, steps = lenet.get_config(), for_device(STEPS)
    pairs = _pairs(config.scaling)
    engine = Engine(config, registry.build(config.model, config.model_settings), pairs)
    state, done = engine.initial_state(), 0
    peers = {}
    if peer := _peer():
        peers = peer.trainers(jax.device_get(state.variables), *pairs, config, steps, _torch_device())

    with Reporter(quiet=True).task("step", config.num_steps) as update:
        log = loop.Log({"train": []}, config.log_every, lambda tag, value, step: None, update)

        def train() -> None:
            nonlocal state, done
            *_, (done, state) = loop.steps(engine, state, range(done, done + steps), (config.log_every,), log)
            log.catch_up()

        rates = {name: steps / seconds for name, seconds in in_turn({"rfijax": train, **peers}, repeats).items()}

    # The weights are read going forward and back, then they and their momentum are read and written.
    costs = 3 * config.batch_size * NETWORK_FLOPS, 6 * WEIGHT_BYTES
    row = _row("LeNet training", f"batch {config.batch_size}", "steps/s", rates, *costs)
    return row, saved.SavedModel(config.model, config.model_settings, config.scaling, jax.device_get(state.variables))


def _pairs(kind: str) -> items.Items:
    """The labelled samples of one simulated baseline."""
    times = np.arange(600)
    stations = (np.full_like(times, station) for station in (3, 19))
    data, truth, _ = jax.device_get(ska_low.rows(ska_low.observation_key(0, 2), times, *stations, channels=200))
    example = Example(data[..., 0], np.zeros_like(truth), truth)
    return items.prepare([example], kind, pointwise=True, scratch=Path(tempfile.gettempdir()))


def _network(model: saved.SavedModel, repeats: int) -> Row:
    (data,) = scenes.waterfalls(0, 1, *NETWORK_SHAPE[jax.default_backend() != "cpu"], complex_=True)
    method: Any = trained.from_model(model)
    contenders = {"rfijax": functools.partial(rfijax.flag, data, method=dataclasses.replace(method, table=None))}
    if peer := _peer():
        pairs = jax.jit(scaling.scale, static_argnums=2)(data, np.zeros(data.shape, bool), model.scaling)
        contenders |= peer.flaggers(model.arrays, np.array(pairs).reshape(-1, 2), _torch_device())
    rates = {name: data.size / seconds / 1e6 for name, seconds in in_turn(contenders, repeats).items()}
    return _row("LeNet flagging, network", _shape(data), "Msamples/s", rates, 1e6 * NETWORK_FLOPS, 1e6 * SAMPLE_BYTES)


def _building(model: saved.SavedModel, repeats: int) -> Row:
    """An empty table's first waterfall, with the programs already compiled."""
    data = _turned(scenes.waterfalls(0, 1, *TABLE_SHAPES[1], complex_=True), 0)
    methods: list[Any] = [trained.from_model(model) for _ in range(repeats + 1)]
    unused = iter(methods)
    seconds = in_turn({"rfijax": lambda: rfijax.flag(data, method=next(unused))}, repeats)["rfijax"]
    costs = methods[0].table.points * NETWORK_FLOPS + data.size * TABLE_FLOPS, data.size * SAMPLE_BYTES
    return _row("LeNet table, built on its first waterfall", _shape(data), "tables/s", {"rfijax": 1 / seconds}, *costs)


def _table(model: saved.SavedModel, shape: tuple[int, int], repeats: int) -> Row:
    size = shape[0] * shape[1]
    count = cores() * for_device(TABLE_SAMPLES_PER_CORE) // size
    data = np.resize(scenes.waterfalls(1, min(count, DISTINCT // size), *shape, complex_=True), (count, *shape))
    method, unused = trained.from_model(model), [_turned(data, seed) for seed in range(repeats + 1)]
    contenders: dict[str, Work] = {"rfijax": lambda: rfijax.flag(unused.pop(), method=method)}
    with contextlib.ExitStack() as stack:
        if importlib.util.find_spec("aoflagger"):
            contenders["AOFlagger"] = stack.enter_context(aoflagger_pool.pool(unused[0], None, False, cores()))
        rates = {name: data.size / seconds / 1e6 for name, seconds in in_turn(contenders, repeats).items()}
    return _row("LeNet flagging, table", _shape(data), "Msamples/s", rates, 1e6 * TABLE_FLOPS, 1e6 * SAMPLE_BYTES)


def _turned(data: np.ndarray, seed: int) -> np.ndarray:
    """`data` with a random phase for each channel of each waterfall, so that interference comes at every phase."""
    turns = np.random.default_rng(seed).random((len(data), 1, data.shape[-1]))
    return data * np.exp(2j * np.pi * turns).astype(np.complex64)


def _row(path: str, shape: str, unit: str, rates: dict[str, float], flops: float, bytes_: float) -> Row:
    """The peer is the fastest of the `rates` that are not rfijax's."""
    best = max(rates.keys() - {"rfijax"}, key=rates.__getitem__, default=None)
    return {
        "path": path,
        "shape": shape,
        "peer": f"PyTorch on {_torch_device()}, {best}" if "stock" in rates else best,
        "unit": unit,
        "rfijax": rates["rfijax"],
        "peer_rate": rates[best] if best else None,
        "stock_rate": rates.get("stock"),
        "flops": flops,
        "bytes": bytes_,
    }


def _shape(data: np.ndarray) -> str:
    return " x ".join(map(str, data.shape))


def _peer() -> Any:
    return importlib.import_module("bench.torch_lenet") if importlib.util.find_spec("torch") else None


def _torch_device() -> str:
    import torch

    return "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"

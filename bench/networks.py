"""Times RFI-Net and U-Net in rfijax and in PyTorch, in turn, on the same tiles.

Both compute in float32 on a CPU and in bfloat16 on a GPU. When flagging, rfijax's time includes scaling the data,
while PyTorch is handed tiles already scaled. Training is that of the shipped config, from the drawing of each batch to
the reading of its loss, without validation and checkpoints.
"""

import functools
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from bench import operations, scenes
from bench.timing import in_turn
from rfijax.methods import trained
from rfijax.models import registry, saved, scaling
from rfijax.models.layers import Variables
from rfijax.models.network import Network
from rfijax.training import config as configuration
from rfijax.training import devices, loop, steps
from rfijax.training.engine import Engine
from rfijax.training.items import Items

TIMES, CHANNELS = 128, 256
TITLES = {"rfinet": "RFI-Net", "unet": "U-Net"}

Work = Callable[[], Any]


class Case(NamedTuple):
    name: str  # of a shipped config
    task: str  # "flagging" or "training"
    batch: int  # rfijax's tiles in a call, or in a step
    peer_batches: tuple[int, ...]  # PyTorch gets the fastest
    steps: int = 1  # in one timed call
    width: int = 0  # 0 for the paper's


def cases() -> list[Case]:
    if jax.default_backend() == "cpu":
        return [
            Case("rfinet", "flagging", 8, (1, 4, 8)),
            Case("unet", "flagging", 8, (1, 2, 4)),
            Case("rfinet", "training", 8, (2, 4, 8)),
            Case("unet", "training", 1, (1, 2), steps=2),
        ]
    sizes = {"flagging": (256, (16, 64, 256)), "training": (32, (8, 32, 64), 10)}
    return [Case(name, task, *sizes[task]) for task in sizes for name in TITLES]


def run(repeats: int) -> Iterator[dict[str, Any]]:
    """One row for each case. A rate is the median of `repeats` warm calls."""
    return (measure(case, repeats) for case in cases())


def measure(case: Case, repeats: int, *, compiled: bool = True) -> dict[str, Any]:
    """The row of `case`. Without `compiled`, PyTorch is only eager."""
    width = {"model_settings.width": case.width} if case.width else {}
    config = configuration.load(case.name, {"batch_size": case.batch, **width})
    network = registry.build(config.model, config.model_settings, registry.compute_dtype())
    data = scenes.waterfalls(0, max(case.batch, *case.peer_batches), TIMES, CHANNELS)
    scale = functools.partial(scaling.scale, kind=config.scaling)
    features = np.array(jax.jit(jax.vmap(scale))(data, np.zeros(data.shape, bool)))
    items = Items(features, (features[..., 0] > 2).astype(np.uint8))

    if case.task == "flagging":
        ours, executed = _flagging(config, network, data[: case.batch], items)
    else:
        ours, executed = _training(config, network, items, case.steps)
    device = _peer_device()
    peer_batch, peers = _peers(case, config, items, device, compiled) if device else (0, {})

    seconds = in_turn({"rfijax": ours, **peers}, repeats)
    rates = {mode: case.steps * peer_batch / seconds[mode] for mode in peers}
    best = max(rates, key=rates.__getitem__, default=None)
    return {
        "path": f"{TITLES[case.name]} {case.task}" + (f", width {case.width}" if case.width else ""),
        "shape": f"{case.batch} x {TIMES} x {CHANNELS}",
        "peer": f"PyTorch {best}, batch {peer_batch}" if best else None,
        "unit": "tiles/s",
        "rfijax": case.steps * case.batch / seconds["rfijax"],
        "peer_rate": rates[best] if best else None,
        "stock_rate": rates.get("stock"),
        # A step computes each convolution, and its gradients for the input and for the kernel.
        "flops": operations.direct(network, _like(features[:1])) * (3 if case.task == "training" else 1),
        "executed_flops": executed,
    }


def _flagging(config: ConfigDict, network: Network, data: np.ndarray, items: Items) -> tuple[Work, float]:
    """The work, and the operations that it executes for a tile."""
    variables = _random_variables(network, _like(items.features[:1]))
    method = trained.from_model(saved.SavedModel(config.model, config.model_settings, config.scaling, variables))
    fast, shapes = network.folded(variables)
    stack = data[:, None]
    work = functools.partial(method.detect, stack, np.zeros(stack.shape, bool), 1.0)
    return work, operations.executed(fast.apply, shapes, items.features[:1])


def _training(config: ConfigDict, network: Network, items: Items, count: int) -> tuple[Work, float]:
    """`count` steps, and the operations that they execute for a tile."""
    engine, optimizer = Engine(config, network, items), steps.optimizer(config)
    variables = _random_variables(network, _like(items.features[:1]))
    start = steps.State(np.int32(0), dict(variables), optimizer.init(variables["params"]))
    state, done = jax.device_put(start, devices.replicated()), 0
    log = loop.Log({"train": []}, config.log_every, lambda tag, value, step: None, lambda step, remark: None)

    def work() -> None:
        nonlocal state, done
        *_, (done, state) = loop.steps(engine, state, range(done, done + count), (config.log_every,), log)
        log.catch_up()
        jax.block_until_ready(state)

    step = functools.partial(steps.train_step, network, optimizer, config.seed)
    batch = tuple(array[: config.batch_size] for array in items)
    return work, operations.executed(step, state, batch) / config.batch_size


def _like(array: np.ndarray) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def _random_variables(network: Network, inputs: jax.ShapeDtypeStruct) -> Variables:
    """As at the start of training, without compiling the initialisers."""
    rng = np.random.default_rng(0)

    def draw(path: Any, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        if path[-1].key == "kernel":
            return rng.standard_normal(leaf.shape, np.float32) * (2 * leaf.shape[-1] / leaf.size) ** 0.5
        return np.full(leaf.shape, path[-1].key in ("scale", "variance"), np.float32)

    return jax.tree.map_with_path(draw, jax.eval_shape(network.init, jax.random.key(0), inputs))


def _peer_device() -> str | None:
    """PyTorch's name for the device that rfijax uses, if PyTorch is installed and can use it."""
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    return {"cpu": "cpu", "gpu": "cuda" if torch.cuda.is_available() else None}.get(jax.default_backend())


def _peers(case: Case, config: ConfigDict, items: Items, device: str, compiled: bool) -> tuple[int, dict[str, Work]]:
    """The batch size at which eager PyTorch is fastest, and the work of each of its modes at that size."""
    from bench import torch_networks

    network = torch_networks.build(config, items.features.shape[-1])
    if case.task == "flagging":
        make = functools.partial(torch_networks.flagging, network, items.features, device)
    else:
        make = functools.partial(torch_networks.training, network, config, items, case.steps, device)
    eager = make("eager")
    seconds = in_turn({str(n): functools.partial(eager, n) for n in case.peer_batches}, 1)
    batch = max(case.peer_batches, key=lambda n: n / seconds[str(n)])
    modes: dict[str, Work] = {
        "stock": functools.partial(make("stock"), batch),
        "eager": functools.partial(eager, batch),
    }
    if compiled and torch_networks.compiles(work := functools.partial(make("compiled"), batch)):
        modes["compiled"] = work
    return batch, modes

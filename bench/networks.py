"""Times RFI-Net in rfijax and in eager PyTorch, in turn, with the same weights on the same tiles.

Both compute in float32 on a CPU and in bfloat16 on a GPU. When flagging, rfijax's time includes scaling the data,
while PyTorch is handed tiles already scaled.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch

from bench import scenes, torch_rfinet
from bench.timing import in_turn
from rfijax.flagging import trained
from rfijax.models import registry, saved, scaling
from rfijax.training import steps

TIMES, CHANNELS = 128, 256
RATE = 1e-4

Work = Callable[[], Any]


class Case(NamedTuple):
    task: str  # "flagging" or "training"
    width: int
    batch: int  # rfijax's tiles in one timed call
    peer_batches: tuple[int, ...]  # PyTorch gets the fastest


def cases() -> list[Case]:
    if jax.default_backend() == "cpu":
        sizes = {32: (2, (1, 2, 4)), 8: (4, (1, 4, 8))}
        return [Case(task, width, *sizes[width]) for width in sizes for task in ("flagging", "training")]
    return [Case("flagging", 32, 256, (16, 64, 256)), Case("training", 32, 32, (8, 32, 64))]


def run(repeats: int = 3) -> list[dict[str, Any]]:
    """One row for each case. A rate is the median of `repeats` warm calls."""
    return [measure(case, repeats) for case in cases()]


def measure(case: Case, repeats: int) -> dict[str, Any]:
    device = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    network = torch_rfinet.RFINet(scaling.planes(scaling.DEFAULT), case.width)
    variables = torch_rfinet.flax_variables(network.state_dict())
    model = saved.SavedModel("rfinet", {"width": case.width}, scaling.DEFAULT, variables)
    data = scenes.waterfalls(0, max(case.batch, *case.peer_batches), TIMES, CHANNELS)
    planes = np.array(jax.jit(jax.vmap(scaling.scale))(data, np.zeros(data.shape, bool)))

    if case.task == "flagging":
        ours, peer = _flagging(model, data[: case.batch]), _torch_flagging(network, planes, device)
    else:
        labels = planes[..., 0] > 2
        ours = _training(model, planes[: case.batch], labels[: case.batch])
        peer = _torch_training(network, planes, labels, device)

    seconds = in_turn({"rfijax": ours, **{str(n): functools.partial(peer, n) for n in case.peer_batches}}, repeats)
    peer_rate, peer_batch = max((n / seconds[str(n)], n) for n in case.peer_batches)
    return {
        "path": f"RFI-Net {case.task}, width {case.width}",
        "shape": f"{CHANNELS}x{TIMES}",
        "peer": f"PyTorch eager, {device}, batch {peer_batch}",
        "unit": "tiles/s",
        "rfijax": case.batch / seconds["rfijax"],
        "peer_rate": peer_rate,
    }


def _flagging(model: saved.SavedModel, data: np.ndarray) -> Work:
    stack = data[:, None]
    return functools.partial(trained.from_model(model).detect, stack, np.zeros(stack.shape, bool), 1.0)


def _training(model: saved.SavedModel, planes: np.ndarray, labels: np.ndarray) -> Work:
    network, tx = registry.build(model.name, model.settings, registry.compute_dtype()), optax.adam(RATE)
    step = jax.jit(functools.partial(steps.train_step, network, tx, 0), donate_argnums=0)
    variables = jax.tree.map(jnp.array, model.arrays)
    state = steps.State(jnp.zeros((), jnp.int32), variables, tx.init(variables["params"]))
    batch = jnp.asarray(planes), jnp.asarray(labels, jnp.uint8)

    def work() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(step(state, batch))

    return work


def _torch_flagging(network: torch_rfinet.RFINet, planes: np.ndarray, device: str) -> Callable[[int], Any]:
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    fast = torch_rfinet.folded(network).to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode()
    def work(batch: int) -> np.ndarray:
        logits = fast(torch.from_numpy(planes[:batch]).permute(0, 3, 1, 2).to(device, dtype))
        return (logits[:, 1] > logits[:, 0]).cpu().numpy()

    return work


def _torch_training(
    network: torch_rfinet.RFINet, planes: np.ndarray, labels: np.ndarray, device: str
) -> Callable[[int], Any]:
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimizer = torch.optim.Adam(network.parameters(), RATE, fused=True)
    inputs, targets = (
        torch.from_numpy(planes).permute(0, 3, 1, 2).to(device),
        torch.from_numpy(labels).to(device).long(),
    )

    def work(batch: int) -> float:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = torch.nn.functional.cross_entropy(network(inputs[:batch]), targets[:batch])
        loss.backward()
        optimizer.step()
        return loss.item()

    return work

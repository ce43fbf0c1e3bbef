"""A network, its optimiser and its data, compiled for the mesh."""

from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from rfijax.errors import UsageError
from rfijax.models.network import Network
from rfijax.training import devices, feeds, steps, stream
from rfijax.training.items import Items
from rfijax.training.metrics import Counts
from rfijax.training.order import Order
from rfijax.training.steps import State, Variables

if TYPE_CHECKING:
    from ml_collections import ConfigDict

_EVAL_SAMPLES = 1024  # a pointwise model's validation batch, on each device


class Engine:
    """Runs training steps and scores weights. Reads and writes no file."""

    def __init__(
        self, config: "ConfigDict", model: Network, items: Items | None, start: Variables | None = None
    ) -> None:
        """Without `items`, it trains on fresh scenes. Without `start`, the weights start at random."""
        self._feed: feeds.Feed
        item_shape: tuple[int, ...]
        if items is None:
            self._feed, item_shape = stream.Stream(config.seed, config.batch_size), stream.ITEM_SHAPE
            self.steps_per_epoch, self.streamed = config.num_steps, True
        else:
            crop = _checked_crop(config.crop, items.labels.shape[1:], model)
            slack = tuple(size - part for size, part in zip(items.labels.shape[1:], crop, strict=False))
            order = Order(config.seed, len(items.labels), config.batch_size, slack)
            self.steps_per_epoch = order.steps_per_epoch
            self.streamed = sum(array.nbytes for array in items) > config.device_memory_mb << 20
            self._feed = (feeds.Streamed if self.streamed else feeds.Resident)(items, order, crop)
            item_shape = (*crop, *items.features.shape[1 + len(crop) :])
        self.steps_per_dispatch: int = config.steps_per_dispatch or _steps_per_dispatch(model)
        self._eval_batch = jax.device_count() * (_EVAL_SAMPLES if model.pointwise else 1)
        if jax.default_backend() != "cpu":
            self._eval_batch = max(self._eval_batch, config.batch_size)

        tx = steps.optimizer(config)
        step = partial(steps.train_step, model, tx, config.seed, easy_loss=config.easy_loss)
        jit = partial(jax.jit, out_shardings=devices.replicated())
        # This runs once, and optimising a random generator for each layer would take longer than running it.
        self.initial_state = jit(
            partial(steps.initial_state, model, tx, config.seed, item_shape, start),
            compiler_options={"xla_backend_optimization_level": 0},
        )
        self.all_finite = jit(steps.all_finite)
        self._train = jit(partial(steps.train_steps, step, self._feed.take, self.steps_per_dispatch), donate_argnums=0)
        self._eval = jit(partial(steps.eval_step, model))

    def abstract_state(self) -> State:
        """The state's shapes and shardings, without its cost."""
        return self.initial_state.eval_shape()

    def advance(self, state: State, first_step: int, count: int) -> tuple[State, jax.Array]:
        """Start `count` steps, at most `steps_per_dispatch`, and return without waiting. `state` is used up."""
        return self._train(state, self._feed.supply(first_step, self.steps_per_dispatch), np.int32(count))

    def score(self, variables: Variables, items: Items) -> dict[str, float]:
        """The mean loss on `items`, and the scores of the mask."""
        starts = range(0, len(items.labels), self._eval_batch)
        results = jax.device_get([self._eval(variables, self._batch(items, start)) for start in starts])
        counts = sum((Counts(*part.tolist()) for _, part in results), Counts())
        return {"loss": sum(float(loss) for loss, _ in results) / counts.samples, **counts.scores()}

    def _batch(self, items: Items, start: int) -> Any:
        def filled(array: np.ndarray, value: int) -> jax.Array:
            part = array[start : start + self._eval_batch]
            padding = [(0, self._eval_batch - len(part))] + [(0, 0)] * (part.ndim - 1)
            return devices.put(np.pad(part, padding, constant_values=value), devices.split())

        return filled(items.features, 0), filled(items.labels, steps.IGNORED)


def _steps_per_dispatch(model: Network) -> int:
    # On a CPU, XLA runs a step about five times slower inside a loop than on its own.
    if jax.default_backend() == "cpu":
        return 1
    return 250 if model.pointwise else 10


def _checked_crop(crop: tuple[int, ...], shape: tuple[int, ...], model: Network) -> tuple[int, ...]:
    """`crop`, cut down to items of this shape."""
    if crop and not shape:
        raise UsageError("config.crop is for image models; this model sees one sample at a time")
    if crop and model.patch > 1:
        raise UsageError("config.crop is not for lite; set the data set's times and channels instead")
    return tuple(min(part, size) for part, size in zip(crop, shape, strict=False))

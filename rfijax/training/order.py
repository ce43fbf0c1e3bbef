"""Which items each step trains on: a pure function of the seed and the step, whatever the devices."""

import dataclasses
import functools

import numpy as np


@dataclasses.dataclass(frozen=True)
class Order:
    """An endless run of epochs, each a fresh shuffle of all the items, read off in batches."""

    seed: int
    items: int
    batch_size: int
    slack: tuple[int, ...] = ()  # how far a crop can move along each axis of an item

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.items // self.batch_size)

    def picks(self, first_step: int, steps: int) -> np.ndarray:
        """[steps, batch, 1 + len(slack)]: an item's index, then the corner of its crop."""
        start, stop = first_step * self.batch_size, (first_step + steps) * self.batch_size
        parts = [
            _epoch(self, epoch)[max(start - epoch * self.items, 0) : stop - epoch * self.items]
            for epoch in range(start // self.items, -(-stop // self.items))
        ]
        return np.concatenate(parts).reshape(steps, self.batch_size, -1)


@functools.lru_cache(maxsize=2)
def _epoch(order: Order, epoch: int) -> np.ndarray:
    rng = np.random.default_rng([order.seed, epoch])
    columns = [rng.permutation(order.items), *(rng.integers(0, room + 1, order.items) for room in order.slack)]
    return np.stack(columns, -1)

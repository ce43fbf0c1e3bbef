"""Fresh scenes without end, as `lite`'s training examples. Each is a pure function of the seed and its place."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rfijax.models.lite.inputs import DEPTH, PATCH, inputs
from rfijax.simulate.scenes import scene
from rfijax.training import devices
from rfijax.training.items import Items
from rfijax.training.steps import CLEAN, IGNORED, RFI, SKY, STRONG, Batch

Shape = tuple[int, int]

TILE = (128, 256)  # the main example: part of a large scene, or several small ones side by side
ITEM_SHAPE = (TILE[0] // PATCH, TILE[1] // PATCH, DEPTH)


class Kind(NamedTuple):
    shape: tuple[int, int, int]
    is_complex: bool
    scenes: int  # in one round
    cut: float  # the chance that an axis is shorter than it could be


# A step trains on a batch of each shape. The network must meet small images as they are, with their edges close by.
GROUPS: dict[Shape, tuple[Kind, ...]] = {
    TILE: (
        Kind((1, 256, 256), False, 4, 0.05),
        Kind((1, 256, 256), True, 3, 0.05),
        Kind((1, 128, 512), False, 2, 0.1),
        Kind((1, 512, 256), False, 1, 0.05),
        Kind((4, 64, 128), False, 4, 0.3),
        Kind((4, 64, 128), True, 4, 0.3),
    ),
    (32, 64): (Kind((4, 32, 64), False, 6, 0.4), Kind((4, 32, 64), True, 10, 0.4)),
    (16, 256): (Kind((1, 16, 256), False, 16, 0.8),),
    (16, 32): (Kind((4, 16, 32), True, 16, 0.7),),
    (96, 16): (Kind((1, 96, 16), False, 12, 0.7),),
}
_WINDOW = 24  # rounds that a batch draws from
_ROUND_SERVES = 72  # examples of each shape, so that each is seen three to six times


def round_of(seed: int, index: int) -> list[Items]:
    """Examples of each shape. Training takes the rounds from 0 up, and validation those below."""
    keys = (jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), index % 2**32), n) for n in itertools.count())
    return [_joined(_examples(kind, next(keys), tile) for kind in kinds) for tile, kinds in GROUPS.items()]


def validation(seed: int, count: int) -> Items:
    """`count` main examples that training never sees."""
    rounds = [round_of(seed, -1)[0]]
    rounds += [round_of(seed, -index - 1)[0] for index in range(1, -(-count // len(rounds[0].labels)))]
    return Items(*(array[:count] for array in _joined(rounds)))


class Stream:
    """A feed that draws each batch from the latest rounds, and simulates a new one whenever they have served enough."""

    def __init__(self, seed: int, batch_size: int) -> None:
        self._seed, self._batch_size = seed, batch_size
        self._round = functools.lru_cache(maxsize=2 * _WINDOW)(functools.partial(round_of, seed))

    def supply(self, first_step: int, steps: int) -> Any:
        batches = [self._batches(step) for step in range(first_step, first_step + steps)]
        return jax.tree.map(lambda *arrays: devices.put(np.stack(arrays), devices.split(1)), *batches)

    def take(self, supply: Any, index: Any) -> list[Batch]:
        return [(features[index], labels[index]) for features, labels in supply]

    def _batches(self, step: int) -> list[Items]:
        rng = np.random.default_rng([self._seed, step])
        newest = step * self._batch_size // _ROUND_SERVES
        rounds = map(self._round, rng.integers(max(newest - _WINDOW, 0), newest + 1, self._batch_size).tolist())

        def pick(items: Items) -> Items:
            index = rng.integers(len(items.labels))
            return Items(*(array[index : index + 1] for array in items))

        return [_joined(map(pick, group)) for group in zip(*rounds, strict=True)]


def _joined(parts: Iterable[Items]) -> Items:
    return Items(*map(np.concatenate, zip(*parts, strict=True)))


def _examples(kind: Kind, key: jax.Array, tile: Shape) -> Items:
    scenes = [_example(kind, key, number) for number in range(kind.scenes)]
    features, labels = (np.stack(arrays) for arrays in zip(*scenes, strict=True))
    return Items(_retiled(features, (tile[0] // PATCH, tile[1] // PATCH)), _retiled(labels, tile))


@functools.partial(jax.jit, static_argnums=0)
def _example(kind: Kind, key: jax.Array, number: int) -> tuple[jax.Array, jax.Array]:
    scene_key, shape_key = jax.random.split(jax.random.fold_in(key, number))
    size = jnp.array(kind.shape[1:])
    short, how_short, (pols, _) = jax.random.uniform(shape_key, (3, 2))
    shortened = size ** (how_short ** jnp.array([0.9, 0.5]))
    extent = jnp.where(short < kind.cut * jnp.array([1, 0.6]), shortened, size).astype(int)
    observed = scene.scene(scene_key, kind.shape, extent, is_complex=kind.is_complex)
    # One polarisation, or two, or all.
    missing = observed.missing | (jnp.arange(kind.shape[0]) >= 1 + (pols > 0.25) + 2 * (pols > 0.5))[:, None, None]
    labels = jnp.select(
        [
            missing.all(0),
            observed.interference >= 10,
            observed.interference >= scene.RFI_SIGMAS,
            observed.interference >= scene.CLEAN_SIGMAS,
            observed.signal >= 0.5,
        ],
        [IGNORED, STRONG, RFI, IGNORED, SKY],
        CLEAN,
    )
    return inputs(observed.data, missing), labels.astype(jnp.uint8)


def _retiled(images: np.ndarray, tile: tuple[int, ...]) -> np.ndarray:
    """`images` [count, height, width, ...] cut up or joined along each axis, to be of the size `tile`."""
    for axis, size in enumerate(tile, 1):
        if images.shape[axis] > size:
            images = np.concatenate(np.split(images, images.shape[axis] // size, axis))
        else:
            images = np.concatenate(np.split(images, size // images.shape[axis]), axis)
    return images

"""Fresh scenes without end, as `lite`'s training examples. Each is a pure function of the seed and its place."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rfijax.models.lite.inputs import DEPTH, PATCH, inputs
from rfijax.simulate.scenes import scene
from rfijax.training import devices
from rfijax.training.items import Items
from rfijax.training.steps import CLEAN, IGNORED, RFI, SKY, STRONG, Batch

TILE = (128, 256)  # an example: part of a large scene, or several small ones side by side
ITEM_SHAPE = (TILE[0] // PATCH, TILE[1] // PATCH, DEPTH)


class Kind(NamedTuple):
    shape: tuple[int, int, int]
    is_complex: bool
    scenes: int  # in one round
    cut: float  # the chance that an axis is shorter than `shape` allows


KINDS = (
    Kind((1, 256, 256), False, 4, 0.05),
    Kind((1, 256, 256), True, 3, 0.05),
    Kind((1, 128, 512), False, 2, 0.1),
    Kind((1, 512, 256), False, 1, 0.05),
    Kind((4, 64, 128), False, 4, 0.5),
    Kind((4, 64, 128), True, 8, 0.5),
    Kind((1, 16, 256), False, 8, 0.7),
)
_WINDOW = 24  # rounds that a batch draws from
_USES = 3  # batches that an example is expected to be in


def round_of(seed: int, index: int) -> Items:
    """Examples of every kind. Training takes the rounds from 0 up, and validation those below."""
    key = jax.random.fold_in(jax.random.key(seed), index % 2**32)
    parts = [_examples(kind, jax.random.fold_in(key, number)) for number, kind in enumerate(KINDS)]
    return Items(*map(np.concatenate, zip(*parts, strict=True)))


def validation(seed: int, count: int) -> Items:
    """At least `count` examples that training never sees."""
    rounds = [round_of(seed, -1 - index) for index in range(-(-count // _round_size()))]
    return Items(*map(np.concatenate, zip(*rounds, strict=True)))


class Stream:
    """A feed that draws each batch from the latest rounds, and simulates a new one whenever they have served enough."""

    def __init__(self, seed: int, batch_size: int) -> None:
        self._seed, self._batch_size = seed, batch_size
        self._round = functools.lru_cache(maxsize=2 * _WINDOW)(functools.partial(round_of, seed))

    def supply(self, first_step: int, steps: int) -> Any:
        examples = [self._batch(step) for step in range(first_step, first_step + steps)]
        return [devices.put(np.array(arrays), devices.split(1)) for arrays in zip(*examples, strict=True)]

    def take(self, supply: Any, index: Any) -> Batch:
        return supply[0][index], supply[1][index]

    def _batch(self, step: int) -> list[list[np.ndarray]]:
        rng = np.random.default_rng([self._seed, step])
        newest = step * self._batch_size // (_USES * _round_size())
        rounds = rng.integers(max(newest - _WINDOW, 0), newest + 1, self._batch_size)
        picks = list(zip(map(self._round, rounds.tolist()), rng.integers(_round_size(), size=len(rounds)), strict=True))
        return [[items.features[i] for items, i in picks], [items.labels[i] for items, i in picks]]


def _round_size() -> int:
    return sum(kind.scenes * kind.shape[1] * kind.shape[2] for kind in KINDS) // (TILE[0] * TILE[1])


def _examples(kind: Kind, key: jax.Array) -> tuple[np.ndarray, ...]:
    scenes = [_example(kind, key, number) for number in range(kind.scenes)]
    features, labels = (np.stack(arrays) for arrays in zip(*scenes, strict=True))
    return _retiled(features, ITEM_SHAPE[:2]), _retiled(labels, TILE)


@functools.partial(jax.jit, static_argnums=0)
def _example(kind: Kind, key: jax.Array, number: int) -> tuple[jax.Array, jax.Array]:
    scene_key, shape_key = jax.random.split(jax.random.fold_in(key, number))
    size = jnp.array(kind.shape[1:])
    short, how_short, (pols, _) = jax.random.uniform(shape_key, (3, 2))
    extent = jnp.where(short < kind.cut * jnp.array([1, 0.6]), size ** (how_short**0.6), size).astype(int)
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

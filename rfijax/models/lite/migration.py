"""Brings a `lite` of format version 1, which took no hints and fewer measures, to today's layout.

Every weight on a new input starts at zero, so the scores stay as they were.
"""

import functools
import operator
from typing import Any

import jax
import numpy as np

_GROWN = ("pixels", "hidden", "gains")  # layers with more inputs or outputs, which come after the old ones
_RANDOM = ("hints0", "hints1")  # new, and read only by zero weights. Were they zero too, training could move neither.
_ZERO = ("hinted", "hinted_patches", "scale", "shift")


def applies_to(layout: Any) -> bool:
    """Whether `layout` holds a `lite`."""
    return any(_key(entry) in _RANDOM for path, _ in jax.tree.leaves_with_path(layout) for entry in path)


def upgraded(old: Any, layout: Any) -> Any:
    """The arrays in the nested dicts and lists `old`, in the tree and the shapes of `layout`.

    `layout` is that of a network's variables, or of a whole training state, whose optimiser gains only zeros.
    """

    def array(path: tuple[Any, ...], like: jax.ShapeDtypeStruct) -> np.ndarray:
        keys = [_key(entry) for entry in path]
        layer = keys[-2]
        if layer in _RANDOM and keys[-1] == "kernel" and "opt_state" not in keys:
            return np.random.default_rng(0).normal(0, np.sqrt(3 / like.shape[2]), like.shape).astype(like.dtype)
        if layer in _RANDOM + _ZERO:
            return np.zeros(like.shape, like.dtype)
        found = np.asarray(functools.reduce(operator.getitem, keys, old))
        if layer in _GROWN:
            return np.pad(found, [(0, more) for more in np.subtract(like.shape, found.shape)])
        return found

    return jax.tree.map_with_path(array, layout)


def _key(entry: Any) -> str | int:
    match entry:
        case jax.tree_util.SequenceKey():
            return entry.idx
        case jax.tree_util.GetAttrKey():
            return entry.name
    return entry.key

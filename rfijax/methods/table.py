"""Decides as a pointwise network would, from a table of its log odds that is refined only where samples need it.

The input plane is cut into square cells. Each holds a linear fit to the network at a few points, and a margin for the
fit's error. A sample whose fitted log odds are within the margin of the threshold goes on to a cell of half
the size, and in the end to the network. Cells are made on first use, but each is a pure function of its place,
so a decision depends on the sample and the threshold alone.
"""

import functools
import itertools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

# From samples [n, planes] to log odds [n], each the same to the last bit whatever the other samples are.
LogOdds = Callable[[np.ndarray], np.ndarray]

_LIMIT = 32  # the table's range, either side of zero: enough for every scaling but "raw"
_SIDE = 0.5  # of the largest cells; a power of two, so that the host and the device find the same cell
_LEVELS = 7
_SAFETY = 4.0  # a margin, in units of the fit's largest error at its own points
_ROUNDING = 1e-5  # of the network's log odds, relative
_SCOUT = 251  # one sample in so many goes ahead, to make the cells that the rest will need
_BLOCK = 2**16  # samples that descend together

_CELLS = int(2 * _LIMIT / _SIDE)  # largest cells along an axis
_CLEAN, _RFI, _UNDECIDED = range(3)


class Table:
    """The table of a network with one or two input `planes`. Threads may share it."""

    def __init__(self, log_odds: LogOdds, planes: int) -> None:
        self._log_odds, self._planes = log_odds, planes
        # In quarters of a side. Neighbours share the even points; the odd ones catch an S-bend between them.
        self._stencil = np.array([*itertools.product((0, 2, 4), repeat=planes), (1,) * planes, (3,) * planes])
        self._terms = np.column_stack([np.ones(len(self._stencil)), self._stencil / 4])
        self._least_squares = np.linalg.pinv(self._terms)
        self._lattice = ((2 * _CELLS << _LEVELS) + 1,) * planes
        self._points = _Memo(self._evaluate, ())
        # A cell is its fit at its first corner, the fit's rise along each axis, and its margin.
        self._levels = [_Memo(functools.partial(self._fit, level), (planes + 2,)) for level in range(_LEVELS)]

    @property
    def points(self) -> int:
        """At how many points the network has been tabulated so far."""
        return len(self._points.known[0])

    def decide(self, planes: Sequence[jax.Array], missing: ArrayLike, threshold: float) -> np.ndarray:
        """Where the log odds exceed `threshold`, but for `missing`, whose shape each of `planes` has."""
        columns = [np.asarray(plane).ravel() for plane in planes]
        scouts = np.stack([column[::_SCOUT] for column in columns])
        self._find(0, scouts[:, _in_range(scouts)])
        verdicts = np.asarray(_look_up(self._dense(), planes, missing, np.float32(threshold)))
        mask, undecided = verdicts == _RFI, np.flatnonzero(verdicts == _UNDECIDED)
        for start in range(0, len(undecided), _BLOCK):
            part = undecided[start : start + _BLOCK]
            mask.reshape(-1)[part] = self._descend(np.stack([column[part] for column in columns]), threshold)
        return mask

    def _descend(self, samples: np.ndarray, threshold: float) -> np.ndarray:
        """The decisions [n] on `samples` [planes, n]."""
        inside = _in_range(samples)
        left, mask = np.flatnonzero(inside), np.empty(len(inside), bool)
        for level in range(_LEVELS):
            if not left.size:
                break
            cells, offsets = self._find(level, samples.take(left, 1))
            excess = _fitted(cells.T, offsets) - np.float32(threshold)
            mask[left] = excess > 0
            left = left[~(np.abs(excess) > cells[:, -1])]
        left = np.concatenate([left, np.flatnonzero(~inside)])
        mask[left] = self._log_odds(samples[:, left].T) > threshold
        return mask

    def _find(self, level: int, samples: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        keys, offsets = _place(np, samples, level)
        return self._levels[level][keys], offsets

    def _dense(self) -> np.ndarray:
        """The largest cells, with an endless margin for those not yet made."""
        keys, cells = self._levels[0].known
        dense = np.zeros((self._planes + 2, _CELLS**self._planes), np.float32)
        dense[-1] = np.inf
        dense[:, keys] = cells.T
        return dense

    def _fit(self, level: int, keys: np.ndarray) -> np.ndarray:
        corners = np.stack(np.unravel_index(keys, (_CELLS << level,) * self._planes), -1)
        points = (4 * corners[:, None] + self._stencil) << (_LEVELS - 1 - level)
        values = self._points[np.ravel_multi_index(tuple(points.reshape(-1, self._planes).T), self._lattice)]
        values = values.reshape(len(keys), -1)
        # Not matrix products, whose rounding can depend on how many cells are made together.
        fit = (values[:, None] * self._least_squares).sum(-1)
        error = np.abs((fit[:, None] * self._terms).sum(-1) - values).max(1)
        return np.column_stack([fit, _SAFETY * error + _ROUNDING * (1 + np.abs(values).max(1))])

    def _evaluate(self, keys: np.ndarray) -> np.ndarray:
        points = np.stack(np.unravel_index(keys, self._lattice), -1)
        return self._log_odds((points * (_SIDE / (2 << _LEVELS)) - _LIMIT).astype(np.float32))


class _Memo:
    """Remembers a function from integers [n] to float32 [n, *shape]."""

    def __init__(self, function: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]) -> None:
        self._function, self._lock = function, threading.Lock()
        self.known = np.empty(0, np.int32), np.empty((0, *shape), np.float32)  # sorted; replaced, never changed

    def __getitem__(self, wanted: np.ndarray) -> np.ndarray:
        keys, values = self.known
        places = keys.searchsorted(wanted)
        if len(keys) and (keys.take(places, mode="clip") == wanted).all():
            return values.take(places, 0)
        with self._lock:
            keys, values = self.known
            new = np.setdiff1d(wanted, keys)
            if new.size:
                places = keys.searchsorted(new)
                keys, values = np.insert(keys, places, new), np.insert(values, places, self._function(new), 0)
                self.known = keys, values
        return values.take(keys.searchsorted(wanted), 0)


@jax.jit
def _look_up(dense: jax.Array, planes: Sequence[jax.Array], missing: jax.Array, threshold: jax.Array) -> jax.Array:
    """A short cut for the first step of `Table._descend`."""
    keys, offsets = _place(jnp, planes, 0)
    cells = [row.at[keys].get(mode="clip", wrap_negative_indices=False) for row in dense]
    excess = _fitted(cells, offsets) - threshold
    # The wider margin leaves to the host whatever the two might round differently.
    decided = _in_range(planes) & (jnp.abs(excess) > 1.1 * cells[-1])
    return jnp.where(missing, _CLEAN, jnp.where(decided, excess > 0, _UNDECIDED)).astype(jnp.uint8)


def _place(xp: Any, planes: Any, level: int) -> tuple[Any, list[Any]]:
    """Each sample's cell at `level`, and where in it the sample is, from 0 to 1. For NumPy and JAX alike."""
    keys, offsets, cells = 0, [], _CELLS << level
    for plane in planes:
        position = plane * (2**level / _SIDE)
        corner = xp.floor(position)
        keys = keys * cells + corner.astype(np.int32) + cells // 2
        offsets.append(position - corner)
    return keys, offsets


def _fitted(cells: Any, offsets: list[Any]) -> Any:
    return cells[0] + sum(rise * offset for rise, offset in zip(cells[1:-1], offsets, strict=True))


def _in_range(planes: Any) -> Any:
    return functools.reduce(operator.and_, (abs(plane) < _LIMIT for plane in planes))

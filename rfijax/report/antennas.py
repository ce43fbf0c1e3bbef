"""Finds dead and very noisy antennas, from the noise on their baselines."""

import dataclasses
from collections.abc import Mapping
from typing import Literal

import numpy as np

_NOISY = 3.0  # times the usual noise: such an antenna's data is worth a ninth of another's
_DEAD = 0.2  # of the usual noise
_SCATTERS = 4.0  # uncalibrated gains differ, so a bad antenna must also stand out from their spread
_MAD_TO_SIGMA = 1.4826
_LEAST_ANTENNAS = 4  # among fewer, one cannot tell which end of a baseline is at fault
_ROUNDS = 3
_SILENT = 1e-30  # stands for no noise at all, which has no logarithm


@dataclasses.dataclass(frozen=True)
class BadAntenna:
    number: int
    name: str
    fault: Literal["dead", "noisy"]
    noise: float  # on its baselines, over that of the usual antenna's

    def __str__(self) -> str:
        return f"{self.name} ({self.fault}: {self.noise:.2g} times the usual noise)"


def bad_antennas(pairs: np.ndarray, noise: np.ndarray, names: Mapping[int, str]) -> tuple[BadAntenna, ...]:
    """The antennas whose baselines have far less or far more noise than the rest, in ascending order.

    Args:
        pairs: [baseline, 2] antenna numbers. Autocorrelations are passed over.
        noise: [baseline], as an amplitude in any one unit. It is 0 if the data is constant, and NaN if unknown.
        names: the antennas' names by number, where they have any.
    """
    known = np.isfinite(noise) & (pairs[:, 0] != pairs[:, 1])
    numbers, ends = np.unique(pairs[known], return_inverse=True)
    if len(numbers) < _LEAST_ANTENNAS:
        return ()
    gains = _log_gains(ends.reshape(-1, 2), np.log(np.maximum(noise[known], _SILENT, dtype=float)))
    margin = _SCATTERS * _MAD_TO_SIGMA * np.median(np.abs(gains))
    is_bad = (gains > max(np.log(_NOISY), margin)) | (gains < min(np.log(_DEAD), -margin))
    return tuple(
        BadAntenna(number, names.get(number) or str(number), "noisy" if ratio > 1 else "dead", round(ratio, 4))
        for number, ratio in zip(numbers[is_bad].tolist(), np.exp(gains[is_bad]).tolist(), strict=True)
    )


def _log_gains(ends: np.ndarray, log_noise: np.ndarray) -> np.ndarray:
    """[antenna], of median 0: a baseline's `log_noise` is fitted by a constant and one term for each of its `ends`."""
    own, other = np.r_[ends, ends[:, ::-1]].T
    order = np.argsort(own, kind="stable")
    other, log_noise = other[order], np.tile(log_noise, 2)[order]
    starts = np.flatnonzero(np.diff(own[order])) + 1
    gains = np.zeros(len(starts) + 1)
    for _ in range(_ROUNDS):
        gains = np.array([np.median(part) for part in np.split(log_noise - gains[other], starts)])
        gains -= np.median(gains)
    return gains

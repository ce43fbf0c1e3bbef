"""Random numbers and random curves."""

import numpy as np

Random = np.random.Generator

_WAVES = 6  # enough for a curve to look irregular


def log_uniform(rng: Random, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def chance(rng: Random, probability: float) -> bool:
    return bool(rng.random() < probability)


def sometimes(rng: Random, probability: float, low: float, high: float) -> float:
    """Log-uniform with that probability, and else 0."""
    return log_uniform(rng, low, high) if chance(rng, probability) else 0.0


def complex_normal(rng: Random, shape: tuple[int, ...]) -> np.ndarray:
    """complex64, with unit variance in each part."""
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


def curves(rng: Random, shape: tuple[int, ...], size: int, period: float) -> np.ndarray:
    """float32 [*shape, size]: smooth curves of about unit variance, with periods from `period` samples to thrice it."""
    rates = (2 * np.pi / period / rng.uniform(1, 3, (*shape, _WAVES, 1))).astype(np.float32)
    phases = rng.uniform(0, 2 * np.pi, rates.shape).astype(np.float32)
    return np.cos(rates * np.arange(size, dtype=np.float32) + phases).sum(-2) * np.float32(np.sqrt(2 / _WAVES))


def gaussian(x: np.ndarray) -> np.ndarray:
    """A bell of peak 1, whose full width at half of that is 1."""
    return np.exp2(-4 * np.minimum(np.square(x), 25))


def flat_top(x: np.ndarray, steepness: float) -> np.ndarray:
    """A Butterworth filter's power, whose full width at half of its peak is 1."""
    return 1 / (1 + np.minimum(np.abs(2 * x), 100) ** steepness)

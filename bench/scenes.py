"""Waterfalls with interference in them, for timing and for comparing masks."""

import numpy as np


def waterfalls(seed: int, count: int, times: int, channels: int, *, complex_: bool = False) -> np.ndarray:
    """[count, time, freq] visibilities, or their amplitudes: a source and noise under a bandpass, with about 5% RFI."""
    rng = np.random.default_rng(seed)
    out = np.empty((count, times, channels), np.complex64 if complex_ else np.float32)
    for image in out:
        noise = rng.standard_normal((times, channels, 2), np.float32).view(np.complex64)[..., 0]
        bandpass = 1 + 0.1 * np.sin(np.linspace(0, rng.uniform(2, 8), channels, dtype=np.float32))
        visibilities = bandpass * (noise + np.float32(rng.uniform(0, 2)) + interference(rng, times, channels))
        image[:] = visibilities if complex_ else np.abs(visibilities)
    return out


def interference(rng: np.random.Generator, times: int, channels: int) -> np.ndarray:
    """[time, freq] carriers, impulses, bursts and spikes of 1 to 100 noise sigmas."""

    def level(size: int | None = None) -> np.ndarray:
        return 10 ** rng.uniform(0, 2, size)

    plane = np.zeros((times, channels), np.float32)
    for channel in rng.integers(channels, size=1 + channels // 60):
        plane[:, channel] += level()
    for time in rng.integers(times, size=1 + times // 100):
        plane[time, rng.integers(1 + channels // 2) :] += level()
    for _ in range(1 + plane.size // 8000):
        time, channel = rng.integers(times), rng.integers(channels)
        plane[time : time + rng.integers(1, 60), channel : channel + rng.integers(1, 8)] += level()
    spikes = plane.size // 500
    plane[rng.integers(times, size=spikes), rng.integers(channels, size=spikes)] += level(spikes)
    return plane

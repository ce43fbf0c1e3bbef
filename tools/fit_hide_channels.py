"""Estimates the HIDE simulator's per-channel statistics from files that HIDE wrote, and prints them as a module.

    python tools/fit_hide_channels.py FOLDER > rfijax/simulate/hide_channels.py

The bandpass and the noise come from the data less its RFI. Each RFI event is recovered by deconvolution. A file holds
only a few events a channel, so occupancy and peak strength are posteriors, under priors that describe whole bands.
"""

import sys
from pathlib import Path

import h5py
import numpy as np
from scipy import ndimage, optimize, special

from rfijax.simulate import hide_model as model

# Upper edge in MHz; typical occupancy and the spread of its logit; typical log10 of the top peak in sigmas; the share
# of channels that are nearly always occupied.
BANDS = (
    (1020, 0.006, 0.4, 2.45, 0),
    (1055, 0.06, 1.2, 3.2, 0.12),
    (1084, 0.17, 1.1, 4.15, 0.18),
    (1096, 0.5, 1.0, 4.5, 0.8),
    (1131, 0.17, 1.1, 4.15, 0.25),
    (1137, 0.02, 0.7, 3.4, 0),
    (1149, 0.17, 1.1, 4.15, 0.2),
    (1166, 0.05, 0.9, 2.95, 0),
    (1178, 0.04, 0.9, 3.4, 0),
    (1190, 0.08, 1.0, 4.3, 0),
    (1219, 0.05, 0.9, 3.4, 0),
    (1237, 0.19, 0.8, 3.5, 0),
    (1260, 0.075, 0.9, 3.5, 0),
)
# The same for those channels: one in twenty of all has an occupancy over 0.95, and peaks over 5.5e4 sigma.
CROWDED = (0.95, 1.1, 4.5)
HEADER = '''"""Per-channel statistics of HIDE's survey, as tools/fit_hide_channels.py estimates them. Do not edit."""

# One row a channel: the bandpass relative to its mean; the noise in 1e8 ADU; the mean and the standard deviation of
# the occupancy's logit; those of the natural log of the top peak in sigmas.
TABLE = ('''


def profile(size: int, width: float, delay: float = 0.0) -> np.ndarray:
    return np.exp(-(((np.subtract.outer(np.arange(size), np.arange(size)) - delay) / width) ** 2))


def recover_events(rfi: np.ndarray) -> np.ndarray:
    """The peak of each event behind `rfi` [freq, time], at its nominal place. Sign flips leave |rfi| unchanged."""
    rows = np.linalg.solve(profile(len(rfi), model.CHANNEL_WIDTH), np.abs(rfi))
    in_time = profile(rfi.shape[1], model.TIME_WIDTH, model.TIME_DELAY)
    return np.array([optimize.nnls(in_time, row, maxiter=20_000)[0] if row.max() > 1e6 else 0 * row for row in rows])


def posterior(mhz: float, peaks: list[np.ndarray], days: list[bool]) -> list[float]:
    """Mean and deviation of the occupancy's logit, then of the depth, given each file's peaks [time] in sigmas."""
    _, *typical, crowded = next(band for band in BANDS if mhz < band[0])
    logit, depth = np.meshgrid(np.linspace(-6.5, 5, 120), np.linspace(5, 12.5, 120))

    def log_prior(occupancy: float, spread: float, decades: float) -> np.ndarray:
        excess = (logit - special.logit(occupancy)) / spread
        return -0.5 * excess**2 - 0.5 * ((depth / np.log(10) - decades - 0.15 * excess) / 0.35) ** 2 - np.log(spread)

    log_p = special.logsumexp([log_prior(*typical), log_prior(*CROWDED)], 0, [[[1 - crowded]], [[crowded]]])
    for row, day in zip(peaks, days, strict=True):
        rate = np.asarray(model.event_rate(special.expit(logit), depth, day), float)
        log_p += (row > 0.5).sum() * np.log(rate / depth) - rate * len(row)
        log_p[np.exp(depth) < row.max()] = -np.inf
    weights = special.softmax(log_p)
    moments = []
    for value in (logit, depth):
        mean = (weights * value).sum()
        moments += [mean, np.sqrt((weights * (value - mean) ** 2).sum())]
    return moments


def main(folder: str) -> None:
    clean, events, days = [], [], []
    for path in sorted(Path(folder).rglob("*.h5")):
        with h5py.File(path) as file:
            rfi = file["RFI/Phase0"][:]
            clean.append(file["P/Phase1"][:] - rfi)
        events.append(recover_events(rfi))
        days.append(6 <= int(path.stem[-6:-4]) < 22)
    bandpass = np.mean([x.mean(1) / x.mean() for x in clean], 0)
    noise = ndimage.gaussian_filter1d(np.sqrt(np.mean([x.var(1, ddof=1) for x in clean], 0)), 1.0, mode="nearest")
    print(HEADER)
    for channel, freq in enumerate(model.FREQS):
        rfi_moments = posterior(freq / 1e6, [x[channel] / noise[channel] for x in events], days)
        rest = ", ".join(f"{x:.2f}" for x in (noise[channel] / 1e8, *rfi_moments))
        print(f"    ({bandpass[channel]:.4f}, {rest}),")
    print(")")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""An imager by direct sums, for the SKA1-LOW-like Measurement Set and its twin with the same sky and noise and no RFI.

Images are naturally weighted Stokes I. The sources' fluxes are fitted together at their known places and subtracted,
so that sidelobes count neither as flux nor as noise. The noise is the RMS of the dirty image of what is left.
"""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rfijax
from rfijax.cli import main as cli
from rfijax.simulate import ska_low

_RFI_SET = 2  # the default of `rfijax simulate`
_AVERAGED = 8  # time steps and channels to a cell, after flagging; it smears a source by under 0.2%
_PIXELS = np.linspace(-0.04, 0.04, 160)  # direction cosines: a field that holds every source, at two pixels a beam
_LIGHT_SPEED = 299_792_458.0


class Image(NamedTuple):
    fluxes: np.ndarray  # [source], Jy
    noise: float  # Jy a beam


class Imager:
    """For the Measurement Set `path` from `rfijax simulate`, and its twin. Arrays are [time, baseline, freq, pol]."""

    def __init__(self, path: Path, times: int, seed: int) -> None:
        self._times = times
        metres = column(path, "UVW").reshape(times // _AVERAGED, _AVERAGED, -1, 3).mean(1)
        freqs = column(path / "SPECTRAL_WINDOW", "CHAN_FREQ").reshape(-1, _AVERAGED).mean(1)
        u, v, w = (np.moveaxis(metres, -1, 0)[..., None] * freqs / _LIGHT_SPEED).reshape(3, -1)
        east, north, self.true_fluxes = map(np.asarray, ska_low.sources(ska_low.observation_key(seed, _RFI_SET)))
        self._sources = _fringes(east, u, w) * _fringes(north, v, w)
        self._east, self._north = _fringes(_PIXELS, u, w), _fringes(_PIXELS, v, w)

    def arranged(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(self._times, -1, *rows.shape[1:])

    def image(self, data: np.ndarray, mask: np.ndarray) -> Image:
        kept = ~(mask[..., 0] | mask[..., -1])
        sums, weights = _cells(kept * (data[..., 0] + data[..., -1]) / 2), _cells(kept)
        beams = ((self._sources.conj() * weights) @ self._sources.T).real
        fluxes = np.linalg.solve(beams, (self._sources.conj() @ sums).real)
        left = (sums - weights * (fluxes @ self._sources)).astype(np.complex64)
        dirty = ((self._east * left.conj()) @ self._north.T).real / weights.sum()
        return Image(fluxes, float(np.sqrt(np.mean(dirty**2))))


def compare(folder: Path, size: dict[str, int], methods: Sequence[str], *, seed: int = 0) -> Iterator[dict[str, Any]]:
    """A row for each mask. The true one shows what losing the samples with RFI costs any flagger."""
    path, twin = folder / "rfi.ms", folder / "twin.ms"
    simulate(path, **size, seed=seed)
    simulate(twin, **size, seed=seed, clean=True)
    imager = Imager(path, size["times"], seed)
    data = imager.arranged(column(path, "DATA"))
    nothing = np.zeros(data.shape, bool)
    ideal = imager.image(imager.arranged(column(twin, "DATA")), nothing)

    def row(label: str, mask: np.ndarray) -> dict[str, Any]:
        found = imager.image(data, mask)
        errors = {"noise_error": found.noise / ideal.noise - 1, "flux_error": max(abs(found.fluxes / ideal.fluxes - 1))}
        return {"path": label, "flagged": float(mask.mean())} | {key: float(error) for key, error in errors.items()}

    yield row("no flags", nothing)
    yield row("the true mask", imager.arranged(_mask(f"{path}.truth.h5")))
    for method in methods:
        summary = rfijax.flag_file(path, method=method, output=folder / f"{method}.h5")
        yield row(method, imager.arranged(_mask(summary.output)))


def simulate(path: Path, **settings: int) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        if cli.main(["simulate", str(path), *(f"--{name}={value}" for name, value in settings.items())]):
            raise RuntimeError(f"could not simulate {path}")


def _fringes(cosines: np.ndarray, along: np.ndarray, w: np.ndarray) -> np.ndarray:
    """[cosine, cell]: one sky axis's factor of a visibility. In so small a field the w term splits between the two."""
    turns = np.outer(cosines, along) - np.outer(cosines**2 / 2, w)
    angles = (2 * np.pi * turns).astype(np.float32)
    return np.cos(angles) + 1j * np.sin(angles)


def _cells(values: np.ndarray) -> np.ndarray:
    times, baselines, _ = values.shape
    return values.reshape(times // _AVERAGED, _AVERAGED, baselines, -1, _AVERAGED).sum(1).sum(-1).ravel()


def column(path: Path | str, name: str) -> np.ndarray:
    from casacore import tables

    with tables.table(str(path), ack=False) as table:
        return table.getcol(name)


def _mask(path: str) -> np.ndarray:
    import h5py

    with h5py.File(path) as file:
        return file["mask"][()]

"""What a report says of the noise: its JSON, its sentences, and the bands of its table."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rfijax.report.noise import Left, Spectrum, listed
from rfijax.report.sections import decimals, span_name
from rfijax.report.tables import Tables

_BANDS = 12  # in all the tables together
_TABLES = 3
_DIGITS = 4  # a sample of the spectra gives no more


class Levels(NamedTuple):
    title: str
    names: list[str]
    values: np.ndarray  # [band, 3]: the RMS before, the RMS after and the noise, or NaN


def as_dict(report: Tables) -> dict[str, Any]:
    left = report.left
    spectra = [
        {
            "field": spectrum.field,
            "frequency_hz": spectrum.freqs,
            "rms_before": _rounded(spectrum.before),
            "rms_after": _rounded(spectrum.after),
            "noise": _rounded(spectrum.noise),
        }
        for spectrum in left.spectra
    ]
    found: dict[str, Sequence[Any]] = {
        "far_above_noise": left.far,
        "steady_lines": left.lines,
        "bad_antennas": left.bad_antennas,
        "kept": report.kept,
    }
    return {"rms": spectra} | {name: list(map(dataclasses.asdict, things)) for name, things in found.items()}


def remarks(report: Tables) -> list[str]:
    found = [f"warning: {warning}" for warning in report.left.warnings]
    if report.kept:
        found.append(f"kept as sky: {listed(report.kept)}")
    elif report.left.lines:
        found.append(f"kept, and bright but as narrow and steady as spectral lines: {listed(report.left.lines)}")
    return found


def worst_first(left: Left) -> list[Spectrum]:
    return sorted(left.spectra, key=lambda spectrum: -np.count_nonzero(spectrum.far))


def tables(left: Left) -> list[Levels]:
    shown = worst_first(left)[:_TABLES]
    return [_levels(spectrum, _BANDS // len(shown)) for spectrum in shown]


def _levels(spectrum: Spectrum, most: int) -> Levels:
    count = len(spectrum.noise)
    positions = np.arange(count) if spectrum.freqs is None else spectrum.freqs / 1e6
    starts = np.arange(0, count, math.ceil(count / most))
    ends, places = np.r_[starts[1:], count] - 1, decimals(positions)
    names = [span_name(low, high, places) for low, high in zip(positions[starts], positions[ends], strict=True)]
    with np.errstate(all="ignore"):
        powers = np.square([spectrum.before, spectrum.after, spectrum.noise]).T
        known = np.isfinite(powers)
        means = np.add.reduceat(np.where(known, powers, 0), starts) / np.add.reduceat(known.astype(int), starts)
    unit = "channels" if spectrum.freqs is None else "MHz"
    return Levels(unit if spectrum.field is None else f"{unit}, field {spectrum.field}", names, np.sqrt(means))


def _rounded(values: np.ndarray) -> list[float | None]:
    return [float(f"{value:.{_DIGITS}g}") if math.isfinite(value) else None for value in values.tolist()]

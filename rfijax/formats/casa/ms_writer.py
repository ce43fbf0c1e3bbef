"""Writes a new Measurement Set, version 2, of one field, a block of rows at a time."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rfijax.formats.casa.tables import Table

_STOKES_CODES = {"XX": 9, "XY": 10, "YX": 11, "YY": 12}
_TOPOCENTRIC = 5
_TILE_SAMPLES = 2**16


@dataclasses.dataclass(frozen=True)
class Setup:
    """What the subtables say of an observation with linear feeds."""

    telescope: str
    positions: np.ndarray  # [antenna, 3], ITRF, metres
    diameter: float
    direction: tuple[float, float]  # J2000 right ascension and declination, radians
    freqs: np.ndarray  # [freq] or [window, freq], Hz
    channel_width: float
    correlations: tuple[str, ...]
    start: float  # UTC, in seconds of modified Julian date
    duration: float
    integration: float
    noise: float  # the standard deviation of a visibility's real part, after a whole integration
    mount: str = "X-Y"


class RowBlock(NamedTuple):
    """Consecutive rows. `uvw` [row, 3] points from antenna 2 to antenna 1, and `data` is [row, freq, pol]."""

    time: np.ndarray
    antenna1: np.ndarray
    antenna2: np.ndarray
    uvw: np.ndarray
    data: np.ndarray
    window: int = 0
    scan: int = 1
    exposure: np.ndarray | float = 1.0  # [row], as a share of the integration


def write_ms(path: Path, setup: Setup, blocks: Iterable[RowBlock]) -> None:
    """Create the Measurement Set `path`, with nothing flagged. The caller sees to it that the path is free."""
    from casacore import tables

    cell = [setup.freqs.shape[-1], len(setup.correlations)]
    columns = tables.maketabdesc(
        [
            tables.makearrcoldesc("DATA", 0j, shape=cell, valuetype="complex", keywords={"UNIT": "Jy"}),
            tables.makearrcoldesc("FLAG", False, shape=cell),
        ]
    )
    tile = np.array([*cell[::-1], max(1, _TILE_SAMPLES // (cell[0] * cell[1]))], np.int32)
    managers = {
        f"*{number}": {
            "TYPE": "TiledColumnStMan",
            "NAME": f"Tiled{name}",
            "SPEC": {"DEFAULTTILESHAPE": tile},
            "COLUMNS": [name],
        }
        for number, name in enumerate(("DATA", "FLAG"), 1)
    }
    with tables.default_ms(str(path), columns, managers) as main:
        for name, values in _subtables(setup).items():
            with tables.table(str(path / name), readonly=False, ack=False) as subtable:
                _append(subtable, values)
        for block in blocks:
            _append(main, _main_columns(setup, block))


def _append(table: Table, columns: dict[str, Any]) -> None:
    """Add as many rows as the first column has. A scalar stands for every row."""
    start, count = table.nrows(), len(next(iter(columns.values())))
    table.addrows(count)
    for name, values in columns.items():
        table.putcol(name, np.full(count, values) if np.isscalar(values) else np.asarray(values), start, count)


def _main_columns(setup: Setup, block: RowBlock) -> dict[str, Any]:
    exposure = np.broadcast_to(block.exposure, len(block.time))
    sigma = np.outer(setup.noise / np.sqrt(exposure), np.ones(len(setup.correlations))).astype(np.float32)
    return {
        "TIME": block.time,
        "TIME_CENTROID": block.time,
        "INTERVAL": setup.integration,
        "EXPOSURE": setup.integration * exposure,
        "ANTENNA1": block.antenna1,
        "ANTENNA2": block.antenna2,
        "UVW": block.uvw.astype(float),
        "DATA": block.data,
        "FLAG": np.zeros(block.data.shape, bool),
        "FLAG_ROW": False,
        "SIGMA": sigma,
        "WEIGHT": sigma**-2,
        "SCAN_NUMBER": block.scan,
        "DATA_DESC_ID": block.window,
        **dict.fromkeys(("FEED1", "FEED2", "FIELD_ID", "ARRAY_ID", "OBSERVATION_ID"), 0),
        **dict.fromkeys(("PROCESSOR_ID", "STATE_ID"), -1),
    }


def _subtables(setup: Setup) -> dict[str, dict[str, Any]]:
    antennas = len(setup.positions)
    names = [f"S{number:03}" for number in range(antennas)]
    freqs = np.atleast_2d(setup.freqs)
    windows, channels = freqs.shape
    widths = np.full(freqs.shape, setup.channel_width)
    return {
        "ANTENNA": {
            "NAME": names,
            "STATION": names,
            "TYPE": "GROUND-BASED",
            "MOUNT": setup.mount,
            "POSITION": setup.positions,
            "OFFSET": np.zeros((antennas, 3)),
            "DISH_DIAMETER": setup.diameter,
        },
        "FEED": {
            "ANTENNA_ID": np.arange(antennas),
            "SPECTRAL_WINDOW_ID": -1,
            "BEAM_ID": -1,
            "TIME": setup.start + setup.duration / 2,
            "INTERVAL": setup.duration,
            "NUM_RECEPTORS": 2,
            "BEAM_OFFSET": np.zeros((antennas, 2, 2)),
            "POLARIZATION_TYPE": [["X", "Y"]] * antennas,
            "POL_RESPONSE": [np.eye(2, dtype=np.complex64)] * antennas,
            "POSITION": np.zeros((antennas, 3)),
            "RECEPTOR_ANGLE": [[np.pi / 2, 0.0]] * antennas,
        },
        "FIELD": {
            "NAME": ["simulated"],
            "TIME": setup.start,
            "SOURCE_ID": -1,
            **{name: [[setup.direction]] for name in ("DELAY_DIR", "PHASE_DIR", "REFERENCE_DIR")},
        },
        "OBSERVATION": {
            "TELESCOPE_NAME": [setup.telescope],
            "TIME_RANGE": [[setup.start, setup.start + setup.duration]],
            "OBSERVER": "rfijax",
            "PROJECT": "simulation",
        },
        "POLARIZATION": {
            "NUM_CORR": [len(setup.correlations)],
            "CORR_TYPE": [[_STOKES_CODES[name] for name in setup.correlations]],
            "CORR_PRODUCT": [[["XY".index(feed) for feed in name] for name in setup.correlations]],
        },
        "SPECTRAL_WINDOW": {
            "NUM_CHAN": [channels] * windows,
            "NAME": "band" if windows == 1 else [f"band {window}" for window in range(windows)],
            "CHAN_FREQ": freqs,
            **dict.fromkeys(("CHAN_WIDTH", "EFFECTIVE_BW", "RESOLUTION"), widths),
            "REF_FREQUENCY": freqs.mean(1),
            "TOTAL_BANDWIDTH": widths.sum(1),
            "MEAS_FREQ_REF": _TOPOCENTRIC,
            "NET_SIDEBAND": 1,
        },
        "DATA_DESCRIPTION": {"SPECTRAL_WINDOW_ID": np.arange(windows), "POLARIZATION_ID": 0},
    }

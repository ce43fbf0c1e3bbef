"""Small files of each format, and a method whose detections are easy to foresee."""

import hashlib
import itertools

import h5py
import numpy as np
from casacore import tables

SPIKE = 1000.0


class Threshold:
    """Flags what exceeds 100, and keeps what it was shown."""

    name = "threshold"

    def __init__(self, fail_at=None):
        self.settings = {"level": 100}
        self.seen = []
        self.fail_at = fail_at

    def detect(self, data, missing, sensitivity):
        if len(self.seen) == self.fail_at:
            raise KeyboardInterrupt
        self.seen.append((data.copy(), missing.copy()))
        return (np.abs(data) * sensitivity > 100) & ~missing


def grid_rows(times=6, baselines=((0, 1), (0, 2), (1, 2)), **columns):
    return [
        {"TIME": 5e9 + time, "INTERVAL": 1.0, "ANTENNA1": first, "ANTENNA2": second, **columns}
        for time, (first, second) in itertools.product(range(times), baselines)
    ]


def write_ms(path, rows, channels=(8,), pols=2, column="DATA", seed=0):
    """An MS of noise with a few spikes and flags. Each row is a dict of its other columns."""
    rng = np.random.default_rng(seed)
    kind = "complex" if column == "DATA" else "float"
    with tables.default_ms(str(path), tables.maketabdesc(tables.makearrcoldesc(column, 0, 2, valuetype=kind))) as ms:
        ms.addrows(len(rows))
        for index, row in enumerate(rows):
            shape = (channels[row.get("DATA_DESC_ID", 0)], pols)
            data = rng.normal(size=shape) + 1j * rng.normal(size=shape) + SPIKE * (rng.random(shape) < 0.1)
            cells = {column: data if column == "DATA" else data.real, "FLAG": rng.random(shape) < 0.1, **row}
            for name, value in cells.items():
                ms.putcell(name, index, value)
    with tables.table(f"{path}/SPECTRAL_WINDOW", readonly=False, ack=False) as windows:
        windows.addrows(len(channels))
        for index, count in enumerate(reversed(channels)):
            windows.putcell("CHAN_FREQ", index, 1e8 * (index + 1) + 1e5 * np.arange(count))
    with tables.table(f"{path}/DATA_DESCRIPTION", readonly=False, ack=False) as descriptions:
        descriptions.addrows(len(channels))
        descriptions.putcol("SPECTRAL_WINDOW_ID", np.arange(len(channels))[::-1].copy())
    return path


def cells(path, column):
    """A column read one row at a time."""
    with tables.table(str(path), lockoptions="usernoread", ack=False) as table:
        return [table.getcell(column, row) for row in range(table.nrows())]


def expected_flags(path, column="DATA"):
    """What Threshold should leave in FLAG, worked out row by row."""
    expected = []
    for data, flags, whole in zip(*(cells(path, name) for name in (column, "FLAG", "FLAG_ROW")), strict=True):
        old = flags | whole | ~np.isfinite(data)
        expected.append(old | ((np.abs(data) > 100) & ~old).any(1, keepdims=True))
    return expected


def write_callisto(path, image):
    from astropy.io import fits

    channels, steps = image.shape
    primary = fits.PrimaryHDU(image)
    primary.header["CTYPE2"] = "Frequency [MHz]"
    axes = [
        fits.Column("TIME", f"{steps}D", array=[0.25 * np.arange(steps)]),
        fits.Column("FREQUENCY", f"{channels}D", array=[1200.0 - np.arange(channels)]),
    ]
    fits.HDUList([primary, fits.BinTableHDU.from_columns(axes)]).writeto(path)
    return path


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def snapshot(folder):
    """Everything under `folder`, to show that nothing was written."""
    return {path: path.is_file() and hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*")}

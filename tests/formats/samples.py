"""Small files of each format, and a method whose detections are easy to foresee."""

import hashlib
import itertools

import h5py
import numpy as np
import pytest
from casacore import tables

import rfijax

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


class Brightest:
    """Flags each waterfall's brightest sample that is not yet flagged, so a second run differs from the first."""

    name = "brightest"

    def __init__(self):
        self.settings = {}

    def detect(self, data, missing, sensitivity):
        power = np.where(missing, -1, np.abs(data))
        return (power == power.max((1, 2, 3), keepdims=True)) & ~missing


def stop_half_way(path, **options):
    """Interrupt a run once it has written its first block."""

    def progress(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rfijax.flag_file(path, method=Threshold(), progress=progress, **options)


def grid_rows(times=6, baselines=((0, 1), (0, 2), (1, 2)), **columns):
    return [
        {"TIME": 5e9 + time, "INTERVAL": 1.0, "ANTENNA1": first, "ANTENNA2": second, **columns}
        for time, (first, second) in itertools.product(range(times), baselines)
    ]


def stored_by(kind, *columns, **spec):
    """The description of a storage manager."""
    spec = {name: np.array(value, np.int32) if isinstance(value, list) else value for name, value in spec.items()}
    return {"TYPE": kind, "NAME": "_".join(columns), "SPEC": spec, "COLUMNS": list(columns)}


def tiled(tile=(2, 3, 5)):
    return [stored_by("TiledShapeStMan", name, DEFAULTTILESHAPE=list(tile)) for name in ("DATA", "FLAG")]


def write_ms(path, rows, channels=(8,), pols=2, column="DATA", seed=0, managers=(), columns=()):
    """An MS of noise with a few spikes and flags. Each row is a dict of its other columns.

    `columns` describe further columns, or replace the usual ones.
    """
    rng = np.random.default_rng(seed)
    kind = "complex" if column == "DATA" else "float"
    described = {entry["name"]: entry for entry in (tables.makearrcoldesc(column, 0, 2, valuetype=kind), *columns)}
    dminfo = {f"*{number}": manager for number, manager in enumerate(managers, 1)}
    with tables.default_ms(str(path), tables.maketabdesc(list(described.values())), dminfo) as ms:
        ms.addrows(len(rows))
        for index, row in enumerate(rows):
            shape = (channels[row.get("DATA_DESC_ID", 0)], pols)
            data = rng.normal(size=shape) + 1j * rng.normal(size=shape) + SPIKE * (rng.random(shape) < 0.1)
            cells = {column: data if column == "DATA" else data.real, "FLAG": rng.random(shape) < 0.1, **row}
            for name, value in {"FLAG_ROW": False, **cells}.items():
                ms.putcell(name, index, value)
    with tables.table(f"{path}/SPECTRAL_WINDOW", readonly=False, lockoptions="permanent", ack=False) as windows:
        windows.addrows(len(channels))
        for index, count in enumerate(reversed(channels)):
            windows.putcell("CHAN_FREQ", index, 1e8 * (index + 1) + 1e5 * np.arange(count))
    with tables.table(f"{path}/DATA_DESCRIPTION", readonly=False, lockoptions="permanent", ack=False) as descriptions:
        descriptions.addrows(len(channels))
        descriptions.putcol("SPECTRAL_WINDOW_ID", np.arange(len(channels))[::-1].copy())
    return path


def write_multi_ms(path, *row_lists, **options):
    """Laid out as CASA's `partition` does it: the parts in SUBMSS, and links to the first one's subtables."""
    (beside := path.with_name("__SUBMSS")).mkdir()
    parts = [str(write_ms(beside / f"{i}.ms", rows, seed=i, **options)) for i, rows in enumerate(row_lists)]
    with tables.table(parts, ack=False) as whole:
        whole.rename(str(path))
    # python-casacore cannot move the parts inside. "./" means beside the table, and "././" inside it.
    beside.rename(path / "SUBMSS")
    header = path / "table.dat"
    header.write_bytes(header.read_bytes().replace(b"./__SUBMSS", b"././SUBMSS"))
    for subtable in (path / "SUBMSS/0.ms").glob("[A-Z]*"):
        (path / subtable.name).symlink_to(subtable.relative_to(path))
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

"""UVH5, pyuvdata's HDF5 format. Its arrays are [row, freq, pol], or [row, window, freq, pol] before version 1.0."""

import functools
import json
import math
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rfijax.formats import chunks
from rfijax.formats.observation import Applying
from rfijax.formats.placement import MASK, pieces
from rfijax.formats.plain.hdf5 import SIGNATURE
from rfijax.formats.rows import RowPlacement, groups
from rfijax.formats.uv.visibilities import Read, Visibilities, Window

_DATA, _FLAGS, _NSAMPLES = "Data/visdata", "Data/flags", "Data/nsamples"
_BAND_SAMPLES = 2**26
_COUNT_SAMPLES = 2**20  # of nsamples, read at once
_MOST_ANTENNAS = 2**20


class UVH5(Visibilities):
    format = "UVH5"
    column = "visdata"

    @staticmethod
    def recognises(path: Path, head: bytes) -> bool:
        if not head.startswith(SIGNATURE):
            return False
        import h5py

        with h5py.File(path, "r") as file:
            return "Header" in file and _DATA in file

    @property
    def held_bytes(self) -> int:
        return super().held_bytes + math.prod(self.shapes[MASK]) // 8

    def write_copy(self, target: Path, masks: Mapping[str, Any], applying: Applying) -> None:
        import h5py

        shutil.copyfile(self.path, target)
        with h5py.File(target, "r+") as file:
            flags = file[_FLAGS]
            most = _BAND_SAMPLES // math.prod(flags.shape[1:])
            for band in pieces(slice(0, len(flags)), min(most, (flags.chunks or flags.shape)[0])):
                mask = np.asarray(masks[MASK][band])
                for rows, *cell in chunks.tiles(flags, band):
                    if (new := mask[rows.start - band.start : rows.stop - band.start, *cell]).any():
                        flags[rows, *cell] |= new

    def numbers(self, name: str, shape: tuple[int, ...], default: Any = None) -> np.ndarray:
        """An array in the header. One value stands for all, as it did in early files."""
        stored = self.header.get(name, None if default is None else np.asarray(default))
        if stored is None:
            raise ValueError(f"is UVH5 but has no Header/{name}")
        if stored.dtype.kind not in "iuf" or stored.size not in (1, math.prod(shape)):
            raise ValueError(f"its Header/{name} is not {math.prod(shape)} numbers, as its data need")
        return np.broadcast_to(np.ravel(stored[()]), math.prod(shape)).reshape(shape)

    def _open(self) -> None:
        import h5py

        self._file = self._files.enter_context(h5py.File(self.path, "r"))
        self.header = self._file["Header"]
        data = self._dataset(_DATA)
        if data.ndim not in (3, 4) or not data.size:
            raise ValueError(f"its {_DATA} has shape {data.shape}, not [row, freq, pol]")
        if data.dtype.kind != "c" and set(data.dtype.names or ()) != {"r", "i"}:
            raise ValueError(f"its {_DATA} holds {data.dtype} values, not complex numbers")
        if not chunks.is_whole(data):
            raise EOFError(f"it holds only part of its {_DATA}, of shape {data.shape}")
        for name in (_FLAGS, _NSAMPLES)[: 1 + (_NSAMPLES in self._file)]:
            if (other := self._dataset(name)).shape != data.shape or other.dtype.kind not in "biuf":
                raise ValueError(f"its {name} is not an array of numbers of {_DATA}'s shape, {data.shape}")
        self.shapes = {MASK: data.shape}
        self._dtype = np.dtype(np.complex128 if data.dtype.kind == "c" and data.dtype.itemsize > 8 else np.complex64)
        self._rows = chunks.Rows(data, self._files)
        self.windows = list(self._windows(data.shape[1:]))
        self.antennas, self.fields = self._antenna_names(), self._field_names()

        def column(name: str, default: int | None = None) -> np.ndarray:
            return self.numbers(name, data.shape[:1], default)

        self._index(
            column("time_array").astype(float),
            column("integration_time", 0),
            (column("ant_1_array").astype(int), column("ant_2_array").astype(int)),
            column("phase_center_id_array", 0).astype(int),
            column("scan_number_array").astype(int) if "scan_number_array" in self.header else None,
            uvw=self._uvw(len(data)),
        )

    def _uvw(self, rows: int) -> np.ndarray:
        try:
            return self.numbers("uvw_array", (rows, 3))
        except ValueError:  # flagging can do without
            return np.zeros((1, 3))

    def _dataset(self, name: str) -> Any:
        import h5py

        if not isinstance(dataset := self._file.get(name), h5py.Dataset):
            raise ValueError(f"is UVH5 but has no {name}")
        # Flags set in a copy of such a file would land in the file that it shares with the original.
        if dataset.file != self._file or dataset.is_virtual or dataset.external:
            raise ValueError(f"keeps its {name} in another file, which rfijax does not follow")
        chunks.check_filters(dataset)
        return dataset

    def _windows(self, cell: tuple[int, ...]) -> Iterator[Window]:
        freqs = self.numbers("freq_array", cell[:-1]).astype(float)
        if "flex_spw_id_array" in self.header and freqs.size == cell[-2]:
            ids = self.numbers("flex_spw_id_array", cell[:-1])
        else:
            ids = np.broadcast_to(self.numbers("spw_array", (*cell[:-2], 1), 0), cell[:-1])
        for outer in np.ndindex(cell[:-2]):
            for channels in groups(ids[outer]):
                first, last = channels[[0, -1]].tolist()
                part = slice(first, last + 1) if last + 1 - first == len(channels) else channels
                yield Window(int(ids[outer][first]), freqs[outer][part], cell[-1], (*outer, part))

    def _antenna_names(self) -> dict[int, str]:
        names = self.header.get("antenna_names")
        if names is None or "antenna_numbers" not in self.header or names.size > _MOST_ANTENNAS:
            return {}
        numbers = self.numbers("antenna_numbers", (names.size,))
        return {int(number): text(name) for number, name in zip(numbers, np.ravel(names[()]), strict=True)}

    def _field_names(self) -> dict[int, str]:
        if "phase_center_catalog" not in self.header:
            return {0: text(self.header["object_name"][()])} if "object_name" in self.header else {}
        names = {}
        for key, entry in self.header["phase_center_catalog"].items():
            if isinstance(entry, Mapping):
                names[int(key)] = text(entry["cat_name"][()])
            else:  # Before version 1.1, an entry was JSON, filed under its name or its number.
                record = json.loads(text(entry[()]))
                names[int(record.get("cat_id", key))] = str(record.get("cat_name", key))
        return names

    def _read(self, window: Window, place: RowPlacement) -> Read:
        *outer, part = window.within
        span = part if isinstance(part, slice) else slice(int(part[0]), int(part[-1]) + 1)
        wanted = slice(None) if isinstance(part, slice) else part - span.start
        box = (*(slice(n, n + 1) for n in outer), span, slice(0, window.pols))

        def visibilities(rows: np.ndarray) -> np.ndarray:
            cells = self._rows.read(rows, box)[:, *[0] * len(outer), wanted]
            if cells.dtype.kind == "c":
                return cells
            values = np.empty_like(cells, self._dtype)
            values.real, values.imag = cells["r"], cells["i"]
            return values

        def flags(rows: np.ndarray) -> np.ndarray:
            bits = np.unpackbits(self._missing[rows, *outer, :, span.start // 8 : -(-span.stop // 8)], -1).view(bool)
            return bits[..., span.start % 8 :][..., : span.stop - span.start].swapaxes(1, 2)[:, wanted]

        seconds = self.index.interval[place.rows]
        weights = self._counts[place.rows] * np.where(seconds > 0, seconds, 1)
        return place.assemble(visibilities, self._dtype, 0), place.assemble(flags, bool, True), window.freqs, weights

    @functools.cached_property
    def _counts(self) -> np.ndarray:
        """[row]: the largest nsamples in one tile of each row; 1 if there is none."""
        rows, *cell = self.shapes[MASK]
        if (stored := self._file.get(_NSAMPLES)) is None:
            return np.ones(rows)
        height, *sizes = stored.chunks or (1, *cell)
        # From the middle of the band, where the channels are most often live, and from the first polarisations.
        starts = [size // 2 // step * step for size, step in zip(cell[:-1], sizes[:-1], strict=True)]
        box = [slice(start, start + step) for start, step in zip([*starts, 0], sizes, strict=True)]
        bands = pieces(slice(0, rows), height * max(_COUNT_SAMPLES // (height * math.prod(sizes)), 1))
        return np.concatenate([stored[band, *box].max(tuple(range(1, stored.ndim))) for band in bands])

    @functools.cached_property
    def _missing(self) -> np.ndarray:
        """Bits [row, ..., pol, freq / 8] of the samples that are flagged or whose nsamples is 0.

        Both arrays are compressed as a rule, so each is unpacked once and not for every block.
        """
        *outer, channels, pols = self.shapes[MASK]
        bits = np.zeros((*outer, pols, -(-channels // 8)), np.uint8)
        tests: dict[str, np.ufunc] = {_FLAGS: np.not_equal}
        # HERA's correlator has left nsamples at 0 throughout, beside good data.
        counts = self._file.get(_NSAMPLES)
        if counts is not None and any(counts[tile].any() for tile in chunks.tiles(counts, slice(0, len(counts)))):
            tests[_NSAMPLES] = np.equal
        for name, test in tests.items():
            for (*rows, span, pol), found in _tiles_where(self._file[name], test):
                aligned = np.zeros((*found.shape[:-2], found.shape[-1], span.start % 8 + found.shape[-2]), bool)
                aligned[..., span.start % 8 :] = found.swapaxes(-1, -2)
                bits[*rows, pol, span.start // 8 : -(-span.stop // 8)] |= np.packbits(aligned, -1)
        return bits


def text(value: Any) -> str:
    stored = np.ravel(value)[0]
    return (stored.decode(errors="replace") if isinstance(stored, bytes) else str(stored)).strip()


def _tiles_where(dataset: Any, test: Callable[..., np.ndarray]) -> Iterator[tuple[chunks.Box, np.ndarray]]:
    """The tiles in which `test(values, 0)` holds somewhere, and where it does."""
    stored = bool(dataset.chunks) and chunks.is_whole(dataset)
    # Most chunks are copies of a clean one, and comparing their stored bytes spares unpacking them.
    clean: dict[tuple[int, ...], Any] = {}
    for tile in chunks.tiles(dataset, slice(0, len(dataset))):
        shape = tuple(span.stop - span.start for span in tile)
        packed = dataset.id.read_direct_chunk(tuple(span.start for span in tile)) if stored else None
        if packed and packed == clean.get(shape):
            continue
        values = dataset[tile]
        if (found := test(values, values.dtype.type(0))).any():
            yield tile, found
        else:
            clean[shape] = packed

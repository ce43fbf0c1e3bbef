"""CALLISTO spectrometer FITS, plain or gzipped: a [freq, time] image, then a table of times and frequencies."""

import gzip
import io
import itertools
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rfijax.formats.fits import SIGNATURE, hdus
from rfijax.formats.observation import Applying, Block, Observation, Stack, check_numbers
from rfijax.formats.placement import MASK, Region
from rfijax.formats.plain.images import write_blanked

# With fewer time steps or channels than this, gains cannot be told from noise, and digits are left as they are.
_MIN_LEVELLED = 16
# A channel holds a steady carrier if it is this far above its neighbours, in digits (0.4 dB) and in typical offsets.
_CARRIER_DIGITS, _CARRIER_OFFSETS, _NEIGHBOURS = 5.0, 8.0, 4
_MOST_MEBIBYTES = 1024


class Callisto(Observation):
    """Read whole, since levelling needs every sample of a channel. A file is under a megabyte."""

    format = "CALLISTO FITS"
    kind = "solar"
    reads_gzip = digests_whole = True
    column = "levelled image"

    @staticmethod
    def recognises(path: Path, head: bytes) -> bool:
        if not head.startswith(SIGNATURE) or not re.search(rb"(?i)CTYPE2  = 'Frequency|CALLISTO", head):
            return False
        if re.search(rb"(?i)CTYPE2  = 'Frequency \[MHz|CALLISTO", head) or _is_zipped(path):
            return True
        return any(hdu.is_table and "FREQUENCY" in hdu.names for hdu in hdus(path)[1:2])

    def _open(self) -> None:
        image, megahertz, seconds = _image_and_axes(_content(self.path))
        if image.ndim != 2 or megahertz.shape != image.shape[:1]:
            raise ValueError(f"the frequencies do not fit the data, of shape {image.shape}")
        check_numbers(image)
        self.shapes = {MASK: image.shape}
        self._data, self._freqs = level(image) if min(image.shape) >= _MIN_LEVELLED else image, megahertz * 1e6
        self._times = seconds[None] if seconds.shape == image.shape[1:] else None

    def _stacks(self) -> Iterator[Stack]:
        def read(place: Region) -> Block:
            times = None if self._times is None else self._times[:, place.index[1]]
            return Block(place.gather(self._data), None, self._freqs, self.column, place, times=times)

        yield Stack(Region.whole(self._data.shape, "ft"), read)

    def write_copy(self, target: Path, masks: Mapping[str, Any], applying: Applying) -> None:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            plain, flagged = Path(folder, "plain"), Path(folder, "flagged")
            plain.write_bytes(_content(self.path))
            write_blanked(plain, hdus(plain)[0], flagged, masks[MASK])
            content = flagged.read_bytes()
        target.write_bytes(gzip.compress(content, 6, mtime=0) if _is_zipped(self.path) else content)


def level(digits: np.ndarray) -> np.ndarray:
    """`digits` [freq, time] as float32, with every channel moved to one level, steady carriers aside.

    The receiver retunes for each channel, so gains jump between neighbours by more than the noise, and a smooth
    background would take most channels for interference. Digits are logarithmic, so a gain is an offset. A constant
    channel or spectrum holds no measurement, and becomes NaN.
    """
    values = digits.astype(np.float32)
    live = np.isfinite(values) & (np.ptp(values, 0, keepdims=True) != 0) & (np.ptp(values, 1, keepdims=True) != 0)
    channels = np.flatnonzero(live.any(1))
    if channels.size:
        # Not the median: the noise is under one digit, so the level must resolve a fraction of one.
        series = (values[channel, live[channel]] for channel in channels)
        levels = np.array([x.clip(*np.percentile(x, (10, 90))).mean() for x in series])
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(levels, _NEIGHBOURS, "reflect"), 2 * _NEIGHBOURS + 1)
        offsets = levels - np.median(windows, 1)
        carriers = offsets > max(_CARRIER_DIGITS, _CARRIER_OFFSETS * np.median(np.abs(offsets)))
        values[channels] += (levels.mean() - levels + offsets * carriers)[:, None]
    values[~live] = np.nan
    return values


def _is_zipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) != SIGNATURE


def _content(path: Path) -> bytes:
    # Unzipped here because astropy takes a stream that stops early for the end of the file.
    with gzip.open(path) if _is_zipped(path) else path.open("rb") as file:
        content = b"".join(itertools.islice(iter(lambda: file.read(2**20), b""), _MOST_MEBIBYTES + 1))
        if len(content) > _MOST_MEBIBYTES << 20:
            raise ValueError("is over 1 GiB, too large to level as CALLISTO data; read it as an image with --axes")
    return content


def _image_and_axes(content: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The image, its frequencies in MHz, and its times in seconds or none."""
    from astropy.io import fits

    # Stations write non-standard cards. What matters among astropy's warnings is checked here.
    with warnings.catch_warnings(action="ignore"), fits.open(io.BytesIO(content), lazy_load_hdus=False) as units:
        for hdu in units:
            needed = hdu.fileinfo()["datLoc"] + hdu.size
            if needed > len(content):
                raise EOFError(f"its header needs {needed} bytes, and it has {len(content)}")
        if len(units) < 2:
            raise EOFError("no table of frequencies follows the image")
        if units[0].data is None or not isinstance(units[1], fits.BinTableHDU):
            raise ValueError("not a CALLISTO image followed by a table of frequencies")
        table = units[1].data
        seconds = table["TIME"] if "TIME" in map(str.upper, table.names) else ()
        return np.array(units[0].data), np.array(table["FREQUENCY"], float).ravel(), np.array(seconds, float).ravel()

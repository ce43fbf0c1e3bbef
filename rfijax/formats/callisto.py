"""CALLISTO spectrometer FITS, plain or gzipped: a [freq, time] image, then a table of times and frequencies."""

import gzip
import io
import re
import warnings
from pathlib import Path

import numpy as np

from rfijax.formats.observation import Spectrogram


class Callisto(Spectrogram):
    format = "CALLISTO FITS"
    reads_gzip = True
    column = "primary image"

    @staticmethod
    def recognises(path: Path, head: bytes) -> bool:
        return head.startswith(b"SIMPLE  =") and bool(re.search(rb"(?i)CTYPE2  = 'Frequency|CALLISTO", head))

    def __init__(self, path: Path) -> None:
        self.path = path
        content = path.read_bytes()
        # Unzipped here because astropy takes a stream that stops early for the end of the file.
        self._hold(*_image_and_megahertz(content if content.startswith(b"SIMPLE") else gzip.decompress(content)))


def _image_and_megahertz(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    from astropy.io import fits

    # Stations write non-standard cards. What matters among astropy's warnings is checked here.
    with warnings.catch_warnings(action="ignore"), fits.open(io.BytesIO(content), lazy_load_hdus=False) as hdus:
        for hdu in hdus:
            needed = hdu.fileinfo()["datLoc"] + hdu.size
            if needed > len(content):
                raise EOFError(f"its header needs {needed} bytes, and it has {len(content)}")
        if len(hdus) < 2:
            raise EOFError("no table of frequencies follows the image")
        if hdus[0].data is None or not isinstance(hdus[1], fits.BinTableHDU):
            raise ValueError("not a CALLISTO image followed by a table of frequencies")
        return np.array(hdus[0].data), np.array(hdus[1].data["FREQUENCY"]).ravel()

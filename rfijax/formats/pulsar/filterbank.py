"""SIGPROC filterbank: a header of keywords, then spectra [time, IF, freq] to the end of the file."""

import math
import re
import shutil
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rfijax.formats.observation import Applying, Block
from rfijax.formats.placement import MASK, Region
from rfijax.formats.pulsar.packing import BITS, Packing
from rfijax.formats.pulsar.search import SearchData

SIGNATURE = b"\x0c\0\0\0HEADER_START"

_HEADER_BYTES = 2**21  # room for a table of 100,000 frequencies
_WORD_BYTES = 4096
_TEXT = re.compile(rb"[^\0-\x1f]+")
_INTEGERS = ("data_type", "ibeam", "nbits", "nchans", "nifs", "nsamples", "signed")
_DOUBLES = ("fch1", "fchannel", "foff", "tsamp", "tstart")
_STRINGS = ("rawdatafile", "source_name")
_OTHER_DATA = {2: "a time series", 3: "folded profiles", 4: "an amplitude spectrum", 5: "a complex spectrum"}
_ROW = slice(0, 1)


class Filterbank(SearchData):
    format = "SIGPROC filterbank"
    column = "spectra"
    presto_block = 2400

    @staticmethod
    def recognises(path: Path, head: bytes) -> bool:
        return head.startswith(SIGNATURE)

    def _open(self) -> None:
        with self.path.open("rb") as file:
            header, start = parse_header(file.read(_HEADER_BYTES))
        if kind := _OTHER_DATA.get(header.get("data_type", 1)):
            raise ValueError(f"is a SIGPROC file that holds {kind}, not a filterbank")
        bits, channels, pols = header.get("nbits"), header.get("nchans", 0), header.get("nifs") or 1
        if bits not in BITS:
            raise ValueError(f"its header gives nbits as {bits}; rfijax reads 1, 2, 4, 8, 16 and 32")
        if min(channels, pols) < 1:
            raise ValueError(f"its header gives {channels} channels and {pols} IFs")
        spectra = (self.path.stat().st_size - start) * 8 // (bits * pols * channels)
        if spectra < (claimed := max(header.get("nsamples", 0), 1)):
            raise EOFError(f"it holds {spectra} spectra of {pols * channels} samples, and its header needs {claimed}")
        # SIGPROC marks unsigned samples with -1, and others do with 0. Under 8 bits the keyword is only a leftover.
        code = "f" if bits == 32 else "i" if bits >= 8 and header.get("signed", 0) > 0 else "u"
        self.packing = Packing(bits, np.dtype(f"<{code}{-(-bits // 8)}"))
        self.layout, self.spectra, self.freqs = (1, spectra, pols, channels), spectra, _frequencies(header)
        self.sample_time = header["tsamp"] if 0 < header.get("tsamp", 0) < 1e9 else math.nan
        self.start_mjd = header.get("tstart", 0.0)
        self.pointing = header.get("source_name"), header.get("ibeam")
        self._lay_out(start, 0, "tpf" if pols > 1 else "tf")

    def _block(self, place: Region) -> Block:
        steps = place.index[0]
        digits = self.digits(_ROW, steps)
        data, digitiser = (
            np.ascontiguousarray(digits.swapaxes(1, 2)),
            self._digitiser(digits, np.ones((), digits.dtype)),
        )
        times = None if math.isnan(self.sample_time) else self.positions(_ROW, steps)[None] * self.sample_time
        return Block(data, None, self.freqs, self.column, place, times=times, digitiser=digitiser)

    def intensity(self, rows: slice, steps: slice) -> np.ndarray:
        # The header does not say what four IFs are, and the first is a power in any case.
        return self.digits(rows, steps)[0, :, : 2 if self.layout[2] == 2 else 1].sum(1, np.float32)

    def write_copy(self, target: Path, masks: Mapping[str, Any], applying: Applying) -> None:
        shutil.copyfile(self.path, target)
        self._write_noise(target, masks[MASK], applying.seed)


def parse_header(head: bytes) -> tuple[dict[str, Any], int]:
    """The values that rfijax needs from a file's first bytes, and where its data start. "fchannel" is a list."""
    header: dict[str, Any] = {"fchannel": []}
    word, position = "HEADER_START", len(SIGNATURE)
    while True:
        # Nothing records a value's type, and writers add keywords of their own. So a value ends where a word starts,
        # and an unknown keyword's text is passed over as one more keyword.
        sizes = [4 + _length(head, position)] if word in _STRINGS else [8] if word in _DOUBLES else [0, 4, 8, 1, 2]
        size = next((size for size in sizes if _word(head, position + size)), None)
        if size is None:
            if len(head) < _HEADER_BYTES and b"HEADER_END" not in head:
                raise EOFError("it ends inside its SIGPROC header")
            raise ValueError(f"its SIGPROC header is damaged, or too long, after {word[:40]!a}")
        value = head[position : position + size]
        if word == "fchannel":
            header[word] += struct.unpack("<d", value)
        elif word in _DOUBLES:
            (header[word],) = struct.unpack("<d", value)
        elif word in _INTEGERS:
            header[word] = int.from_bytes(value, "little", signed=True)
        elif word in _STRINGS:
            header[word] = _word(head, position)
        word = _word(head, position + size)
        position += size + 4 + len(word)
        if word == "HEADER_END":
            return header, position


def _length(head: bytes, position: int) -> int:
    return int.from_bytes(head[position : position + 4], "little")


def _word(head: bytes, position: int) -> str:
    """The text that starts at `position` with its length, or "" if none does."""
    length = _length(head, position)
    text = head[position + 4 : position + 4 + min(length, _WORD_BYTES)]
    return text.decode("latin-1") if len(text) == length and _TEXT.fullmatch(text) else ""


def _frequencies(header: Mapping[str, Any]) -> np.ndarray | None:
    with np.errstate(all="ignore"):
        if len(header["fchannel"]) == header["nchans"]:
            hertz = np.array(header["fchannel"]) * 1e6
        elif header.get("foff") and "fch1" in header:
            hertz = (header["fch1"] + header["foff"] * np.arange(header["nchans"])) * 1e6
        else:
            return None
    return hertz if np.isfinite(hertz).all() else None

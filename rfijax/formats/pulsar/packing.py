"""Samples of 1, 2 or 4 bits, several to a byte, and wider ones, behind one interface."""

import dataclasses
import functools
from typing import Any, BinaryIO

import numpy as np

BITS = (1, 2, 4, 8, 16, 32)


@dataclasses.dataclass(frozen=True)
class Packing:
    """How a stream of samples is stored."""

    bits: int
    dtype: np.dtype  # as stored. Under 8 bits it is uint8, or int8 for two's complement.
    high_first: bool = False  # whether a byte's first sample is in its highest bits

    @property
    def top(self) -> float:
        """The value at which the digitiser saturates."""
        return np.inf if self.dtype.kind == "f" else 2 ** (self.bits - (self.dtype.kind == "i")) - 1

    @property
    def bottom(self) -> float:
        return 0 if self.dtype.kind == "u" else -self.top - 1

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        """The samples in the bytes `stored`, flat and in native byte order. They may share its memory."""
        if self.bits >= 8:
            return stored.view(self.dtype).astype(self.dtype.newbyteorder("="), copy=False)
        return self._table.take(stored, mode="clip").view(self.dtype)

    def pack(self, samples: np.ndarray) -> np.ndarray:
        """The reverse of `unpack`."""
        if self.bits >= 8:
            return samples.astype(self.dtype, copy=False).ravel().view(np.uint8)
        codes = samples.astype(np.uint8).reshape(-1, 8 // self.bits) & (2**self.bits - 1)
        return functools.reduce(np.bitwise_or, (codes[:, i] << shift for i, shift in enumerate(self._shifts)))

    def read(self, file: BinaryIO, origin: int, span: slice) -> np.ndarray:
        """The samples `span` of the stream that starts at the byte `origin`."""
        _, samples, inner = self._covering(file, origin, span)
        return samples[inner]

    def write(self, file: BinaryIO, origin: int, span: slice, values: np.ndarray) -> None:
        """Replace those samples, and keep any that share a byte with them."""
        start, samples, inner = self._covering(file, origin, span)
        samples[inner] = values.ravel()
        file.seek(start)
        file.write(self.pack(samples).data)

    def _covering(self, file: Any, origin: int, span: slice) -> tuple[int, np.ndarray, slice]:
        """Of the whole bytes that hold `span`: where they start, their samples, and where `span` lies among those."""
        first, stop = span.start * self.bits // 8, -(-span.stop * self.bits // 8)
        stored = np.empty(stop - first, np.uint8)
        file.seek(origin + first)
        if file.readinto(stored) < len(stored):
            raise EOFError("it has become shorter since it was opened")
        skipped = first * 8 // self.bits
        return origin + first, self.unpack(stored), slice(span.start - skipped, span.stop - skipped)

    @property
    def _shifts(self) -> range:
        return range(0, 8, self.bits)[:: -1 if self.high_first else 1]

    @functools.cached_property
    def _table(self) -> np.ndarray:
        """Each byte's samples, side by side in one integer, so that one look-up gives them all."""
        codes = (np.arange(256)[:, None] >> self._shifts) % 2**self.bits
        values = np.where(codes > self.top, codes - 2**self.bits, codes)
        return values.astype(self.dtype).view(f"u{8 // self.bits}")[:, 0]

"""Brings users' NumPy arrays to the single precision that every kernel works in."""

import numpy as np

_PROBES = 32  # along each axis
_WIDEST_EXPONENT = 64


def single_precision(data: np.ndarray) -> np.ndarray:
    """`data` [..., time, freq] as native float32 or complex64.

    A waterfall whose typical value is too large or small for that is rescaled. An outlier that is becomes infinite.
    """
    dtype = np.dtype(np.complex64 if data.dtype.kind == "c" else np.float32)
    if data.dtype.kind in "fc" and data.dtype.itemsize > dtype.itemsize and data.size:
        time_step, freq_step = (-(-size // _PROBES) for size in data.shape[-2:])
        probes = np.abs(data[..., ::time_step, ::freq_step])
        exponents = np.ma.array(np.frexp(probes)[1], mask=~np.isfinite(probes) | (probes == 0))
        typical = np.ma.filled(np.ma.median(exponents.reshape(*data.shape[:-2], 1, -1), -1, keepdims=True), 0)
        beyond = np.abs(typical) > _WIDEST_EXPONENT
        if beyond.any():
            with np.errstate(over="ignore", invalid="ignore"):
                data = data * np.ldexp(1.0, np.where(beyond, -typical.clip(-1000, 1000), 0).astype(int))
    with np.errstate(over="ignore"):
        return data.astype(dtype, copy=False)

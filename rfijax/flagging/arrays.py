"""`rfijax.flag`: checks the arguments, finds the missing samples and runs a method."""

import math
import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from rfijax import arguments
from rfijax.classical.precision import single_precision
from rfijax.errors import UsageError
from rfijax.flagging.missing import find_missing
from rfijax.flagging.protection import Protection, Ranges, spare_lines
from rfijax.formats.placement import pieces
from rfijax.methods.method import Method
from rfijax.methods.methods import DEFAULT_METHOD, MethodLike, resolve
from rfijax.resources import cores

MOST_SAMPLES = 2**30  # in one waterfall, since kernels index with 32 bits
_PIECE_SAMPLES = 2**19


def flag(
    data: Any,
    *,
    method: MethodLike = DEFAULT_METHOD,
    flags: Any = None,
    freqs: Any = None,
    pol_axis: int | None = None,
    sensitivity: float = 1.0,
    protect: Ranges = (),
    protect_hydrogen: bool = True,
) -> np.ndarray:
    """Flag the interference in one or many waterfalls.

    Args:
        data: real or complex [..., time, freq], NumPy or JAX. Leading axes are independent waterfalls. A masked
            array's mask counts as `flags`.
        method: a method's name, or the path of a trained model or its work folder.
        flags: existing flags, True where flagged; of `data`'s shape, or one that broadcasts to it.
        freqs: the channels' frequencies [freq] in Hz, in either order.
        pol_axis: the leading axis, if any, along which new detections are shared.
        sensitivity: above 1 flags more, below 1 flags less.
        protect: frequency ranges in which steady lines are kept and only bursts are flagged: a pair in Hz, a string
            such as "1416:1419MHz", or several of either. It needs `freqs`.
        protect_hydrogen: also protect the Milky Way's hydrogen, 1419.4 to 1421.4 MHz, if `freqs` is given.

    Returns:
        A bool NumPy array of `data`'s shape: the detections, `flags` and the missing samples.
    """
    data, flags = _checked_arrays(data, flags)
    sensitivity = arguments.sensitivity(sensitivity)
    freqs = _checked_freqs(freqs, data.shape[-1])
    protected = Protection.of(protect, protect_hydrogen).touched(freqs)
    pol_axis = _checked_pol_axis(pol_axis, data.ndim)
    samples = math.prod(data.shape[-2:]) * (1 if pol_axis is None else data.shape[pol_axis])
    if samples > MOST_SAMPLES:
        raise UsageError(f"a waterfall of {samples:,} samples is over the limit of 2**30; cut it along time")
    flagger = resolve(method)
    # Integers keep their type for now, since it decides which of their zeros are missing.
    data = single_precision(data) if data.dtype.kind in "fc" else data
    mask = np.empty(data.shape, bool)
    _on_every_core(_mark_missing, mask, data, flags)
    if data.size:
        views = [x[..., None, :, :] if pol_axis is None else np.moveaxis(x, pol_axis, -3) for x in (data, mask)]
        order = slice(None, None, -1 if freqs is not None and freqs[0] > freqs[-1] else 1)
        values, missing = (view[..., order] for view in views)
        channels = protected.channels[order] if protected.ranges else None
        found = _detections(flagger, values, missing, sensitivity, channels)
        _on_every_core(operator.ior, missing, np.broadcast_to(found, missing.shape))
    return mask


def _on_every_core(function: Callable[..., Any], *arrays: Any) -> None:
    """Calls `function` on pieces of the first axis of stacks of waterfalls. On one core, this would hold back a GPU."""
    first = arrays[0]
    if first.ndim == 2 or first.size <= _PIECE_SAMPLES:
        function(*arrays)
        return
    parts = pieces(slice(0, len(first)), _PIECE_SAMPLES // first[0].size)
    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(lambda part: function(*(None if x is None else x[part] for x in arrays)), parts))


def _mark_missing(mask: np.ndarray, data: np.ndarray, flags: np.ndarray | None) -> None:
    mask[...] = find_missing(data, flags)


def _detections(
    method: Method, data: np.ndarray, missing: np.ndarray, sensitivity: float, protected: np.ndarray | None
) -> np.ndarray:
    """[..., 1, time, freq]: what `method` finds in any polarisation of [..., pol, time, freq], less protected lines."""
    stack = (-1, *data.shape[-3:])
    values, missing = single_precision(data).reshape(stack), missing.reshape(stack)
    found = method.detect(values, missing, sensitivity)
    if found.shape[1] > 1:
        found = np.logical_or.reduce(found, 1, keepdims=True)
    if protected is not None:
        found = spare_lines(found, values, missing, protected)
    return found.reshape(*data.shape[:-3], 1, *data.shape[-2:])


def _numbers(name: str, value: Any, widest: type, wanted: str) -> np.ndarray:
    try:
        # NumPy's own conversion would drop the masks of a list of masked arrays.
        array = np.ma.asarray(value) if isinstance(value, list | tuple) else np.asanyarray(value)
    except (TypeError, ValueError, RuntimeError) as error:  # ragged, traced by `jit`, or on another library's device
        raise UsageError(f"{name} cannot be made a NumPy array: {str(error).splitlines()[0]}") from None
    arguments.require(name, value, np.can_cast(array.dtype, widest), wanted)
    return array


def _checked_arrays(data: Any, flags: Any) -> tuple[np.ndarray, np.ndarray | None]:
    data = _numbers("data", data, np.clongdouble, "real or complex numbers")
    data, masked = np.asarray(data), np.ma.getmaskarray(data) if np.ma.isMaskedArray(data) else None
    if data.ndim < 2:
        raise UsageError(f"data must have axes [..., time, freq], but its shape is {data.shape}")
    if flags is None:
        return data, masked
    flags = np.asarray(np.ma.filled(_numbers("flags", flags, np.longdouble, "an array of bools"), 1), bool)
    try:
        flags = np.broadcast_to(flags, data.shape)
    except ValueError:
        raise UsageError(f"flags of shape {flags.shape} do not fit data of shape {data.shape}") from None
    return data, flags if masked is None else flags | masked


def _checked_freqs(freqs: Any, channels: int) -> np.ndarray | None:
    if freqs is None:
        return None
    if hasattr(freqs, "to_value"):  # astropy's Quantity
        arguments.require("freqs", freqs, freqs.unit.is_equivalent("Hz"), "frequencies")
        freqs = freqs.to_value("Hz")
    freqs = np.asarray(_numbers("freqs", freqs, np.longdouble, "numbers in Hz, one for each channel"), float)
    if freqs.shape != (channels,):
        raise UsageError(f"freqs must have shape ({channels},), one for each channel, not {freqs.shape}")
    return freqs


def _checked_pol_axis(pol_axis: int | None, ndim: int) -> int | None:
    if pol_axis is None:
        return None
    arguments.whole("pol_axis", pol_axis)
    if not -ndim <= pol_axis < ndim or pol_axis % ndim >= ndim - 2:
        raise UsageError(f"pol_axis must be an axis before [time, freq]; {pol_axis} is not, in {ndim}-axis data")
    return pol_axis

"""`rfijax.flag`: checks the arguments, finds the missing samples and runs a method."""

import math
from typing import Any

import numpy as np

from rfijax import arguments, frequencies
from rfijax.errors import UsageError
from rfijax.flagging import keeping, segments
from rfijax.flagging.keeping import Keep, Keeping
from rfijax.flagging.passes import Passes, Sizes, at_once
from rfijax.flagging.protection import Protection, Ranges
from rfijax.flagging.recipe import Recipe
from rfijax.formats.observation import BLOCK_SAMPLES, Block, Kind, Layout, Stack
from rfijax.formats.placement import MASK, Region
from rfijax.formats.rows import RowPlacement
from rfijax.methods.methods import DEFAULT_METHOD, MethodLike, resolve

MOST_SAMPLES = 2**30  # in one waterfall, since kernels index with 32 bits


def flag(
    data: Any,
    *,
    method: MethodLike = DEFAULT_METHOD,
    flags: Any = None,
    freqs: Any = None,
    times: Any = None,
    pol_axis: int | None = None,
    baseline_axis: int | None = None,
    keep: Keep = None,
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
        times: the spectra's times [time] in seconds, from any origin.
        pol_axis: the leading axis, if any, along which new detections are shared.
        baseline_axis: the leading axis, if any, of waterfalls that were recorded together: baselines, or beams.
        keep: the kinds of sky to keep: any of "lines", "pulses", "bursts" and "transits", as one string or several.
            () keeps none. By default baselines keep lines; beams lines and transits; and other arrays lines, pulses
            and slow transits.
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
    times = _checked_times(times, data.shape[-2])
    pol_axis = _checked_axis("pol_axis", pol_axis, data.ndim)
    baseline_axis = _checked_axis("baseline_axis", baseline_axis, data.ndim)
    if pol_axis is not None and pol_axis == baseline_axis:
        raise UsageError(f"pol_axis and baseline_axis must differ, but both are axis {pol_axis}")
    kept = Keeping(_kind(data, baseline_axis), keeping.parse(keep))
    protection = Protection.of(protect, protect_hydrogen, kept)
    protection.touched(freqs)  # refuses ranges that cannot be placed, before a model is loaded
    samples = math.prod(data.shape[-2:]) * (1 if pol_axis is None else data.shape[pol_axis])
    if samples > MOST_SAMPLES:
        raise UsageError(f"a waterfall of {samples:,} samples is over the limit of 2**30; cut it along time")
    recipe = Recipe(resolve(method), sensitivity, protection, kept)
    if not data.size:
        return np.zeros(data.shape, bool)

    # Without a survey, baselines are waterfalls like any others.
    moved = {-4: baseline_axis if recipe.method.surveys else None, -3: pol_axis}

    def arranged(array: np.ndarray) -> np.ndarray:
        """A view [..., baseline, pol, time, freq]."""
        sources = [axis for axis in moved.values() if axis is not None]
        array = np.moveaxis(array, sources, range(-2 - len(sources), -2))
        return np.expand_dims(array, [target for target, axis in moved.items() if axis is None])

    if moved[-4] is None:
        shape = arranged(data).shape
        values = arranged(data).reshape(-1, *shape[-3:])
        flags = None if flags is None else arranged(flags).reshape(values.shape)
        place = Region.whole(values.shape, "bptf")
        found = recipe.mask(Block(values, flags, freqs, "", place, times=None if times is None else times[None]))
        if pol_axis in (None, data.ndim - 3):
            return found.reshape(data.shape)
        mask = np.empty(data.shape, bool)
        arranged(mask)[...] = found.reshape(shape)
        return mask
    mask = np.empty(data.shape, bool)
    for scan in np.ndindex(arranged(data).shape[:-4]):
        own = None if flags is None else arranged(flags)[scan]
        _flag_scan(recipe, arranged(data)[scan], own, freqs, times, arranged(mask)[scan])
    return mask


def _flag_scan(
    recipe: Recipe,
    data: np.ndarray,
    flags: np.ndarray | None,
    freqs: np.ndarray | None,
    times: np.ndarray | None,
    mask: np.ndarray,
) -> None:
    """Fills `mask` for `data` [baseline, pol, time, freq], as for a file with a row for each baseline and step."""
    count, pols, steps, channels = data.shape
    rows = np.arange(count * steps)

    def index(place: Any) -> tuple[Any, ...]:
        waterfalls, first = place.rows[:: place.shape[2]] // steps, place.rows[0] % steps
        if waterfalls[-1] - waterfalls[0] < len(waterfalls):  # a slice spares the copy
            waterfalls = slice(waterfalls[0], waterfalls[-1] + 1)
        return waterfalls, slice(None), slice(first, first + place.shape[2])

    def read(place: RowPlacement) -> Block:
        return Block(data[index(place)], None if flags is None else flags[index(place)], freqs, "", place)

    def take(block: Block, found: np.ndarray) -> None:
        mask[index(block.place)] = found

    layout = Layout((), 0, np.iscomplexobj(data), np.full(steps, np.nan) if times is None else times)
    stack = Stack(
        RowPlacement(MASK, (count, pols, steps, channels), rows, *np.divmod(rows, steps)), read, lambda: layout
    )
    Passes(recipe, Sizes(BLOCK_SAMPLES, MOST_SAMPLES, data.size), at_once, take).run(segments.scans([stack]))


def _kind(data: np.ndarray, baseline_axis: int | None) -> Kind:
    if baseline_axis is None:
        return "array"
    return "visibilities" if np.iscomplexobj(data) else "dish"


def _numbers(name: str, value: Any, widest: type, wanted: str) -> np.ndarray:
    try:
        array = _with_mask(value)
    except (TypeError, ValueError, RuntimeError) as error:  # ragged, traced by `jit`, or on another library's device
        raise UsageError(f"{name} cannot be made a NumPy array: {str(error).splitlines()[0]}") from None
    arguments.require(name, value, np.can_cast(array.dtype, widest), wanted)
    return array


def _with_mask(value: Any) -> np.ndarray:
    """As an array, masked if `value` or its items have masks. NumPy's own conversion would drop them."""
    if isinstance(value, list | tuple):
        is_flat = bool(value) and np.isscalar(value[0])
        return np.ma.asarray(value if is_flat else [_with_mask(item) for item in value])
    if hasattr(value, "__dask_graph__"):
        value = value.compute()
    if hasattr(value, "unmasked"):  # astropy's Masked
        return np.ma.array(np.asarray(value.unmasked), mask=value.mask)
    return np.asanyarray(value)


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
    if has_unit := hasattr(freqs, "to_value"):  # astropy's Quantity
        arguments.require("freqs", freqs, freqs.unit.is_equivalent("Hz"), "frequencies")
        freqs = freqs.to_value("Hz")
    freqs = np.asarray(_numbers("freqs", freqs, np.longdouble, "numbers in Hz, one for each channel"), float)
    if freqs.shape != (channels,):
        raise UsageError(f"freqs must have shape ({channels},), one for each channel, not {freqs.shape}")
    if not has_unit and 0 < (highest := np.fmax.reduce(freqs, initial=0)) < frequencies.LEAST_BARE:
        raise UsageError(
            f"freqs must be in Hz, but they reach only {highest:g}; if that is Hz, give them as an astropy quantity"
        )
    return freqs


def _checked_times(times: Any, steps: int) -> np.ndarray | None:
    if times is None:
        return None
    if hasattr(times, "to_value") and hasattr(times, "unit"):  # astropy's Quantity
        arguments.require("times", times, times.unit.is_equivalent("s"), "in a unit of time")
        times = times.to_value("s")
    times = np.asarray(_numbers("times", times, np.longdouble, "numbers in seconds, one for each spectrum"), float)
    if times.shape != (steps,):
        raise UsageError(f"times must have shape ({steps},), one for each spectrum, not {times.shape}")
    arguments.require("times", times, bool(np.isfinite(times).all()), "finite")
    return times


def _checked_axis(name: str, axis: int | None, ndim: int) -> int | None:
    """`axis`, counted from the first."""
    if axis is None:
        return None
    arguments.whole(name, axis)
    if not -ndim <= axis < ndim or axis % ndim >= ndim - 2:
        raise UsageError(f"{name} must be an axis before [time, freq]; {axis} is not, in {ndim}-axis data")
    return axis % ndim

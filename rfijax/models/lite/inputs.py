"""Turns a baseline's polarisations into the network's input: one vector for each patch of 4 x 4 samples.

A vector holds three planes of the patch's own samples, measures of each of its four channels, and measures of each of
its four time steps. Those two change only from one block of 16 samples to the next.
"""

import jax
import jax.numpy as jnp
from jax import lax

from rfijax.kernels.fusion import added, stored
from rfijax.kernels.ranks import count, local_median
from rfijax.kernels.windows import pad_axis
from rfijax.models.lite import spectrum
from rfijax.models.lite.levels import levels, quantile, sample_rows, shared, take_rows

PATCH, BLOCK = 4, 16
PIXEL_PLANES, COLUMN_MEASURES, ROW_MEASURES = 3, spectrum.MEASURES + 7, 4
DEPTH = PATCH * (PATCH * PIXEL_PLANES + COLUMN_MEASURES + ROW_MEASURES)

_MISSING = -3.0  # in the third plane, lower than any sample's value
_CLIP = 4.0  # sigmas, in sums along a line


def inputs(data: jax.Array, missing: jax.Array) -> jax.Array:
    """float32 [time / 4, freq / 4, DEPTH] from real or complex [pol, time, freq], whose sizes divide by 16.

    It does not depend on the data's unit or on the values that are `missing`.
    """
    valid = ~missing
    data = jnp.where(valid, data, 0)
    is_complex = jnp.iscomplexobj(data)
    stats = jax.vmap(levels)(jnp.abs(data) if is_complex else data, valid)
    pols = added(pol.astype(jnp.float32) for pol in valid)
    present = pols > 0 if len(data) > 1 else valid[0]
    live = jnp.maximum(pols, 1) if len(data) > 1 else jnp.float32(1)

    # Summing finds faint interference that the polarisations share. Squaring finds it in any one, of either sign.
    excess = added(stats.excess) * lax.rsqrt(live)
    residual = _less_background(excess, present)
    sampled = sample_rows(present)

    def usual(size: jax.Array, share: float) -> jax.Array:
        return shared(quantile(take_rows(size, present, sampled), share, bits=13), jnp.float32(1e-6))

    # Where the sky changes by far more than the noise, the background's own errors set what can be seen.
    misfit = jnp.maximum(usual(jnp.abs(residual), 0.3) / 0.6, 1)
    if is_complex:
        parts = [
            (part(x) / sigma, ok)
            for x, sigma, ok in zip(data, stats.sigma, valid, strict=True)
            for part in (jnp.real, jnp.imag)
        ]
    else:
        parts = list(zip(stats.excess, valid, strict=True))
    freedom = live * (1 + is_complex)
    size = jnp.abs(residual) if len(parts) == 1 else jnp.sqrt(_power(parts) / freedom)
    typical = usual(size, 0.5) if is_complex else misfit * (1 - 0.32 / freedom)  # fast fringes are as good as noise
    residual /= misfit
    surplus = jnp.where(present, (size / typical - 1) * jnp.sqrt(2 * freedom), 0)

    # What is left of a mostly flagged channel is no fair sample of it, and would look like a step in the spectrum.
    kept = count(valid, 1)[:, 0]
    fair = stats._replace(level=jnp.where(2 * kept >= kept.max(1, keepdims=True), stats.level, jnp.nan))
    steady = jax.vmap(spectrum.measures)(fair).sum(0) * lax.rsqrt(jnp.maximum((~jnp.isnan(stats.level)).sum(0), 1.0))
    kind = 2.0 * (~jnp.isnan(stats.level)).sum(0, keepdims=True) * (-1 if is_complex else 1)
    columns, rows = _line_sums(residual, surplus, present)
    steady = stored(squash(jnp.concatenate([steady, kind, 4 * jnp.log(misfit)[None]])))
    columns = jnp.concatenate([jnp.broadcast_to(steady[:, None], (len(steady), *columns.shape[1:])), squash(columns)])
    # Only whole missing lines are marked. Shown an earlier flagger's scattered flags, the network would grow them.
    in_time, in_freq = count(present, 0) > 0, count(present, 1) > 0
    pixels = [squash(excess), squash(residual), jnp.where(in_time & in_freq, squash(surplus), _MISSING)]
    return _packed(pixels, stored(columns), squash(rows))


def unpacked(x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """From [batch, time / 4, freq / 4, DEPTH]: its pixels, its columns once a block of time, and its rows likewise."""
    first, second, step = PATCH**2 * PIXEL_PLANES, DEPTH - PATCH * ROW_MEASURES, BLOCK // PATCH
    return x[..., :first], x[:, ::step, :, first:second], x[:, :, ::step, second:]


def squash(x: jax.Array) -> jax.Array:
    """asinh(x / 2): linear within the noise, and logarithmic beyond."""
    size = jnp.minimum(jnp.abs(x), 1e9) / 2
    return jnp.copysign(jnp.log(size + jnp.sqrt(size * size + 1)), x)


def _power(parts: list[tuple[jax.Array, jax.Array]]) -> jax.Array:
    values, valid = (jnp.stack(x) for x in zip(*parts, strict=True))
    return added(jnp.square(jax.vmap(_less_background)(jnp.clip(values, -1e9, 1e9), valid)))


def _less_background(x: jax.Array, valid: jax.Array) -> jax.Array:
    """`x` less a background that follows whatever is over 10 samples wide both ways, edges included."""
    times, channels = x.shape

    def cell_sums(a: jax.Array) -> jax.Array:
        a = added(a[i::PATCH] for i in range(PATCH))
        return added(a[:, i::PATCH] for i in range(PATCH))

    cells = cell_sums(x) / cell_sums(valid.astype(jnp.float32))
    cells = stored(local_median(stored(local_median(stored(cells), 2, 0)), 2, 1))
    ramp = (jnp.arange(PATCH) - (PATCH - 1) / 2) / PATCH
    centre = stored((cells[..., None] + stored(_slope(cells, 1))[..., None] * ramp).reshape(-1, 1, channels))
    slope = stored(jnp.repeat(stored(_slope(cells, 0)), PATCH, 1)[:, None])
    return jnp.where(valid, x - stored(centre + slope * ramp[:, None]).reshape(times, channels), 0)


def _slope(cells: jax.Array, axis: int) -> jax.Array:
    """The gentler of the slopes on either side, and none at a peak, so that an edge is not smeared."""
    steps = pad_axis(jnp.diff(cells, axis=axis), axis=axis, widths=(1, 1), value=0)
    before, after = (lax.slice_in_dim(steps, i, i + cells.shape[axis], axis=axis) for i in range(2))
    return jnp.where(before * after > 0, jnp.where(jnp.abs(before) < jnp.abs(after), before, after), 0)


def _line_sums(residual: jax.Array, surplus: jax.Array, present: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The significance of sums along time [5, time / 16, freq] and along frequency [4, time, freq / 16]."""
    planes = jnp.clip(residual, -_CLIP, _CLIP), jnp.minimum(surplus, _CLIP), present.astype(jnp.float32)
    down = [added(plane[i::BLOCK] for i in range(BLOCK)) for plane in planes]
    across = [plane.reshape(len(plane), -1, BLOCK).sum(2).T for plane in planes]

    def significance(sums: list[jax.Array], windows: tuple[tuple[int, int], ...]) -> jax.Array:
        def over(x: jax.Array, blocks: int) -> jax.Array:
            return lax.reduce_window(x, 0.0, lax.add, (blocks, 1), (1, 1), "SAME")

        return jnp.stack([over(sums[plane], n) * lax.rsqrt(over(sums[2], n) + 1) for plane, n in windows])

    columns = significance(down, ((0, 1), (0, 5), (0, 17), (1, 3), (1, 17)))
    return columns, significance(across, ((0, 1), (0, 5), (0, 17), (1, 5))).swapaxes(1, 2)


def _packed(pixels: list[jax.Array], columns: jax.Array, rows: jax.Array) -> jax.Array:
    shape = pixels[0].shape[0] // PATCH, pixels[0].shape[1] // PATCH
    patches = [
        stored(plane).reshape(shape[0], PATCH, shape[1], PATCH).swapaxes(1, 2).reshape(*shape, -1) for plane in pixels
    ]
    columns = jnp.repeat(
        stored(columns.transpose(1, 2, 0).reshape(-1, shape[1], PATCH * len(columns))), BLOCK // PATCH, 0
    )
    rows = rows.reshape(len(rows), shape[0], PATCH, -1).transpose(1, 3, 2, 0).reshape(shape[0], -1, PATCH * len(rows))
    return jnp.concatenate([*patches, columns, jnp.repeat(rows, BLOCK // PATCH, 1)], -1)

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax

import rfijax
from bench import scenes
from rfijax.classical import background, lines, rms, sir, sumthreshold
from rfijax.kernels import fusion, ranks, windows
from tests import reference

seeds = st.integers(0, 2**32 - 1)


def residual(seed, times, channels):
    rng = np.random.default_rng(seed)
    signs = rng.choice([-1, 1], channels)
    return (rng.normal(size=(times, channels)) + 0.3 * signs * scenes.interference(rng, times, channels)).astype("f4")


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (37, 1), (300, 270)])
def test_bare_kernel_matches_the_reference(shape):
    for seed in range(2):
        image, none = residual(seed, *shape), np.zeros(shape, bool)
        expected = reference.sumthreshold(image, 6 * reference.noise_level(image, none), none)
        assert (np.asarray(rfijax.sumthreshold(image)) != expected).mean() < 2e-4


def test_bare_kernel_under_vmap_with_flags_and_any_unit():
    image = residual(0, 40, 50)
    flags = np.random.default_rng(1).random(image.shape) < 0.1
    spoilt = np.where(flags, 1e9, image)
    spoilt[5, 5] = image[5, 5] = np.nan
    stack = np.stack([image, spoilt, image * 2.0**-100, image * 2.0**100]).astype("f4")
    masks = np.asarray(jax.jit(jax.vmap(rfijax.sumthreshold, (0, None)))(stack, flags))
    assert (masks == masks[0]).all()
    assert masks[0][flags].all() and masks[0, 5, 5]
    assert 0.01 < masks[0][~flags].mean() < 0.3


def test_a_large_image_gives_the_mask_and_noise_level_of_the_plain_path(monkeypatch):
    image = residual(0, 1280, 2048)

    def run():
        level = jax.jit(lambda x: sumthreshold.noise_level(x, x > 50))(image)
        return level, jax.jit(lambda x: sumthreshold.sweep(x, 4.0, lines.Lines(x.shape)))(image)

    level, mask = run()
    monkeypatch.setattr(windows, "_CACHED", image.size)
    np.testing.assert_array_equal(mask, run()[1])
    np.testing.assert_allclose(level, reference.noise_level(image, image > 50), rtol=1e-3)


def test_bare_kernel_takes_arrays_as_files_hold_them_and_skips_dropped_spectra():
    image = residual(1, 40, 50)
    expected = np.asarray(rfijax.sumthreshold(image))
    for same in (image.astype(">f4"), image.astype(float) * 2.0**200):
        np.testing.assert_array_equal(rfijax.sumthreshold(same), expected)
    flags = np.broadcast_to(np.arange(40)[:, None] < 25, image.shape)
    expected = np.asarray(rfijax.sumthreshold(image, flags))
    for same in (np.ma.array(image, mask=flags), np.where(flags, 0, image)):
        np.testing.assert_array_equal(rfijax.sumthreshold(same), expected)


def test_bare_kernel_refuses_a_stack():
    with pytest.raises(rfijax.UsageError, match="one real"):
        rfijax.sumthreshold(np.zeros((2, 3, 4)))


@jax.jit(static_argnums=2)
def sweep_across(image, missing, gaps):
    return sumthreshold.sweep(image * ~missing, 4.0, lines.close_gaps(missing, np.array(image.shape), gaps)) & ~missing


@given(seeds, st.sampled_from([0, 0.05, 0.6]))
def test_windows_close_over_missing_samples(seed, share):
    rng = np.random.default_rng(seed)
    step = 4 / 16383  # of the kernel's fixed point, so that rounding decides nothing
    image = (residual(seed, 34, 21) / step).round() * step
    missing = (rng.random(image.shape) < share) | (rng.random((34, 1)) < 0.2) | (rng.random(21) < 0.2)
    mask = np.asarray(sweep_across(image, missing, lines.Gaps.of(missing)))
    np.testing.assert_array_equal(mask, reference.sumthreshold(image, 4.0, missing))
    np.testing.assert_array_equal(mask, sweep_across(image, missing, lines.Gaps.SCATTERED))


@given(seeds, st.floats(0, 0.95), st.floats(-25, 25))
def test_noise_level(seed, share, decades):
    image = residual(seed, 30, 20) * np.float32(10**decades)
    ignore = np.random.default_rng(seed).random(image.shape) < share
    level = jax.jit(sumthreshold.noise_level)(image, ignore)
    np.testing.assert_allclose(level, reference.noise_level(image, ignore), rtol=3e-4)


@pytest.mark.filterwarnings("ignore:All-NaN")
@given(seeds, st.floats(0, 1), st.sampled_from([None, 0, 1]))
def test_median(seed, share, axis):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((9, 14)) < share, np.nan, rng.normal(size=(9, 14)).round(1)).astype("f4")
    found = jax.jit(ranks.median, static_argnums=1)(values, axis)
    np.testing.assert_allclose(found, np.nanmedian(values, axis, keepdims=True), atol=1e-7)


@given(seeds, st.floats(0, 1), st.floats(-30, 30), st.sampled_from([0.25, 0.875]))
def test_quantile_is_a_sample_and_rounds_down_with_fewer_bits(seed, absent, decades, share):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((23, 29)) < absent, np.nan, rng.normal(size=(23, 29)).round(1) * 10**decades)
    values = values.astype("f4")
    exact, rough = quantiles(values, share)
    expected = np.sort(values, None)[int(share * np.isfinite(values).sum())]
    np.testing.assert_array_equal(exact, expected)
    np.testing.assert_allclose(rough, expected, rtol=2**-13)
    assert not rough > expected


@jax.jit
def quantiles(values, share):
    return ranks.quantile(values, share), ranks.quantile(values, share, bits=22)


@pytest.mark.parametrize("shape", [(3, 5), (528, 520), (529, 520)])
def test_transposition(shape):
    image = np.random.default_rng(0).integers(256, size=shape, dtype="u1")
    np.testing.assert_array_equal(jax.jit(fusion.transposed)(image), image.T)


@given(seeds, st.floats(0, 1), st.sampled_from([3, 40, 99]))
def test_running_median(seed, share, reach):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random(70) < share, np.nan, rng.normal(size=70).round(1)).astype("f4")
    found = jax.jit(ranks.running_median, static_argnums=1)(values, reach)
    np.testing.assert_allclose(found, reference.running_median(values, reach), atol=1e-7)


@pytest.mark.parametrize("size", [1, 5, 70])
def test_running_sum(size):
    values = np.random.default_rng(size).integers(9, size=(3, size))
    np.testing.assert_array_equal(jax.jit(lambda x: windows.running(x, lax.add, 1))(values), values.cumsum(1))


@given(seeds, st.floats(0, 1))
def test_background_lines_and_growth(seed, share):
    rng = np.random.default_rng(seed)
    image, ignore, missing = residual(seed, 50, 44), rng.random((50, 44)) < share, rng.random((50, 44)) < 0.1
    expected = reference.background(image, ignore)
    np.testing.assert_allclose(jax.jit(background.background)(image, ignore), expected, atol=1e-4)
    expected = reference.outliers(reference.rms(image, ignore, 0), np.median, 3)
    np.testing.assert_array_equal(jax.jit(rms.odd_channels)(image, ignore, 3), expected)
    np.testing.assert_array_equal(jax.jit(rms.odd_times)(image, ignore, 3), reference.odd_times(image, ignore, 3)[:, 0])
    np.testing.assert_array_equal(jax.jit(sir.grow)(ignore, missing), reference.grow(ignore, missing))

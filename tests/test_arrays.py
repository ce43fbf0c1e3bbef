"""The conventions of `rfijax.flag`."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rfijax
from bench import scenes
from rfijax.flagging.missing import find_missing

IMAGES = scenes.waterfalls(0, 6, 250, 120)
IMAGE = IMAGES[0]


@pytest.mark.parametrize("method", ["sumthreshold", "sigma_clip"])
@pytest.mark.parametrize(("unit", "dtype"), [(1e-30, "f4"), (1e30, "f4"), (1e-200, "f8"), (1e200, ">f8"), (7, ">f4")])
def test_mask_does_not_depend_on_the_unit(method, unit, dtype):
    mask = rfijax.flag((IMAGE.astype(float) * unit).astype(dtype), method=method)
    assert (mask != rfijax.flag(IMAGE, method=method)).mean() < 1e-4


def test_mask_does_not_depend_on_the_batch():
    flags = np.zeros(IMAGES.shape, bool)
    flags[1, :, 5] = flags[5, 7, 7] = True
    masks = rfijax.flag(IMAGES.reshape(2, 3, *IMAGE.shape), flags=flags.reshape(2, 3, *IMAGE.shape))
    for image, known, mask in zip(IMAGES, flags, masks.reshape(IMAGES.shape), strict=True):
        np.testing.assert_array_equal(mask, rfijax.flag(image, flags=known))


def test_flipping_data_and_freqs_flips_the_mask():
    freqs = np.linspace(1e8, 2e8, IMAGE.shape[1])
    flipped = rfijax.flag(IMAGE[:, ::-1], freqs=freqs[::-1])
    np.testing.assert_array_equal(flipped[:, ::-1], rfijax.flag(IMAGE, freqs=freqs))


def test_pol_axis_shares_detections_but_not_flags():
    data = IMAGES[:4].reshape(2, 2, *IMAGE.shape)
    flags = np.zeros(data.shape, bool)
    flags[0, :, 50] = True
    each = rfijax.flag(data, method="sigma_clip", flags=flags)
    shared = rfijax.flag(data, method="sigma_clip", flags=flags, pol_axis=0)
    np.testing.assert_array_equal(shared, (each & ~flags).any(0) | flags)


@pytest.mark.parametrize("method", ["sumthreshold", "sigma_clip"])
def test_higher_sensitivity_flags_more(method):
    shares = [rfijax.flag(IMAGE, method=method, sensitivity=value).mean() for value in (0.3, 1, 2)]
    assert shares[0] < shares[1] < shares[2]


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1), (2, 2), (0, 5), (0, 4, 4)])
def test_any_shape(shape):
    data = 10 + np.random.default_rng(0).normal(size=shape)
    if data.size == 50:
        data.flat[20] = 1e3
    mask = rfijax.flag(data)
    assert mask.shape == shape and mask.dtype == bool
    assert mask[data > 100].all()
    assert mask.sum() <= 3 * (data > 100).sum()


def test_featureless_data():
    assert not rfijax.flag(np.full(IMAGE.shape, 3.3)).any()
    assert rfijax.flag(np.zeros(IMAGE.shape)).all()
    assert rfijax.flag(np.full(IMAGE.shape, np.nan)).all()
    assert rfijax.flag(IMAGE, flags=True).all()


def test_jax_and_masked_arrays_and_inputs_left_alone():
    flags = np.zeros(IMAGE.shape, bool)
    flags[:, 9] = True
    data, before = IMAGE.copy(), flags.copy()
    expected = rfijax.flag(data, flags=flags)
    np.testing.assert_array_equal(rfijax.flag(np.ma.array(data, mask=flags)), expected)
    np.testing.assert_array_equal(rfijax.flag(jnp.asarray(data), flags=jnp.asarray(flags[0])), expected)
    np.testing.assert_array_equal(flags, before)
    np.testing.assert_array_equal(data, IMAGE)


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (IMAGE[0], {}, "axes"),
        ([["a"]], {}, "numbers"),
        (IMAGE, {"flags": IMAGE.T > 0}, "do not fit"),
        (IMAGE, {"freqs": [1, 2]}, "freqs"),
        (IMAGES, {"pol_axis": -1}, "pol_axis"),
        (IMAGE, {"sensitivity": 0}, "sensitivity"),
        (IMAGE, {"method": "sumtreshold"}, "unknown method"),
    ],
)
def test_wrong_arguments_are_named(data, options, cause):
    with pytest.raises(ValueError, match=cause):
        rfijax.flag(data, **options)


@given(st.integers(0, 2**32 - 1), st.integers(1, 20), st.integers(1, 20), st.floats(0, 1))
def test_runs_of_zeros_are_missing(seed, times, channels, share):
    data = (np.random.default_rng(seed).random((times, channels)) > share**0.3).astype("f4")
    expected = np.zeros(data.shape, bool)
    for line, marks in (*zip(data, expected, strict=True), *zip(data.T, expected.T, strict=True)):
        for value, run in itertools.groupby(range(len(line)), line.__getitem__):
            run = list(run)
            marks[run] |= value == 0 and len(run) >= min(8, len(line))
    np.testing.assert_array_equal(find_missing(data), expected)


def test_in_8_bit_data_only_constant_lines_are_missing():
    data = np.random.default_rng(0).integers(1, 4, (30, 40), np.uint8)
    data[3, :20], data[:, 30], data[9] = 0, 2, 2
    expected = np.zeros(data.shape, bool)
    expected[:, 30] = expected[9] = True
    np.testing.assert_array_equal(find_missing(data), expected)

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rfijax.errors import UsageError
from rfijax.models import scaling

scale = jax.jit(scaling.scale, static_argnums=2)
noise_level = jax.jit(scaling.noise_level)
SHAPE = (150, 40)
NONE = np.zeros(SHAPE, bool)
ROBUST = ["asinh", "amplitude", "amplitude_phase"]


def noise(seed=0, complex_=False):
    parts = np.random.default_rng(seed).standard_normal((2, *SHAPE), np.float32)
    return parts[0] + 1j * parts[1] if complex_ else parts[0]


@pytest.mark.parametrize("complex_", [False, True])
@pytest.mark.parametrize("occupancy", [0, 0.1])
def test_noise_level_ignores_interference(complex_, occupancy):
    data = 7 * (50 + noise(0, complex_) + 300 * noise(1) * (np.random.default_rng(2).random(SHAPE) < occupancy))
    assert noise_level(data, ~NONE) == pytest.approx(7, rel=0.05)


def test_one_spectrum_has_a_noise_level():
    data = noise().reshape(1, -1)
    assert noise_level(data, np.ones(data.shape, bool)) == pytest.approx(1, rel=0.05)


def test_asinh_removes_the_bandpass_from_one_plane_only():
    bandpass = np.linspace(60, 90, SHAPE[1], dtype=np.float32)
    sigmas = np.sinh(scale(bandpass + noise(), NONE, "asinh"))
    np.testing.assert_allclose(sigmas[..., 0], noise(), atol=0.6)
    np.testing.assert_allclose(sigmas[..., 1], bandpass - 75 + noise(), atol=1)


def test_a_channel_mostly_filled_keeps_its_level():
    data = 70 + noise()
    data[:100, 5] += 1e3 * np.abs(noise(1)[:100, 5])
    assert abs(np.sinh(scale(data, NONE, "asinh"))[100:, 5, 0].mean()) < 0.5


def test_amplitude_and_phase():
    data = 3 * (10j + noise(0, True))
    amplitude, phase = np.moveaxis(scale(data, NONE, "amplitude_phase"), -1, 0)
    np.testing.assert_allclose(np.sinh(amplitude), np.abs(data) / 3, rtol=0.05)
    np.testing.assert_allclose(phase, np.angle(data), atol=1e-5)
    np.testing.assert_allclose(scale(data, NONE, "amplitude")[..., 0], amplitude, rtol=1e-6)
    np.testing.assert_allclose(scale(data, NONE, "raw")[..., 0], np.abs(data), rtol=1e-6)


@pytest.mark.parametrize("kind", ROBUST)
@given(seed=st.integers(0, 99), exponent=st.integers(-30, 30))
def test_the_unit_does_not_matter(kind, seed, exponent):
    data = 5 + noise(seed, True)
    np.testing.assert_allclose(scale(data * np.float32(10.0**exponent), NONE, kind), scale(data, NONE, kind), atol=2e-3)


@pytest.mark.parametrize("kind", sorted(set(scaling.KINDS) - {"lite"}))
@given(
    seed=st.integers(0, 99), share=st.sampled_from([0.1, 0.9, 0.999, 1]), junk=st.sampled_from([np.nan, np.inf, 1e30])
)
def test_missing_values_do_not_matter(kind, seed, share, junk):
    data, missing = noise(seed, True), np.random.default_rng(seed).random(SHAPE) < share
    planes = scale(np.where(missing, junk, data), missing, kind)
    assert planes.shape == (*SHAPE, scaling.planes(kind))
    assert np.isfinite(planes).all()
    np.testing.assert_array_equal(planes, scale(data, missing, kind))


@pytest.mark.parametrize("size", [(1, 1), (70, 9), (128, 40)])
def test_missing_padding_changes_nothing(size):
    data, inside = 20 + noise(), np.s_[: size[0], : size[1]]
    missing = ~NONE
    missing[inside] = False
    np.testing.assert_allclose(
        scale(data, missing, "asinh")[inside], scale(data[inside], NONE[inside], "asinh"), atol=1e-4
    )


def test_constant_and_two_level_data():
    assert not np.any(scale(np.full(SHAPE, 3, np.float32), NONE, "asinh"))
    assert np.abs(scale((noise() > 1.5).astype(np.float32), NONE, "asinh")).max() == pytest.approx(0.85, abs=0.01)


def test_genuine_hide_background_is_unit_noise(shared_data):
    scenes = np.load(shared_data / "scenes" / "hide.npz")
    for data, inr in zip(scenes["data"], scenes["inr"], strict=True):
        excess = np.sinh(scale(data, np.zeros(data.shape, bool), "asinh"))[..., 0]
        np.testing.assert_allclose(np.percentile(excess[inr < 0.01], [16, 50, 84]), [-1, 0, 1], atol=0.3)
        assert (np.abs(excess[inr > 10]) > 3).mean() > 0.99


def test_unknown_kind():
    with pytest.raises(UsageError, match="unknown scaling 'log': choose from asinh, raw"):
        scaling.scale(noise(), NONE, "log")

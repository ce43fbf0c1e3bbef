"""The shipped model, as users meet it."""

import dataclasses

import numpy as np
import pytest

import rfijax
from bench import scenes
from rfijax.methods import lite, methods
from rfijax.models import saved
from rfijax.models.lite import inputs, spikes
from rfijax.training.metrics import count

SHAPE = (250, 120)  # one shape where possible, to share compiled programs
FREQS = np.linspace(1.1e9, 1.3e9, SHAPE[1])


def dish(seed, extra=0.0, shape=SHAPE):
    """Total power under a rippled bandpass, with `extra` in sigmas."""
    noise = np.random.default_rng(seed).normal(size=shape)
    bandpass = np.exp(0.3 * np.sin(np.arange(shape[1]) / 17 + seed))
    return (bandpass * (60 + np.sin(np.arange(shape[0]) / 50)[:, None] + extra + noise)).astype("f4")


def rfi(seed, shape=SHAPE):
    plane = scenes.interference(np.random.default_rng(seed), *shape)
    return np.where(plane > 0, plane + 2, 0)


def test_it_is_the_default_and_small():
    assert methods.DEFAULT_METHOD == "lite"
    assert methods.model_path("lite").stat().st_size < 5e6


@pytest.mark.parametrize("seed", range(3))
def test_finds_interference_and_leaves_clean_data(seed):
    truth = rfi(seed)
    assert count(rfijax.flag(dish(seed, truth)), truth > 0).f1 > 0.9
    assert rfijax.flag(dish(seed)).mean() < 1e-3


@pytest.mark.parametrize("unit", [1e-30, 0.1, 7, 1e30])
@pytest.mark.parametrize("digits", [False, True])
def test_mask_is_the_same_in_any_unit(unit, digits):
    data = dish(0, rfi(0)).round() if digits else dish(0, rfi(0))
    assert (rfijax.flag(data * np.float32(unit)) != rfijax.flag(data)).mean() < 1e-4


def test_missing_values_do_not_matter_and_grow_no_flags():
    flags = np.random.default_rng(0).random(SHAPE) < 0.05
    flags[60:110] = flags[:, 30:45] = True
    data = dish(1)
    mask = rfijax.flag(data, flags=flags)
    assert mask[~flags].mean() < 1e-3
    np.testing.assert_array_equal(rfijax.flag(np.where(flags, 1e20, data), flags=flags), mask)
    np.testing.assert_array_equal(rfijax.flag(np.where(flags, np.nan, data)), mask)


@pytest.mark.parametrize("seed", range(3))
def test_flagging_again_adds_almost_nothing(seed):
    data = dish(seed, rfi(seed))
    first = rfijax.flag(data)
    assert (rfijax.flag(data, flags=first) & ~first).mean() < 1e-3


def test_an_earlier_flaggers_blobs_are_not_grown():
    rng = np.random.default_rng(0)
    flags = np.repeat(rng.random((25, SHAPE[1])) < rng.random(SHAPE[1]) ** 3, 10, 0)
    assert rfijax.flag(dish(6), flags=flags)[~flags].mean() < 2e-3


def test_sensitivity_nests_the_masks():
    data = dish(2, 0.3 * rfi(2))
    low, usual, high = (rfijax.flag(data, sensitivity=value) for value in (0.3, 1, 3))
    assert (low <= usual).all() and (usual <= high).all()
    assert low.sum() < usual.sum() < high.sum()


@pytest.mark.parametrize("peak", [4, 300])
def test_keeps_a_dispersed_pulse(peak):
    delay = 60 * (FREQS**-2 - FREQS[-1] ** -2) / np.ptp(FREQS**-2)
    pulse = peak * np.exp(-0.5 * ((np.arange(SHAPE[0])[:, None] - 90 - delay) / 1.5) ** 2)
    assert pulse[rfijax.flag(dish(3, pulse), freqs=FREQS)].sum() < 0.02 * pulse.sum()


def test_keeps_a_periodic_noise_diode():
    assert rfijax.flag(dish(4, 8.0 * (np.arange(SHAPE[0]) // 8 % 2)[:, None])).mean() < 0.01


def test_stokes_parameters_are_flagged_together_whatever_their_sign():
    stokes = np.random.default_rng(0).normal(size=(4, *SHAPE)).astype("f4")
    stokes[0] += 50
    truth = np.zeros(SHAPE, bool)
    truth[40:60, 20:23] = truth[150:170, 80:83] = True
    stokes[:2, 40:60, 20:23] += [[[10]], [[-10]]]
    stokes[3, 150:170, 80:83] += 10
    mask = rfijax.flag(stokes, pol_axis=0)
    assert (mask == mask[0]).all()
    assert count(mask[0], truth).f1 > 0.9

    stokes[2] = 0
    mask = rfijax.flag(stokes, pol_axis=0)
    assert mask[2].all()
    assert count(mask[0], truth).f1 > 0.9


def test_tiles_leave_no_seams(monkeypatch):
    shape = (1500, 80)
    data = dish(5, rfi(5, shape), shape)[None, None]
    method, missing = methods.resolve("lite"), np.zeros(data.shape, bool)
    whole = method.score(data, missing)
    monkeypatch.setattr(lite, "TILE_SAMPLES", 2**14)
    np.testing.assert_allclose(method.score(data, missing), whole, atol=2e-3)


def test_keeps_the_signal_to_noise_ratio_of_frb_180417(shared_data):
    data = np.fromfile(shared_data / "pulsar/28.fil", np.uint8)[-5120 * 336 :].reshape(5120, 336)
    freqs, step = 1465e6 - 1e6 * np.arange(336), 1.26646875e-3
    delays = np.round(4.148808e15 * 475 * (freqs**-2 - freqs[0] ** -2) / step).astype(int)

    def ratio(mask):
        kept = np.ma.array(data, float, mask=mask)
        kept = ((kept - kept.mean(0)) / data.std(0)).filled(0)
        series = sum(kept[delay : delay + 4500, channel] for channel, delay in enumerate(delays))
        smoothed = [np.convolve(series, np.ones(width), "same") for width in (1, 2, 3, 4)]
        return max(x[1590:1615].max() / np.delete(x, np.s_[1570:1640]).std() for x in smoothed)

    before, after = ratio(False), ratio(rfijax.flag(data, freqs=freqs))
    assert before > 10
    assert after >= 0.98 * before


def test_the_fast_network_flags_as_the_plain_one():
    method, weights = methods.resolve("lite"), saved.load(methods.model_path("lite")).arrays
    plain = dataclasses.replace(method, variables=dict.fromkeys(method.variables, weights))
    truth = rfi(0)
    fast, slow = (rfijax.flag(dish(0, truth), method=method) for method in (method, plain))
    assert (fast == slow).mean() >= 0.999
    assert count(fast, truth > 0).f1 == pytest.approx(count(slow, truth > 0).f1, abs=0.002)


def test_a_bright_sample_alone_is_flagged_but_a_thin_track_is_left_to_the_network():
    residual = np.zeros((16, 16), "f4")
    residual[3, 3], residual[3, 12], residual[0, 15] = 15, 8, 40
    residual[np.arange(8, 14), np.arange(2, 8)] = 50
    patches = np.zeros((1, 4, 4, inputs.DEPTH), "f4")
    patches[0, ..., 16:32] = inputs.squash(residual).reshape(4, 4, 4, 4).swapaxes(1, 2).reshape(4, 4, 16)
    assert np.argwhere(spikes.log_odds(patches)[0] > 0).tolist() == [[0, 15], [3, 3]]

"""What `lite` gains from a whole scan: even noise, a settled source, and the mean of the beams."""

import numpy as np
import pytest

import rfijax
from rfijax.flagging.slews import slewing
from rfijax.flagging.weights import evened
from rfijax.methods import methods
from rfijax.methods.context import BARE

SHAPE = 4, 2, 48, 128
STEPS, BAND = np.arange(48)[:, None], np.linspace(0, 1, 128)
BANDPASS = 1 + 0.3 * np.sin(5 * BAND)
SKIES = {
    "empty": 0 * STEPS * BAND,
    "calibrator": 1000 * np.exp(0.02j * np.random.default_rng(1).normal(size=(48, 1))) + 0 * BAND,
    "fringes": 1000 * np.exp(0.05j * STEPS * (1 + 0.2 * BAND)),
}


def noise(shape=SHAPE):
    return np.random.default_rng(0).normal(size=(*shape, 2)).astype("f4").view("c8")[..., 0]


def uneven(weight):
    weights = np.where(np.random.default_rng(2).random((4, 48)) < 0.15, weight, 1.0)
    return weights, noise() / np.sqrt(weights)[:, None, :, None]


@pytest.mark.parametrize("sky", SKIES)
@pytest.mark.parametrize("weight", [0.1, 0.6, 3.0])
def test_odd_rows_get_the_noise_of_the_rest_and_keep_their_sky(sky, weight):
    weights, errors = uneven(weight)
    data = np.complex64((SKIES[sky] + errors) * BANDPASS)
    result = evened(data, np.zeros(SHAPE, bool), weights)
    residual = (result / BANDPASS - SKIES[sky]).swapaxes(1, 2)
    # Under fringes the neighbours miss a row's level by a slope, and only part of its noise can be told from that.
    rms = np.sqrt(np.mean(np.abs(residual[weights != 1]) ** 2) / 2)
    assert 0.8 < rms < (1.5 if sky == "fringes" else 1.2)
    np.testing.assert_array_equal(result.swapaxes(1, 2)[weights == 1], data.swapaxes(1, 2)[weights == 1])
    np.testing.assert_array_equal(evened(data[2:3], np.zeros(SHAPE, bool)[2:3], weights[2:3]), result[2:3])


def test_interference_in_a_noisy_row_stays_and_gaps_do_not_spread():
    weights, errors = uneven(0.25)
    waterfall, step = np.argwhere(weights < 1)[3]
    data, missing = np.complex64(1000 + errors), np.random.default_rng(3).random(SHAPE) < 0.1
    data[waterfall, :, step, 40:44] += 30
    data[missing] = np.nan
    result = evened(data, missing, weights)
    assert np.nanmin(np.abs(result[waterfall, :, step, 40:44] - 1000)) > 22
    np.testing.assert_array_equal(np.isnan(result), missing)


def test_even_weights_cost_no_copy_and_junk_changes_next_to_nothing():
    data, missing = 5 + noise(), np.zeros(SHAPE, bool)
    assert evened(data, missing, np.full((4, 48), np.nan)) is data
    assert evened(data, missing, np.full((4, 48), 7.0)) is data
    junk = 10 ** np.random.default_rng(0).uniform(-3, 3, (4, 48))
    assert np.std(evened(data, missing, junk) - data) < 0.1


@pytest.mark.parametrize("steps", [8, 48])
def test_the_dumps_of_a_slew_are_found(steps):
    gain = np.ones((4, 1, steps, 1))
    gain[1, 0, :3, 0], gain[2, 0, 0] = [0, 0.3, 0.9], 0.1
    data = np.complex64((1000 * gain + noise()[:, :, :steps]) * BANDPASS)
    np.testing.assert_array_equal(slewing(data, np.zeros(data.shape, bool)), gain[:, 0, :, 0] < 1)


@pytest.mark.parametrize(
    "sky",
    [*SKIES.values(), 1000 * np.sin(STEPS / 25) + 0 * BAND, 5 + 300 * (STEPS > 4) * (BAND < 0.7)],
    ids=[*SKIES, "beating sources", "a transmitter comes on"],
)
def test_nothing_else_passes_for_a_slew(sky):
    assert not slewing(np.complex64(sky + noise()), np.zeros(SHAPE, bool)).any()


def test_a_slew_and_a_pause_spoil_no_other_dump():
    data, times = np.complex64((1000 + noise()) * BANDPASS), 8.0 * np.r_[0:24, 500:524]
    data[:, :, 24:] *= 3
    data[:, :, :2] = noise()[:, :, :2]
    mask = rfijax.flag(data, times=times, pol_axis=1, baseline_axis=0)
    assert mask[:, :, :2].all()
    assert mask[:, :, 2:].mean() < 0.01


def test_faint_interference_in_every_beam_is_found_and_the_sky_in_one_is_not():
    rng, shape = np.random.default_rng(0), (19, 2, 96, 128)
    data = rng.normal(100, 1, shape) * (1 + 0.01 * np.sin(np.arange(96) / 20 + rng.random((19, 1, 1))))[..., None]
    faint = np.zeros(shape[2:], bool)
    faint[10:16, 20:26] = faint[85, 30:70] = True
    data[..., faint] += 0.6
    source = 30 * np.exp(-(((np.arange(96)[:, None] - 50) / 6) ** 2) - ((np.arange(128) - 100) / 8) ** 2)
    data[0] += source
    alone, together = (rfijax.flag(data, pol_axis=1, baseline_axis=axis)[1:, 0] for axis in (None, 0))
    assert alone[:, faint].mean() < 0.3 < 0.6 < together[:, faint].mean()
    assert together[:, source > 0.1].mean() < 0.01
    assert together[:, ~faint].mean() < 0.005


@pytest.mark.parametrize("data", [np.zeros((3, 1, 16, 32)), np.ones((3, 2, 16, 4)), np.full((3, 1, 16, 32), 3e38)])
def test_beams_that_show_no_noise_conclude_nothing(data):
    surveyor, data = methods.surveyor(is_complex=False), np.float32(data)
    total = tuple(map(sum, zip(*surveyor.summarise(data, data == 0, BARE), strict=True)))
    (findings,) = surveyor.conclude([total], [BARE])
    assert (findings.odds < 0).all()

"""The shipped survey, on an east-west array that is simulated here and shares no code with its training."""

import numpy as np
import pytest

import rfijax
from rfijax.models.survey import baseline

STEPS, CHANNELS, DUMP = 32, 128, 6.0  # one shape, to share compiled programs
STATIONS = np.array([0, 25, 70, 160, 420, 900, 2100.0])
FIRST, SECOND = np.triu_indices(len(STATIONS), 1)
LENGTHS = STATIONS[SECOND] - STATIONS[FIRST]
TIMES, CHANNEL = DUMP * np.arange(STEPS), np.arange(CHANNELS)
WIDE, ZOOMED = 1200e6 + 0.5e6 * CHANNEL, 6667e6 + 8e3 * CHANNEL


def transmitter(seed, sigmas, freqs=WIDE):
    """[baseline, pol, time, freq]: fixed to the ground, so that fringe stopping turns it and washes it out."""
    rng = np.random.default_rng(seed)
    rate = 0.7 * 7.29e-5 * LENGTHS[:, None, None] / 3e8  # of the delay
    delay = rng.uniform(0.2, 0.6) * LENGTHS[:, None, None] / 3e8 + rate * TIMES[:, None]
    fringes = np.exp(2j * np.pi * delay * freqs) * np.sinc(rate * DUMP * freqs) * np.sinc(delay * (freqs[1] - freqs[0]))
    lobes = rng.uniform(0.6, 1.3, (len(STATIONS), 2)) * np.exp(2j * np.pi * rng.random((len(STATIONS), 2)))
    products = (lobes[FIRST, :, None] * lobes[SECOND, None].conj()).reshape(-1, 4, 1, 1)
    return products * (sigmas * fringes)[:, None]


def recorded(seed, sky=1.0, rfi=0.0):
    """A source at the centre and `rfi`, with noise, under a bandpass that falls tenfold at its edges."""
    rng = np.random.default_rng(seed)
    shape = (len(LENGTHS), 4, STEPS, CHANNELS)
    noise = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    bandpass = (0.1 + np.sin(np.pi * (CHANNEL + 0.5) / CHANNELS) ** 0.3) * (1 + 0.05 * np.sin(CHANNEL / 5))
    gains = rng.uniform(0.7, 1.4, (*shape[:2], 1, 1)) * np.exp(1j * rng.normal(0, 0.02, (*shape[:2], 1, 1)) * CHANNEL)
    return (gains * bandpass * (np.array([1, 0.02, 0.02, 1])[:, None, None] * sky + rfi + noise)).astype("c8")


def flag(data, freqs=WIDE, **options):
    return rfijax.flag(data, freqs=freqs, times=TIMES, baseline_axis=0, pol_axis=1, **options)[:, 0]


def left(rfi, mask):
    """The share of the interference's power."""
    power = np.square(np.abs(rfi)).sum(1)
    return power[~mask].sum() / power.sum()


def lost(rfi, mask):
    """The share of the clean samples."""
    return mask[np.abs(rfi).max(1) < 0.05].mean()


def bell(centre, width):
    return np.exp(-0.5 * ((CHANNEL - centre) / width) ** 2)


@pytest.mark.parametrize("sky", [0, 3, 1000])
def test_a_clean_field_is_left_alone(sky):
    assert flag(recorded(0, sky)).mean() < 2e-3


@pytest.mark.parametrize("sky", [1, 1000])
@pytest.mark.parametrize("sigmas", [10, 1000])
def test_a_smooth_wide_band_goes(sky, sigmas):
    rfi = transmitter(1, sigmas * bell(50, 5))
    mask = flag(recorded(1, sky, rfi))
    assert left(rfi, mask) < 0.005
    assert lost(rfi, mask) < 0.04


def test_a_weak_wide_burst_goes():
    rfi = transmitter(3, 2.0 * np.outer((TIMES > 60) & (TIMES < 100), (CHANNEL > 60) & (CHANNEL < 100)))
    mask = flag(recorded(2, 1, rfi))
    assert left(rfi, mask) < 0.1
    assert lost(rfi, mask) < 0.02


def test_a_carrier_in_the_fm_band_is_no_line_even_if_it_holds_its_phase():
    assert flag(recorded(8, 1 + 50 * (CHANNEL == 40)), 95e6 + 2e4 * CHANNEL)[..., 40].mean() > 0.99


@pytest.mark.parametrize("name", ["zen.2458044.40141.xx.HH.XRAA.uvh5", "zen.2458116.31193.HH.uvh5"])
def test_a_real_drift_scan_keeps_its_sky(name, shared_data):
    summary = rfijax.flag_file(shared_data / "uv" / name, dry_run=True, autos=False)
    assert summary.flagged_after < 0.12 * summary.samples


def test_masers_stay_and_carriers_as_narrow_go():
    masers, rfi = 200 * bell(30, 0.7) + 20 * bell(90, 0.7), transmitter(4, 200 * bell(60, 0.7), ZOOMED)
    data, on_masers = recorded(3, 1 + masers, rfi), masers > 1
    mask = flag(data, ZOOMED)
    assert mask[..., on_masers].mean() < 0.01
    assert left(rfi, mask) < 1e-3
    assert flag(data, ZOOMED, keep=())[..., on_masers].mean() > 0.9


def test_a_higher_sensitivity_leaves_nothing_that_a_lower_one_took():
    data = recorded(4, 2, transmitter(5, 30 * bell(70, 8)))
    low, usual, high = (flag(data, sensitivity=value) for value in (0.5, 1, 2))
    assert (low <= usual).all() and (usual <= high).all()
    assert low.sum() < usual.sum() < high.sum()


@pytest.mark.parametrize("unit", [1e-28, 1e28])
def test_the_mask_is_the_same_in_any_unit(unit):
    data = recorded(5, 2, transmitter(6, 30 * bell(70, 8)))
    assert (flag(data * np.float32(unit)) != flag(data)).mean() < 1e-4


def test_missing_values_do_not_matter():
    data = recorded(6, 2, transmitter(7, 30 * bell(70, 8)))
    flags = np.random.default_rng(0).random(data.shape) < 0.05
    flags[3] = flags[:, :, 10:14] = flags[..., 20:30] = True
    mask = flag(data, flags=flags)
    np.testing.assert_array_equal(flag(np.where(flags, np.nan, data)), mask)
    assert (mask & ~flags[:, 0])[..., :35].mean() < 2e-3


def test_noise_alone_measures_one_under_any_gain():
    measures = baseline.measure(recorded(7, 0)[0], np.zeros((4, STEPS, CHANNELS), bool))
    scatters = np.exp(measures.spectra.reshape(2, -1, CHANNELS)[:, 5:8]) - 0.1
    np.testing.assert_allclose(scatters.mean(-1), 1, atol=0.1)

import dataclasses
import types

import numpy as np
import pytest

from rfijax.formats import Block
from rfijax.formats.placement import Region
from rfijax.report import noise
from rfijax.report.antennas import bad_antennas
from rfijax.simulate.observatory import sky, telescope, transmitters
from rfijax.simulate.observatory.draws import complex_normal, flat_top, gaussian
from rfijax.simulate.observatory.scan import Receivers, Scan, Setup, observe

PAIRS = np.stack(np.triu_indices(8, 1), 1)
FREQS = 1.1e9 + 1e6 * np.arange(256)
MHZ = FREQS / 1e6
BANDPASS = (1 + 0.3 * np.sin(MHZ / 20)) * np.tile(flat_top(np.linspace(-0.55, 0.55, 64), 20) + 0.05, 4)
SETUP = Setup(telescope.layout(np.random.default_rng(0), 8, -0.5, 20, 2000), -0.5, 0.015, FREQS, 1e6, 4, 32, 6, 0, -0.7)
SATELLITE = np.abs(MHZ - 1227) <= 12
SKIES = {
    "empty": [],
    "calibrator": [sky.continuum(SETUP, 1000)],
    "fringes": [sky.continuum(SETUP, 30, (0.006, 0.002)), sky.continuum(SETUP, 20, (-0.004, 0.005))],
}


def observed(emitters):
    rng = np.random.default_rng(1)
    drift = np.exp(0.01j * rng.normal(size=(8, 32)).cumsum(1))
    receivers = Receivers(np.sqrt(BANDPASS) * np.ones((8, 2, 1)), drift, np.ones(256))
    return observe(Scan(SETUP, receivers, tuple(emitters)), PAIRS, 2, rng).data


def transmitter(sigmas, speed=transmitters.NAVIGATION):
    return transmitters.transmitter(SETUP, np.random.default_rng(2), np.atleast_2d(sigmas), speed)


def meter_of(samples=10**9):
    return noise.NoiseMeter(types.SimpleNamespace(antennas={3: "m003"}, samples=samples))


def block_of(data, freqs=FREQS, pairs=PAIRS, **fields):
    return Block(data, None, freqs, "", Region.whole(data.shape, "bptf"), baselines=pairs, **fields)


def left_in(data, mask=False, samples=10**9):
    meter, mask = meter_of(samples), np.broadcast_to(mask, data.shape)
    for window in np.split(np.arange(256), 4)[::-1]:
        meter.add(block_of(data[..., window], FREQS[window]), mask[..., window])
    return meter.result()


@pytest.mark.parametrize("name", SKIES)
def test_a_satellite_is_named_until_it_is_flagged_and_the_sky_never_is(name):
    assert left_in(observed(SKIES[name])).warnings == ()
    data = observed([*SKIES[name], transmitter(300.0 * SATELLITE)])
    (stretch,) = (left := left_in(data)).far
    assert (stretch.low, stretch.high) == pytest.approx((1215e6, 1239e6), abs=4e6)
    assert str(stretch) in left.warnings[0]
    assert left_in(data, SATELLITE).warnings == ()


def test_a_bright_line_is_told_from_a_carrier_that_comes_and_goes():
    maser = sky.line(SETUP, 500 * gaussian((MHZ - 1260) / 1.5), (0.003, 0.001), polarised=0.8)
    blinking = transmitter(80.0 * (MHZ == 1130) * (np.arange(32)[:, None] % 5 < 2), transmitters.FIXED)
    left = left_in(observed([sky.continuum(SETUP, 3), maser, blinking]))
    assert [str(stretch) for stretch in left.far] == ["1130 MHz"]
    assert [(stretch.low + stretch.high) / 2 for stretch in left.lines] == pytest.approx([1260e6], abs=1e6)


def test_the_rms_and_the_noise_are_those_that_were_put_in():
    data = 7 * observed([sky.continuum(SETUP, 10, index=0, polarised=0), transmitter(100.0 * SATELLITE)])
    (spectrum,) = left_in(data, SATELLITE, samples=1).spectra
    middle = (np.arange(256) % 64 > 15) & (np.arange(256) % 64 < 48) & ~SATELLITE
    np.testing.assert_array_equal(spectrum.freqs, FREQS)
    np.testing.assert_allclose(spectrum.noise[middle], 7 * np.sqrt(2) * BANDPASS[middle], rtol=0.12)
    np.testing.assert_allclose(spectrum.after[middle], 7 * np.sqrt(102) * BANDPASS[middle], rtol=0.05)
    assert np.isnan(spectrum.after[SATELLITE]).all()
    assert np.median(spectrum.before[SATELLITE] / spectrum.noise[SATELLITE]) > 20


def test_real_data_is_measured_about_each_channels_mean():
    data = np.random.default_rng(3).normal(1000 + 50 * np.arange(16), 3, (1, 1, 4000, 16))
    data[..., ::7, 5] += 400
    meter = meter_of(data.size)
    meter.add(block_of(data, None, None), data > 1200 + 50 * np.arange(16))
    (spectrum,) = meter.result().spectra
    np.testing.assert_allclose([spectrum.after, spectrum.noise], 3, rtol=0.06)
    assert spectrum.before[5] == pytest.approx(data[..., 5].std(), rel=0.01)


def test_dead_and_noisy_antennas_are_named_even_when_flagged():
    gains = np.array([1, 1.2, 0.8, 0, 1.1, 0.9, 8, 1], np.float32)
    data = observed(SKIES["fringes"]) * gains[PAIRS].prod(1)[:, None, None, None]
    left = left_in(data, np.isin(PAIRS, (3, 6)).any(1)[:, None, None, None])
    assert [(antenna.name, antenna.fault) for antenna in left.bad_antennas] == [("m003", "dead"), ("6", "noisy")]
    assert left.bad_antennas[1].noise == pytest.approx(8, rel=0.2)
    assert not left.far


def test_an_antenna_with_dropouts_is_not_dead():
    data = observed(SKIES["fringes"])
    data[(PAIRS == 2).any(1), :, :20] = 0
    assert left_in(data, samples=1).bad_antennas == ()


def test_an_array_of_unlike_antennas_has_no_bad_one():
    gains = np.geomspace(1, 30, 8)
    assert bad_antennas(PAIRS, gains[PAIRS].prod(1), {}) == ()
    assert bad_antennas(PAIRS, np.zeros(len(PAIRS)), {}) == bad_antennas(PAIRS, np.full(len(PAIRS), np.nan), {}) == ()


def test_a_calibrator_hides_nothing_in_another_field_and_fields_are_limited(monkeypatch):
    monkeypatch.setattr(noise, "MAX_CHANNELS", 512)
    meter, target = meter_of(), observed([transmitter(40.0 * SATELLITE)])
    for field, data in enumerate([observed(SKIES["calibrator"]), target, target]):
        meter.add(block_of(data, scan=(1, field)), np.zeros(data.shape, bool))
    assert {stretch.field for stretch in meter.result().far} == {1}


@pytest.mark.parametrize("shape", [(1, 1, 1, 9), (3, 4, 2, 4), (2, 1, 3, 1), (1, 2, 5, 5), (2, 3, 131, 7)])
@pytest.mark.parametrize("value", [1, 0, np.nan, np.inf, 1e30])
def test_small_and_empty_blocks_raise_no_alarm(shape, value):
    with np.errstate(invalid="ignore"):
        data = complex_normal(np.random.default_rng(4), shape) * np.float32(value)
    for samples in (1, 10**9):
        meter = meter_of(samples)
        meter.add(block := block_of(data, None, None), np.zeros(shape, bool))
        meter.add(dataclasses.replace(block, data=data.real), np.ones(shape, bool))
        assert meter.result().warnings == ()

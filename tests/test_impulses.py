"""Pulses in pulsar-search data survive flagging. Scenes have one shape, so that `lite` compiles once."""

import numpy as np
import pytest

import rfijax
from bench.files.search import SAMPLE_TIME, digitised, write_filterbank
from rfijax.flagging.impulses import keeping_impulses
from rfijax.formats import open_observation

TIMES, CHANNELS = 1024, 256
MEGAHERTZ = np.linspace(1400, 1100, CHANNELS, endpoint=False)


def delays(dm, megahertz=MEGAHERTZ, sample_time=SAMPLE_TIME):
    return 4148.808 * dm * (megahertz**-2.0 - megahertz.max() ** -2.0) / sample_time


def pulse(height, width, dm=0, index=0, at=400):
    phase = (np.arange(TIMES)[:, None] - at - delays(dm)) / width
    return height * np.exp(-4 * np.log(2) * phase**2) * (MEGAHERTZ / 1250) ** index


def noise(seed=0):
    return np.random.default_rng(seed).standard_normal((TIMES, CHANNELS))


def kept(data, flags=None, method="lite"):
    def flag(data, flags):
        return rfijax.flag(data, flags=flags, method=method, pol_axis=1)

    shaped = (None if x is None else x.reshape(1, -1, *x.shape[-2:]) for x in (data, flags))
    return keeping_impulses(flag, *shaped, MEGAHERTZ * 1e6).reshape(data.shape)


def recording(seen):
    """A method that finds nothing, and notes the flags that it is given."""

    def flag(data, flags):
        seen.append(flags)
        return np.zeros(data.shape, bool)

    return flag


def significance(path, dm, width):
    """The highest signal-to-noise ratio in the dedispersed series, and its time in seconds."""
    with open_observation(path) as observation:
        data = np.concatenate([block.data[0, 0] for block in observation.blocks()]).astype(float)
        shifts = np.rint(delays(dm, observation.freqs / 1e6, observation.sample_time)).astype(int)
    series = sum(data[shift : len(data) - shifts.max() + shift, i] for i, shift in enumerate(shifts))
    series = np.convolve(series, np.ones(width), "valid")
    series -= np.median(series)
    return series.max() / (1.4826 * np.median(np.abs(series))), series.argmax() * observation.sample_time


@pytest.mark.parametrize("bits", [1, 2, 8, 32])
@pytest.mark.parametrize(
    "shape", [(1, 1), (5, 1), (1000, 1), (5, 1, 1, -3), (100, 2, 4, -3), (3, 8, 10, 2), (0.5, 30), (100, 30, 0, -3)]
)
def test_pulses_are_kept(bits, shape):
    signal = pulse(*shape)
    assert (signal * kept(digitised(noise() + signal, bits))).sum() < 0.02 * signal.sum()


@pytest.mark.parametrize(("bits", "height", "width", "dm"), [(32, 50, 1, 30), (8, 5, 2, 100), (4, 50, 30, 100)])
def test_bright_dispersed_pulses_are_kept_without_the_interference_that_they_cross(bits, height, width, dm):
    signal, truth = pulse(height, width, dm, -2), np.zeros((TIMES, CHANNELS), bool)
    truth[200:800, 120] = True
    data = digitised(noise() + signal + 20 * truth, bits)
    mask = kept(data)
    assert (signal * mask).sum() < 0.03 * signal.sum()
    assert mask[truth & (signal < 1)].mean() > 0.95


def test_a_rising_tone_is_no_pulse():
    signal = pulse(50, 2, 100)[::-1]
    assert (signal * kept(digitised(noise() + signal, 32), method="sigma_clip")).sum() > 0.9 * signal.sum()


@pytest.mark.parametrize("method", ["lite", "sigma_clip"])
def test_interference_in_a_pulse_is_flagged(method):
    truth = np.zeros((TIMES, CHANNELS), bool)
    truth[380:430, 30] = truth[400, 100] = truth[398:403, 200:206] = truth[700, :64] = True
    signal = pulse(8, 2)
    mask = kept(digitised(noise() + signal + 40 * truth, 32), method=method)
    assert mask[truth].mean() > 0.98
    assert (signal * mask).sum() < 0.06 * signal.sum()


def test_a_pulse_train_in_one_polarisation_is_kept():
    signal = sum(pulse(10, 2, at=at) for at in range(5, TIMES, 32))
    mask = kept(digitised(np.stack([noise(), noise(1) + signal]), 32), method="sigma_clip")
    assert (signal * mask[1]).sum() < 0.02 * signal.sum()


@pytest.mark.parametrize("bits", [8, 32])
def test_missing_samples_stay_flagged_in_their_polarisation(bits):
    data = digitised(np.stack([noise(), noise(1)]) + pulse(5, 3), bits)
    flags = np.zeros(data.shape, bool)
    flags[1, 395:405, 7] = True
    missing = flags.copy()
    missing[0, :, 50] = missing[:, 401] = True
    data[0, :, 50] = data[:, 401] = 0
    np.testing.assert_array_equal(kept(data, flags, "sigma_clip")[:, 398:403], missing[:, 398:403])


def test_other_events_are_left_to_the_method():
    data = noise()
    data[100:300] += 20  # too long
    data[600] -= 20
    data[800, 100:180] += 20  # too narrow
    seen = []
    keeping_impulses(recording(seen), data[None, None], None)
    assert seen == [None]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (200, 3), (64, 64)])
@pytest.mark.parametrize("value", [0, 1e-30, 1e30, np.nan])
def test_odd_data(shape, value):
    data = (value * (9 + np.random.default_rng(0).standard_normal((2, 2, *shape)))).astype(np.float32)
    data[..., shape[0] // 2, :] *= 5
    seen = []
    assert not keeping_impulses(recording(seen), data, None, np.linspace(1e9, 2e9, shape[1])).any()
    if shape[0] >= 64 and value > 0:
        assert seen[0][..., shape[0] // 2, :].all()
        assert seen[0].mean() < 0.2
    else:
        assert seen == [None]


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_few_bit_noise_is_not_flagged(tmp_path, bits):
    summary = rfijax.flag_file(write_filterbank(tmp_path / "a.fil", digitised(noise(), bits)[:, None], bits))
    assert summary.flagged_after < 0.001 * summary.samples


def test_impulses_are_flagged_on_request(tmp_path):
    path = write_filterbank(tmp_path / "a.fil", digitised(noise() + pulse(6, 1), 8)[:, None], 8)
    assert rfijax.flag_file(path).flagged_after < 0.05 * CHANNELS
    assert rfijax.flag_file(path, flag_impulses=True).flagged_after > 0.8 * CHANNELS


@pytest.mark.parametrize("dm", [0, 60])
def test_a_burst_is_recovered_from_interference(tmp_path, dm):
    rng, sky = np.random.default_rng(2), noise() + pulse(0.6, 4, dm)
    interference = np.zeros(sky.shape)
    for time, channel in rng.integers((TIMES, CHANNELS), size=(60, 2)):
        interference[time : time + rng.integers(2, 40), channel : channel + rng.integers(1, 6)] = rng.uniform(20, 80)
    twin, path = (
        write_filterbank(tmp_path / name, digitised(sigmas, 32)[:, None], 32)
        for name, sigmas in [("twin.fil", sky), ("obs.fil", sky + interference)]
    )
    rfijax.flag_file(path)
    best, before, after = (significance(file, dm, 4) for file in (twin, path, rfijax.apply(path)))
    assert before[0] < 0.5 * best[0]
    assert after[0] > 0.9 * best[0]
    assert after[1] == pytest.approx(398 * SAMPLE_TIME, abs=2 * SAMPLE_TIME)


def test_a_real_burst_survives(shared_data, tmp_path):
    path = shared_data / "pulsar" / "28.fil"
    mask = rfijax.flag_file(path, output=tmp_path).output
    before, after = (significance(file, 475, 2) for file in (path, rfijax.apply(path, mask=mask, output=tmp_path)))
    assert after[0] > 0.97 * before[0] > 10
    assert after[1] == pytest.approx(2.03, abs=0.02)


def test_faint_specks_are_kept_but_not_bright_wide_long_or_repeating_events():
    data = np.random.default_rng(0).normal(100, 1, (1, 1, 2048, 64)).astype("f4")
    specks, others = np.zeros((2, 2048, 64), "f4")
    for channel in range(5, 10):
        specks[200 * channel : 200 * channel + 20, channel] = 2
    others[300, 20] = 10
    others[500:510, 30:34] = others[700:900, 40] = others[::50, 50] = 3
    truth = specks + others > 0
    mask = keeping_impulses(lambda data, flags: truth[None, None].copy(), data + specks + others, None)
    np.testing.assert_array_equal(mask[0, 0], others > 0)

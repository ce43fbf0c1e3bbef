"""Flagged copies of pulsar-search files, and masks for PRESTO."""

import struct

import h5py
import numpy as np
import pytest
from astropy.io import fits

import rfijax
from bench.files.search import SAMPLE_TIME, digitised, write_filterbank, write_psrfits
from rfijax import RfijaxError
from rfijax.formats import open_observation
from rfijax.formats.observation import Applying
from rfijax.formats.pulsar import rfifind, search
from rfijax.formats.pulsar.packing import BITS


def applied(path, mask, name="copy", **options):
    with open_observation(path) as observation:
        shape = observation.shapes["mask"]
    np.save(path.with_name("mask.npy"), np.reshape(mask, shape))
    return rfijax.apply(path, mask=path.with_name("mask.npy"), output=path.with_name(name), **options)


def stored(path):
    """[time, pol, freq], unscaled."""
    with open_observation(path) as observation:
        parts = [observation.digits(*part) for part in observation.parts()]
    return np.concatenate([part.reshape(-1, *part.shape[2:]) for part in parts])


def dedispersed(data, sweep=100):
    delays = np.rint(sweep * np.linspace(0, 1, data.shape[-1]) ** 2).astype(int)
    return sum(data[delay : len(data) - sweep + delay, ..., i].astype(float) for i, delay in enumerate(delays))


def crowded(shape):
    """Over half flagged: a wide band, channels for a while or at the start, whole spectra, and scattered samples."""
    mask = np.random.default_rng(1).random(shape) < 0.1
    mask[..., 10:22] = mask[3000:9000, :, 30:40] = mask[:5000, :, 50:54] = mask[20_000:26_000] = True
    return mask


@pytest.mark.parametrize(("bits", "piece"), [*((bits, 2**15) for bits in BITS), (2, 2**22)])
def test_noise_keeps_a_dedispersed_series_mean_and_rms(tmp_path, monkeypatch, bits, piece):
    monkeypatch.setattr(search, "PIECE_SAMPLES", piece)
    sigmas = np.random.default_rng(0).standard_normal((2**16, 1, 64), np.float32) + np.linspace(-0.3, 0.3, 64)
    clean, mask = digitised(sigmas, bits), crowded(sigmas.shape)
    interference = digitised(sigmas + 100, bits)
    path = write_filterbank(tmp_path / "a", np.where(mask, interference, clean), bits)
    filled = stored(applied(path, mask))
    np.testing.assert_array_equal(filled[~mask], clean[~mask])
    before, after = dedispersed(clean), dedispersed(filled)
    assert after.mean() == pytest.approx(before.mean(), rel=0.01)
    assert after.std() == pytest.approx(before.std(), rel=0.01)


def test_noise_is_local_and_spreads_no_pulse(tmp_path):
    rng = np.random.default_rng(0)
    level, sigma = rng.uniform(50, 150, 32) + np.repeat([0, 40], 2048)[:, None], rng.uniform(1, 5, 32)
    data = (level + sigma * rng.standard_normal(level.shape)).astype(np.float32)[:, None]
    data[1000:1020] += 1000
    mask = rng.random(data.shape) < 0.25
    data[mask] = np.nan
    residual = ((stored(applied(write_filterbank(tmp_path / "a", data, 32), mask))[:, 0] - level) / sigma)[mask[:, 0]]
    assert np.mean(np.abs(residual) > 5) < 0.002
    assert residual.max() < 7
    assert residual[np.abs(residual) < 5].std() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("bits", "signed"), [(1, False), (2, False), (4, False), (8, True)])
def test_a_filterbank_keeps_every_other_byte(tmp_path, monkeypatch, bits, signed):
    monkeypatch.setattr(search, "PIECE_SAMPLES", 1)
    rng = np.random.default_rng(0)
    digits = digitised(rng.standard_normal((1032, 3, 7)), bits, signed=signed)
    path, mask = write_filterbank(tmp_path / "a", digits, bits), rng.random(digits.shape) < 0.2
    header = path.read_bytes().partition(b"HEADER_END")[0]
    path.write_bytes(path.read_bytes() + b"z")
    first, again, other = (applied(path, mask, f"copy{i}", seed=seed) for i, seed in enumerate([0, 0, 1]))
    assert first.read_bytes() == again.read_bytes() != other.read_bytes()
    assert first.read_bytes().startswith(header)
    assert first.read_bytes()[path.stat().st_size - 1 :] == b"z"
    np.testing.assert_array_equal(stored(first)[~mask], digits[~mask])
    assert applied(path, mask & False, "same").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("bits", BITS)
def test_blank_channels_get_no_noise(tmp_path, bits):
    sigmas = np.random.default_rng(0).standard_normal((2048, 1, 16))
    digits, mask = digitised(sigmas, bits), np.zeros(sigmas.shape, bool)
    mask[..., 8:] = True
    digits[..., 12:14], digits[..., 14:] = 0, digitised(np.array(-0.1), bits)
    blank = digits.copy()
    interference = digitised(sigmas + 1e3, bits)  # it saturates integers, which then are constant too
    digits[100:110, :, 12:], digits[..., 8:12] = interference[100:110, :, 12:], interference[..., 8:12]
    filled = stored(applied(write_filterbank(tmp_path / "a", digits, bits), mask))
    np.testing.assert_array_equal(filled[..., 12:], blank[..., 12:])
    np.testing.assert_allclose(filled[..., 8:12].std(), filled[..., :8].std(), rtol=0.1)


def test_channels_outside_the_passband_get_no_more_noise_than_they_had(tmp_path):
    gain = np.repeat([1, 0.01], 8)
    data = (digitised(np.random.default_rng(0).standard_normal((2048, 1, 16)), 32) * gain).astype(np.float32)
    filled = stored(applied(write_filterbank(tmp_path / "a", data, 32), np.broadcast_to(gain < 1, data.shape)))
    assert filled[..., 8:].std(0).max() <= 0.01


def burst_to_noise(path):
    """Of FRB 121102: the best boxcar within 50 ms of its time, in the series dedispersed at its DM."""
    with open_observation(path) as observation:
        freqs, seconds = observation.freqs / 1e9, observation.sample_time
    delays = np.rint(4.148808e-3 * 565.3 * (freqs**-2 - freqs.max() ** -2) / seconds).astype(int)
    series = sum(np.roll(x, -delay) for x, delay in zip(stored(path)[:, 0].T.astype(float), delays, strict=True))
    near = slice(round(1.95 / seconds), round(2.05 / seconds))
    smoothed = (np.convolve(series - series.mean(), np.ones(2**n), "same") for n in range(7))
    return max(x[near].max() / x.std() for x in smoothed)


def test_the_real_frb_121102_keeps_its_signal_to_noise(shared_data, tmp_path):
    path = shared_data / "pulsar/tcand_2_dm_565.30000_snr_11.92560.fil"
    summary = rfijax.flag_file(path, output=tmp_path)
    with h5py.File(summary.output) as file:
        assert file["mask"][:, -11:].all()  # they are blank
    assert burst_to_noise(rfijax.apply(path, mask=tmp_path, output=tmp_path)) > 0.98 * burst_to_noise(path) > 10


@pytest.mark.parametrize("spectra", [1, 3, 600])
def test_a_wholly_flagged_filterbank(tmp_path, spectra):
    data = digitised(np.random.default_rng(0).standard_normal((spectra, 1, 8)), 32)
    data[0, 0, 0] = np.nan
    filled = stored(applied(write_filterbank(tmp_path / "a", data, 32), np.ones(data.shape, bool)))
    assert np.isfinite(filled).all()
    assert np.median(filled) == pytest.approx(100, abs=1)


@pytest.mark.parametrize("piece", [32, 512])
@pytest.mark.parametrize("bits", BITS)
def test_psrfits_gets_weights_and_noise(tmp_path, monkeypatch, bits, piece):
    monkeypatch.setattr(search, "PIECE_SAMPLES", 1)
    monkeypatch.setattr(search, "PIECE_SPECTRA", piece)
    digits = digitised(np.random.default_rng(0).standard_normal((3, 100, 2, 16)), bits, signed=bits == 16)
    mask, weights = np.zeros(digits.shape, bool), np.full((3, 16), 0.5, np.float32)
    mask[0, 60:91, :, 3] = mask[1, 60:90, :, 4] = mask[2, :20, :, 5] = mask[2, 50:] = True
    mask[1, :50, 1, 9] = mask[..., 12] = mask[:, :, 0, 14] = True
    digits[mask] = digitised(np.random.default_rng(1).normal(100, size=mask.sum()), bits, signed=bits == 16)
    path = write_psrfits(tmp_path / "a", digits, bits, columns={"DAT_WTS": weights}, NSTOT=250, DATASUM="1")
    copy = applied(path, mask)

    weights[:, 12] = 0
    with fits.open(path) as old, fits.open(copy) as new:
        np.testing.assert_array_equal(new["SUBINT"].data["DAT_WTS"], weights)
        assert "DATASUM" not in new["SUBINT"].header
        for name in ("DAT_FREQ", "DAT_SCL", "DAT_OFFS", "OFFS_SUB"):
            np.testing.assert_array_equal(new["SUBINT"].data[name], old["SUBINT"].data[name])
    changed = stored(copy).reshape(digits.shape) != digits
    assert min(changed[1, 60:90, :, 4].mean(), changed[1, :50, 1, 9].mean()) > 0.3
    assert changed[:2, ..., 12].mean() > 0.3  # for readers that ignore the weights
    assert not changed[2, 50:].any()
    assert not changed[~mask].any()


def test_psrfits_noise_keeps_to_its_rows_scale(tmp_path):
    rng = np.random.default_rng(0)
    scale = np.tile(np.float32([1, 4]), 32)[:, None, None, None]
    digits = digitised(rng.standard_normal((64, 512, 1, 32)) / scale, 4)
    mask = rng.random(digits.shape) < 0.2
    path = write_psrfits(tmp_path / "a", digits, 4, columns={"DAT_SCL": np.repeat(scale[:, 0, 0], 32, 1)})
    filled = stored(applied(path, mask)).reshape(digits.shape)
    before, after = (dedispersed((x * scale).reshape(-1, 32), 0) for x in (digits - 7.5, filled - 7.5))
    assert after.std() == pytest.approx(before.std(), rel=0.01)


def exported(path, mask):
    """The fields of the .mask and .stats files, taken in the order in which PRESTO's mask.c reads them."""
    target = path.with_name("a_rfifind.mask")
    with open_observation(path) as observation:
        rfifind.write(target, [observation], [mask.reshape(observation.shapes["mask"])], Applying())
    with target.open("rb") as file:

        def integers(count):
            return np.frombuffer(file.read(4 * count), "<i4").tolist()

        fields = dict(zip(["mjd", "dtint", "lofreq", "dfreq"], struct.unpack("<6d", file.read(48))[2:], strict=True))
        channels, intervals, fields["ptsperint"] = integers(3)
        fields["zap_chans"], fields["zap_ints"] = integers(*integers(1)), integers(*integers(1))
        fields["chans"] = [integers(count) if count < channels else "all" for count in integers(intervals)]
        assert not file.read()
    stats = target.with_suffix(".stats").read_bytes()
    assert struct.unpack("<3i", stats[:12]) == (channels, intervals, fields["ptsperint"])
    return fields, np.frombuffer(stats[20:], "<f4").reshape(3, intervals, channels)


@pytest.mark.parametrize("step", [-1, 1])
def test_rfifind_lists_channels_from_the_lowest_frequency(tmp_path, step):
    data = digitised(np.random.default_rng(0).standard_normal((10_000, 1, 8)) + np.arange(8), 32)
    mask = np.zeros(data.shape, bool)
    mask[..., 1] = mask[:1441, :, 6] = mask[:1440, :, 5] = mask[7200:9400] = mask[9800:, :, 2] = (
        True  # an interval has 4800
    )
    first = 1407.0 if step < 0 else 1400.0
    path = write_filterbank(tmp_path / "a", data[..., ::step], 32, fch1=first, foff=float(step))
    fields, (_, mean, deviation) = exported(path, mask[..., ::step])
    assert fields == {
        **{"mjd": 60000, "lofreq": 1400, "dfreq": 1, "ptsperint": 4800},
        "dtint": 4800 * SAMPLE_TIME * (1 + 1e-9),
        **{"zap_chans": [1], "zap_ints": [1], "chans": [[1, 6], "all", [1, 2]]},
    }
    np.testing.assert_allclose(mean[2], data[9600:, 0].mean(0), rtol=1e-5)
    np.testing.assert_allclose(deviation[0], data[:4800, 0].std(0), rtol=1e-3)


def test_rfifind_follows_psrfits_rows_in_time(tmp_path):
    digits = digitised(np.random.default_rng(0).standard_normal((3, 10, 4, 4)), 8)
    mask = np.zeros(digits.shape, bool)
    mask[2, :, :, 0] = mask[:, :, 1] = True
    columns = {"OFFS_SUB": np.array([5.5, 6.5, 8.5])}
    fields, (_, mean, _) = exported(write_psrfits(tmp_path / "a", digits, 8, columns=columns, TBIN=0.1), mask)
    assert fields["chans"] == [[], [], "all", [3]]
    assert fields["mjd"] == pytest.approx(60000 + 5 / 86400, abs=1e-9)
    np.testing.assert_allclose(mean[3, ::-1], (digits[2, :, :2] - 127.5).sum(1).mean(0), atol=1e-4)


def test_rfifind_is_for_search_data(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((4, 4)))
    with pytest.raises(RfijaxError, match="for filterbank and PSRFITS"):
        applied(tmp_path / "a.npy", np.ones((4, 4), bool), to="rfifind")

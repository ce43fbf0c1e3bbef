"""The HIDE simulator against a slow reference, and against files that HIDE wrote."""

import h5py
import jax
import numpy as np
import pytest
from scipy import stats

from rfijax.simulate import hide, hide_model
from tools import fit_hide_channels

LEVELS = (0.1, 1, 3, 10, 100, 1000)
# The shares of samples above 500 ADU and above each of LEVELS sigma, measured on long runs of HIDE itself.
SHARES = {
    True: (0.649, 0.416, 0.325, 0.272, 0.211, 0.104, 0.036),
    False: (0.257, 0.142, 0.110, 0.093, 0.074, 0.038, 0.014),
}
FILES = {True: "TEST_MP_PXX_20160321_090000.h5", False: "TEST_MP_PXX_20160321_030000.h5"}


def whole_file(seed, day=True, anywhere=False):
    with jax.numpy_rank_promotion("raise"):
        return jax.device_get(hide.tile(jax.random.key(seed), times=150, channels=276, day=day, anywhere=anywhere))


@pytest.fixture(scope="module", params=[True, False], ids=["day", "night"])
def day(request):
    return request.param


@pytest.fixture(scope="module")
def simulated(day):
    return hide.Tile(*map(np.stack, zip(*(whole_file(seed, day) for seed in range(60)), strict=True)))


@pytest.fixture(scope="module")
def genuine(shared_data, day):
    with h5py.File(shared_data / "hide" / FILES[day]) as file:
        data, rfi = file["P/Phase1"][:].T, file["RFI/Phase0"][:].T
    return hide.Tile(data, rfi, (data - rfi).std(0))


def shares(tile):
    size = np.abs(tile.rfi)
    return np.stack(
        [(size >= 500).mean((-2, -1)), *((size > x * tile.sigma[..., None, :]).mean((-2, -1)) for x in LEVELS)]
    )


def reference_file(peaks, signs):
    times, channels = np.ogrid[: peaks.shape[0], : peaks.shape[1]]
    rfi = np.zeros(peaks.shape)
    for time, channel in np.argwhere(peaks):
        rfi += peaks[time, channel] * np.exp(-(((times - time - 0.5) / 5) ** 2) - ((channels - channel) / 0.5) ** 2)
    for channel in range(peaks.shape[1]):
        events = np.flatnonzero(peaks[:, channel])
        for time in {(t + k * int(signs[t, channel])) % len(peaks) for t in events for k in (3, -6, 9)}:
            rfi[time, max(channel - 1, 0) : channel + 1] *= -1
    return rfi


@pytest.mark.parametrize("file_times", [40, 80])
@pytest.mark.parametrize("seed", range(4))
def test_rendering_matches_a_double_precision_loop_down_to_the_papers_threshold(seed, file_times):
    rng = np.random.default_rng(seed)
    signs = (rng.choice([-1, 1], (80, 24)) * (rng.random((80, 24)) < 0.002 * 3**seed)).astype(np.int8)
    peaks = (np.abs(signs) * 10 ** rng.uniform(8.5, 14, signs.shape)).astype(np.float32)
    files = [slice(start, start + file_times) for start in range(0, 80, file_times)]
    expected = np.concatenate([reference_file(peaks[part], signs[part]) for part in files])
    rfi = jax.jit(hide.render)(peaks, signs, np.arange(10, 80), file_times)
    np.testing.assert_allclose(rfi, expected[10:], rtol=1e-4, atol=1e-3)


def test_rendering_the_events_of_a_genuine_file_gives_back_its_rfi(genuine):
    peaks = fit_hide_channels.recover_events(genuine.rfi.T).T
    peaks[peaks < 1e8] = 0
    signs = np.zeros(peaks.shape, np.int8)
    # An event's sign is the one whose three flips show in its channel, once those of the channel above are undone.
    own = np.logical_xor.accumulate(genuine.rfi[:, ::-1] < -1, axis=1)[:, ::-1]
    for time, channel in np.argwhere(peaks):
        signs[time, channel] = 1 if own[(time + np.array([3, -6, 9])) % 150, channel].all() else -1
    rfi = np.asarray(jax.jit(hide.render)(peaks.astype(np.float32), signs, np.arange(150), 150))
    marked = np.abs(genuine.rfi) >= 500
    assert ((np.abs(rfi) >= 500) == marked).mean() > 0.999
    assert np.isclose(rfi, genuine.rfi, rtol=0.01)[marked].mean() > 0.99


def test_occupancy_at_every_level_is_that_of_hide(simulated, day):
    np.testing.assert_allclose(shares(simulated).mean(1), SHARES[day], rtol=0.06, atol=0.002)
    strong = np.abs(simulated.rfi) > simulated.sigma[:, None]
    assert (simulated.rfi[strong] < 0).mean() == pytest.approx(0.170 if day else 0.149, abs=0.01)


def test_a_genuine_file_is_a_typical_draw(simulated, genuine):
    ours = shares(simulated)
    assert (np.abs(shares(genuine) - ours.mean(1)) < 3 * ours.std(1)).all()
    by_channel = [(np.abs(x.rfi) >= 500).reshape(-1, 276).mean(0) for x in (simulated, genuine)]
    assert np.corrcoef(by_channel)[0, 1] > 0.8


def test_bandpass_and_noise_are_those_of_a_genuine_file(simulated, genuine):
    ratio = (simulated.data - simulated.rfi).mean(1) / (genuine.data - genuine.rfi).mean(0)
    assert 0.8 < ratio.min() < 1 < ratio.max() < 1.35
    assert 0.005 < ratio.std(1).mean() < 0.03
    assert np.median(simulated.sigma / genuine.sigma) == pytest.approx(1, abs=0.02)


def test_noise_is_white_and_gaussian_with_the_stated_sigma(simulated):
    quiet = (simulated.data - simulated.rfi)[..., :25] / simulated.sigma[:, None, :25]
    steps = (quiet[:, 1::2] - quiet[:, ::2]) / np.sqrt(2)
    assert stats.kstest(steps.ravel(), "norm").statistic < 0.01


def test_a_key_gives_one_observation_and_another_key_other_tables():
    first, again, other = whole_file(0), whole_file(0), whole_file(1)
    np.testing.assert_array_equal(first.data, again.data)
    assert 0.02 < np.std(first.sigma / other.sigma) < 0.1


def test_only_tiles_cut_anywhere_can_span_a_files_edge():
    def has_edge(tile):
        size = np.log(np.abs(tile.rfi) + 1)
        return (np.abs(np.diff(size, axis=0)) > 5).mean(1).max() > 0.1

    assert not any(has_edge(whole_file(seed)) for seed in range(20))
    assert 4 <= sum(has_edge(whole_file(seed, anywhere=True)) for seed in range(20)) <= 16


def test_the_frequencies_are_hides():
    np.testing.assert_allclose(hide_model.FREQS[[0, -1]], [990.495e6, 1259.066e6], rtol=1e-6)

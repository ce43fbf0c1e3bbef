"""The observatory simulator against theory, and `rfijax simulate --scene` read back with casacore."""

import dataclasses
import tracemalloc

import h5py
import numpy as np
import pytest

from rfijax.cli.main import main
from rfijax.formats import open_observation
from rfijax.simulate.observatory import sky, track
from rfijax.simulate.observatory.presets import PRESETS
from rfijax.simulate.observatory.scan import (
    EARTH_ROTATION,
    LIGHT,
    Emitter,
    Receivers,
    Role,
    Scan,
    Setup,
    observe,
    towards,
)
from rfijax.simulate.observatory.track import Track
from tests.simulate.test_measurement_set import check_uvw, column, truth_of

SIZE = {"antennas": 5, "times": 12, "channels": 64, "polarisations": 4}
FLAGS = [f"--{name}={value}" for name, value in SIZE.items()]
PAIR = np.array([[0, 1]])


def east_west(metres, **changes):
    """One baseline that watches the equator cross the meridian."""
    positions = np.array([[0, metres, 0], [0, 0, 0]], float)
    setup = Setup(positions, 0.0, 0.02, 1e9 + 1e3 * np.arange(8), 1e3, 1, 4, 8.0, 0.0, 0.0)
    return dataclasses.replace(setup, **changes)


def seen(setup, emitters, pols=1):
    receivers = Receivers(np.ones((2, 2, setup.channels)), np.ones((2, setup.steps)), np.ones(setup.channels))
    return observe(Scan(setup, receivers, tuple(emitters)), PAIR, pols, np.random.default_rng(0))


def fixed(setup, direction):
    directions = np.broadcast_to(direction, (setup.steps + 1, 3))
    return Emitter(Role.INTERFERENCE, slice(None), np.ones((1, setup.channels)), directions, np.eye(2))


@pytest.mark.parametrize("metres", [10, 250, 514, 800])
def test_fringe_stopping_turns_and_washes_out_a_fixed_transmitter(metres):
    setup = east_west(metres)
    error = seen(setup, [fixed(setup, towards(0.0, np.pi / 2))]).error[0, 0, :, 0]
    turns = EARTH_ROTATION * setup.dump * metres * setup.freqs[0] / LIGHT
    np.testing.assert_allclose(error, np.sinc(turns) * np.exp(2j * np.pi * turns * (np.arange(4) + 0.5)), atol=1e-3)


def test_a_wide_channel_washes_out_a_transmitter_by_its_delay():
    setup = east_west(150, channel_width=1e6, tracks=False)
    error = seen(setup, [fixed(setup, [0, 1, 0])]).error
    np.testing.assert_allclose(np.abs(error), np.sinc(150 / LIGHT * 1e6), rtol=1e-4)


def test_a_source_has_the_phase_that_its_place_and_uvw_give():
    setup = east_west(0, positions=np.array([[120.0, 200, -310], [0, 0, 0]]), hour_angle=0.6, declination=-0.7)
    east, north = 2e-4, -3e-4
    data = seen(setup, [sky.continuum(setup, 1e4, (east, north), index=0)]).data[0, 0]
    turns = np.outer(setup.uvw(PAIR)[0] @ [east, north, 0], setup.freqs / LIGHT)
    assert np.abs(turns).min() > 0.05
    np.testing.assert_allclose(data / 1e4, np.exp(2j * np.pi * turns), atol=2e-3)


def test_the_noise_is_one_sigma_in_each_part_and_independent():
    data = seen(east_west(100, steps=2000), [], pols=4).data[0]
    parts = np.concatenate([data.real, data.imag]).reshape(8, -1)
    np.testing.assert_allclose(np.cov(parts), np.eye(8), atol=0.04)


@pytest.fixture(scope="module")
def ms(tmp_path_factory):
    path = tmp_path_factory.mktemp("scene") / "a.ms"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(track, "SCAN_STEPS", 8)
        patch.setattr(track, "BLOCK_SAMPLES", 6 * 6 * 64 * 4)
        assert main(["simulate", str(path), "--scene=s_band", *FLAGS]) == 0
        assert main(["simulate", str(path.with_name("twin.ms")), "--scene=s_band", "--clean", *FLAGS]) == 0
    return path


def test_the_truth_marks_where_the_set_differs_from_its_twin(ms):
    twin = ms.with_name("twin.ms")
    difference, truth = np.abs(column(ms, "DATA") - column(twin, "DATA")), truth_of(ms)
    # Gains lie between these bounds.
    assert difference[truth].min() > 0.5 * 0.05 and difference[~truth].max() < 0.5 * 3
    assert 0.05 < truth.mean() < 0.3 and not truth_of(twin).any()
    with open_observation(ms) as observation, h5py.File(f"{ms}.truth.h5") as file:
        assert file.attrs["fingerprint"] == observation.fingerprint()
        assert [stack.place.shape for stack in observation.stacks] == [(10, 4, 8, 64), (10, 4, 4, 64)] * 6
    assert np.ptp(np.diff(column(ms / "SPECTRAL_WINDOW", "CHAN_FREQ").ravel())) < 1e-3


def test_uvw_follows_from_the_antennas_times_and_direction_in_every_scan(ms):
    check_uvw(ms, metres=0.1)


def test_the_weights_say_how_noisy_each_row_is(ms):
    rows = list(Track(scene="s_band", **SIZE | {"times": 40}).rows(roles=()))
    exposure = np.concatenate([part.exposure for part in rows])
    power = np.concatenate([np.mean(np.abs(part.data / part.gains) ** 2, (1, 2)) for part in rows])
    assert exposure.min() < 0.6
    np.testing.assert_allclose(power * exposure, 2, rtol=0.1)
    np.testing.assert_allclose(column(ms, "WEIGHT")[:, 0], column(ms, "EXPOSURE") / 4, rtol=1e-5)
    assert column(ms, "WEIGHT").min() < 0.9


@pytest.mark.parametrize("scene", PRESETS)
def test_every_scene_can_be_as_small_as_one_sample_a_window(scene, tmp_path):
    sizes = ["--antennas=2", "--times=1", "--channels=1", "--polarisations=1"]
    assert main(["simulate", str(tmp_path / "a.ms"), f"--scene={scene}", *sizes]) == 0
    data = column(tmp_path / "a.ms", "DATA")
    assert data.shape == (PRESETS[scene].windows, 1, 1) and np.isfinite(data).all()


def test_memory_does_not_grow_with_the_length():
    def peak(times):
        tracemalloc.start()
        next(Track(scene="l_band", **SIZE | {"times": times}).rows())
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(10**6) < 1.2 * peak(track.SCAN_STEPS)


@pytest.mark.parametrize(
    "argv", [["--scene=moon"], ["--scene=low", "--rfi_set=2"], ["--scene=s_band", "--channels=20000"]]
)
def test_wrong_usage(argv, tmp_path, capsys):
    assert main(["simulate", str(tmp_path / "a.ms"), *argv]) == 2
    assert capsys.readouterr().err.count("\n") == 1

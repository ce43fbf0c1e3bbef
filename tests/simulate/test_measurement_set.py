"""`rfijax simulate`, read back with casacore and checked against astropy's geometry."""

import shutil

import h5py
import numpy as np
import pytest
from astropy import units
from astropy.coordinates import EarthLocation
from astropy.time import Time
from astropy.utils import iers
from casacore import tables

from rfijax.cli.main import main
from rfijax.datasets import loading, simulated_ms, ska_low_rows
from rfijax.datasets.dataset import SPLITS
from rfijax.errors import RfijaxError
from rfijax.formats import open_observation
from rfijax.formats.casa import ms_writer
from rfijax.simulate.ska_low_array import SIGMA

SIZE = {"antennas": 5, "times": 60, "channels": 50, "polarisations": 4}
FLAGS = [f"--{name}={value}" for name, value in SIZE.items()]


def column(path, name):
    with tables.table(str(path), ack=False) as table:
        return table.getcol(name)


def truth_of(path):
    with h5py.File(f"{path}.truth.h5") as file:
        return file["mask"][:]


@pytest.fixture(scope="module", autouse=True)
def no_process_wide_settings():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rfijax.runtime.start", lambda platform: None)
        yield


@pytest.fixture(scope="module")
def ms(tmp_path_factory):
    path = tmp_path_factory.mktemp("simulated") / "a.ms"
    assert main(["simulate", str(path), *FLAGS]) == 0
    return path


def test_the_truth_marks_where_the_set_differs_from_its_clean_twin(ms, tmp_path, capsys):
    assert main(["simulate", str(tmp_path / "clean.ms"), "--clean", *FLAGS]) == 0
    assert "120,000 samples, 0.00% with RFI" in capsys.readouterr().out
    clean = column(tmp_path / "clean.ms", "DATA")
    assert clean.shape == (600, 50, 4) and not column(ms, "FLAG").any()
    np.testing.assert_array_equal(np.abs(column(ms, "DATA") - clean) > SIGMA, truth_of(ms))
    assert 0.02 < truth_of(ms).mean() < 0.1
    assert clean[..., 1:3].real.std() == pytest.approx(column(ms, "SIGMA").mean(), rel=0.02)
    # The sky is common to XX and YY, and absent from XY and YX.
    shared = [np.mean(clean[..., i] * clean[..., j].conj()).real for i, j in ((0, 3), (1, 2))]
    assert shared[0] > 30 and abs(shared[1]) < 20
    with open_observation(ms) as observation, h5py.File(f"{ms}.truth.h5") as file:
        assert file.attrs["fingerprint"] == observation.fingerprint()


def test_uvw_follows_from_the_antennas_times_and_direction(ms):
    check_uvw(ms, metres=0.02)


def check_uvw(ms, metres):
    (ra, dec), positions = column(ms / "FIELD", "PHASE_DIR")[0, 0], column(ms / "ANTENNA", "POSITION")
    time = Time(column(ms, "TIME") / 86400, format="mjd")
    with iers.conf.set_temp("auto_download", False), iers.earth_orientation_table.set(iers.IERS_B.open()):
        first, second = (
            EarthLocation(*positions[column(ms, name)].T * units.m).get_gcrs_posvel(time)[0].xyz.value
            for name in ("ANTENNA1", "ANTENNA2")
        )
    w = np.array([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])
    u = np.array([-np.sin(ra), np.cos(ra), 0])
    np.testing.assert_allclose(column(ms, "UVW"), (np.stack([u, np.cross(w, u), w]) @ (first - second)).T, atol=metres)


def test_the_rfi_phase_closes_round_a_triangle_of_stations(ms):
    data = column(ms, "DATA")[..., 1].reshape(60, 10, 50)
    triangle = data[:, 0] * data[:, 4] * data[:, 1].conj()
    bright = np.abs(data[:, 0]) > 50 * SIGMA
    assert bright.sum() > 20 and np.abs(np.angle(triangle[bright])).max() < 0.1
    assert np.ptp(np.angle(data[:, 0][bright])) > 0.5


def test_the_size_of_the_blocks_changes_nothing(ms, tmp_path, monkeypatch):
    monkeypatch.setattr(ska_low_rows, "BLOCK_SAMPLES", 70 * 200)
    simulated_ms.write(tmp_path / "b.ms", ska_low_rows.SkaLowRows(**SIZE))
    np.testing.assert_allclose(column(tmp_path / "b.ms", "DATA"), column(ms, "DATA"), rtol=1e-4, atol=0.01)
    np.testing.assert_array_equal(truth_of(tmp_path / "b.ms"), truth_of(ms))


@pytest.mark.parametrize("existing", ["a.ms", "a.ms.truth.h5"])
def test_an_existing_path_is_left_alone(tmp_path, capsys, existing):
    (tmp_path / existing).write_text("mine")
    assert main(["simulate", str(tmp_path / "a.ms"), *FLAGS]) == 1
    assert f"{existing}: already exists" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_failure_leaves_nothing(tmp_path, monkeypatch):
    def fill_the_disk(*args):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(ms_writer, "_main_columns", fill_the_disk)
    with pytest.raises(RfijaxError, match=r"a\.ms: No space left"):
        simulated_ms.write(tmp_path / "a.ms", ska_low_rows.SkaLowRows(**SIZE))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "argv", [[], ["a", "b"], ["a", "--antennas=1"], ["a", "--polarisations=3"], ["a", "--rfi_set=0"]]
)
def test_wrong_usage(argv, capsys):
    assert main(["simulate", *argv]) == 2
    assert capsys.readouterr().err.count("\n") == 1


def test_one_set_with_its_truth_is_a_data_set_split_by_scan(ms, tmp_path, caplog):
    path = shutil.copytree(ms.parent, tmp_path / "copy") / ms.name
    with tables.table(str(path), readonly=False, ack=False) as table:
        table.putcol("SCAN_NUMBER", np.arange(600) // 200)
    for scan, split in enumerate(SPLITS):
        examples = list(loading.load("files", split, path=path.parent, labels=".truth.h5", times=20, channels=50))
        for field, stored in (("data", column(ms, "DATA")), ("truth", truth_of(ms))):
            expected = stored.reshape(3, 20, 10, 50, 4)[scan].transpose(1, 3, 0, 2).reshape(40, 20, 50)
            np.testing.assert_array_equal([getattr(example, field) for example in examples], expected)
    assert "different scans" in caplog.text


def test_autocorrelations_are_left_out_of_a_data_set_of_visibilities(ms, tmp_path):
    path = shutil.copytree(ms, tmp_path / ms.name)
    with tables.table(str(path), readonly=False, ack=False) as table:
        table.putcol("ANTENNA2", np.where(np.arange(600) % 10 == 0, 0, table.getcol("ANTENNA2")))
    examples = list(loading.load("files", "all", path=path, validation_share=0, test_share=0, times=60, channels=50))
    assert len(examples) == 9 * 4 and {example.data.dtype for example in examples} == {np.dtype(np.complex64)}

"""An interferometer's job from start to finish, judged by its image."""

import json

import numpy as np
import pytest

import rfijax
from rfijax.cli.main import main
from rfijax.simulate.ska_low_array import SIGMA
from tests import direct_imager as imaging

SIZE = {"antennas": 12, "times": 128, "channels": 256}
PAIRS = 66


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imaging")
    return folder, {row["path"]: row for row in imaging.compare(folder, SIZE, ["lite"])}


def test_the_imager_finds_the_simulated_fluxes_and_the_thermal_noise(compared):
    twin = compared[0] / "twin.ms"
    imager = imaging.Imager(twin, SIZE["times"], seed=0)
    data = imager.arranged(imaging.column(twin, "DATA"))
    found = imager.image(data, np.zeros(data.shape, bool))
    thermal = SIGMA / np.sqrt(2) / np.sqrt(2 * PAIRS * SIZE["times"] * SIZE["channels"])
    assert found.noise == pytest.approx(thermal, rel=0.15)
    np.testing.assert_allclose(found.fluxes, imager.true_fluxes, rtol=0.005, atol=4 * thermal)


def test_the_flagged_image_is_nearly_the_twins(compared):
    """So few baselines scatter by several percent, even under the true mask."""
    rows = compared[1]
    assert rows["no flags"]["noise_error"] > 10
    assert abs(rows["lite"]["noise_error"]) < 0.1
    assert rows["lite"]["flux_error"] < 0.02


def test_flag_report_redo_restore_and_flag_again(compared, capsys):
    path = str(compared[0] / "rfi.ms")

    def flagged(*options):
        assert main(["flag", path, "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)["flagged_after"]

    first = flagged()
    assert rfijax.report_file(path).flagged_after == first
    assert flagged("--redo", "--sensitivity=2") > first
    rfijax.restore(path)
    assert not imaging.column(path, "FLAG").any()
    assert flagged() == first

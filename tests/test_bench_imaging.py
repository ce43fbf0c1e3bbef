"""The imaging benchmark's own parts, on a small set."""

import json
import shutil

import numpy as np
import pytest
from astropy.wcs import WCS

from bench import __main__ as command
from bench import imaging, pages
from bench.imaging import scene as scenes
from rfijax.simulate.observatory.scan import Role
from rfijax.simulate.observatory.track import Track

TRACK = Track(scene="l_band", antennas=8, times=16, channels=256, polarisations=2)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    if not shutil.which("wsclean"):
        pytest.skip("needs wsclean")
    return scenes.Scene(TRACK, tmp_path_factory.mktemp("scene"))


def test_the_twin_has_the_thermal_noise_and_a_true_mask_nearly_so(scene):
    assert scene.twin_noise == pytest.approx((2 * scene.strength.size) ** -0.5, rel=0.1)
    scores = scene.scores(scene.strength > 0.2)
    assert scores["noise"] == pytest.approx((1 - scores["flagged"]) ** -0.5, rel=0.1)
    assert scores["clean_lost"] == 0 and scores["lines_kept"] > 0.99
    assert scene.scores(scene.strength > np.inf)["noise"] > 5


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
def test_wsclean_finds_the_brightest_source_where_it_was_put(scene, tmp_path):
    path = shutil.copytree(scene.path, tmp_path / "calibrated.ms")
    scenes.put(path, "DATA", scenes.column(path, "DATA") / scene.gains)
    scenes.put(path, "FLAG", np.broadcast_to(scene.strength[..., None] > 0.2, scene.gains.shape))
    image = scenes.dirty_image(path)
    row, column = np.unravel_index(image.data.argmax(), image.data.shape[2:])
    found = WCS(image.header).celestial.pixel_to_world(column, row)

    scan = TRACK.scan(roles={Role.CONTINUUM})
    x, y, z = scan.emitters[0].directions[0]
    right_ascension = scenes.column(path / "FIELD", "PHASE_DIR")[0, 0, 0] + scan.setup.hour_angle + np.arctan2(y, x)
    pixel = np.radians(image.header["CDELT2"])
    assert np.hypot(row - scenes.PIXELS / 2, column - scenes.PIXELS / 2) > 10
    assert (found.ra.radian, found.dec.radian) == pytest.approx((right_ascension, np.arcsin(z)), abs=1.5 * pixel)
    assert image.data.max() == pytest.approx(2, rel=0.15)


def test_some_rows_are_measured_again_and_the_others_stay(tmp_path, monkeypatch):
    def measuring(noise):
        def run(repeats, wanted=lambda label: True):
            for label in filter(wanted, (imaging.BEST, "rfijax", "AOFlagger")):
                yield {"path": label, "case": "low", "noise": noise}

        return run

    output = tmp_path / "bench.json"
    output.write_text(json.dumps({"cpu": {"readers": {"rows": []}}}))
    monkeypatch.setattr("rfijax.runtime.start", lambda platform: None)
    monkeypatch.setattr("tempfile.tempdir", None)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    for noise, options in ((2.0, []), (3.0, ["--only=rfijax"])):
        monkeypatch.setattr(imaging, "run", measuring(noise))
        assert command.main(["imaging", f"--output={output}", *options]) == 0
    results = json.loads(output.read_text())
    assert results["cpu"]["readers"] == {"rows": []}
    assert [row["noise"] for row in results["cpu"]["imaging"]["rows"]] == [2, 3, 2]
    assert "| low | rfijax | 3.00 | 1.50 |" in pages.table("imaging", results)

"""Flagged copies of a dish's files, where dysh and HiFAST find them and as they can read them."""

import numpy as np
import pytest
from astropy.io import fits

import rfijax
from bench.files import dish
from rfijax import RfijaxError
from tests.formats.samples import Threshold

ROWS, CHANNELS, NOISE = 64, 2048, 0.01


def test_an_sdfits_copy_stays_out_of_its_set_and_takes_the_observers_flags_along(tmp_path):
    path = dish.write_sdfits(tmp_path, 1, channels=32).rename(tmp_path / "obs.A.fits")
    path.with_suffix(".flag").write_text("[flags]")
    rfijax.flag_file(path, method=Threshold())
    assert rfijax.apply(path) == tmp_path / "flagged/obs.A.fits"
    assert list(tmp_path.glob("*.fits")) == [path]
    assert (tmp_path / "flagged/obs.A.flag").read_text() == "[flags]"
    assert rfijax.apply(path, output=f"{tmp_path}/clean/") == tmp_path / "clean/obs.A.fits"
    with pytest.raises(RfijaxError, match="outside the input"):
        rfijax.apply(path, output=tmp_path)


def fast_copy(folder, data, mask):
    order = np.random.default_rng(2).permutation(len(data))
    columns = {name: x[order] if np.ndim(x) else x for name, x in dish.fast_columns(*data.shape[:2]).items()}
    (folder / "20210808").mkdir()
    path = dish.write_tables(folder / "20210808/M33-M01_W_0001.fits", [(columns, [data[order].astype("f4")], {})])
    np.save(folder / "mask.npy", mask[order])
    copy = rfijax.apply(path, mask=folder / "mask.npy")
    assert copy == folder / "20210808/flagged/20210808/M33-M01_W_0001.fits"
    return fits.getdata(copy)["DATA"][np.argsort(order)]


def test_a_fast_copy_has_the_bandpass_the_line_and_the_diode_in_place_of_interference(tmp_path):
    x = np.linspace(0, 1, CHANNELS)
    is_on = np.arange(ROWS)[:, None] % 16 < 2
    line, diode = 0.3 * np.exp(-(((x - 0.8) / 0.002) ** 2)), is_on * (0.5 + 0.1 * x)
    truth = (1 + 0.1 * np.cos(3 * x) + line + diode)[..., None] * [1, 1.1, 0.1, -0.1]
    data = (truth + NOISE * np.random.default_rng(0).standard_normal(truth.shape)).astype("f4")
    mask = np.random.default_rng(1).random(data.shape) < 0.02
    # Lost channels, a burst on the line and the diode, a carrier that goes with the diode, and a lost spectrum.
    mask[:, 300:500] = mask[:, 700] = mask[14:20, 1400:1800] = mask[is_on[:, 0], 900:1000] = mask[40] = True
    copy = fast_copy(tmp_path, data + 50 * mask, mask)
    np.testing.assert_array_equal(copy[~mask], data[~mask])
    assert np.isnan(copy[40]).all()
    mask[40] = False
    assert np.abs(copy - truth)[mask].max() < NOISE


def test_a_fast_product_that_was_never_recorded_stays_zero(tmp_path):
    data = np.ones((8, 64, 4)) * [1, 0, 0, 0]
    np.testing.assert_array_equal(fast_copy(tmp_path, data, data == 0), data)

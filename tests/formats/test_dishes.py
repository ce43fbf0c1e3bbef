"""SDFITS, FAST and the general containers, against astropy, h5py and NumPy."""

import contextlib
import zipfile

import h5py
import numpy as np
import pytest
from astropy.io import fits

import rfijax
from bench.files import dish
from rfijax import RfijaxError
from rfijax.flagging.periods import Wave
from rfijax.flagging.recipe import as_flagged
from rfijax.formats import open_observation
from tests.formats.samples import Threshold, write_callisto, write_hdf5

RNG = np.random.default_rng(0)


def spiky(*shape, dtype="f4"):
    return (RNG.integers(1, 50, shape) + 150 * (RNG.random(shape) < 0.05)).astype(dtype)


def blocks(path, *limits, **choices):
    with open_observation(path, **choices) as observation:
        return list(map(as_flagged, observation.blocks(*limits)))


def applied(path, **choices):
    rfijax.flag_file(path, method=Threshold(), **choices)
    return rfijax.apply(path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(("dtype", "order"), [("u1", "C"), (">f4", "F")])
def test_npz(tmp_path, save, dtype, order):
    data, path = np.asarray(spiky(12, 20, dtype=dtype), order=order), tmp_path / "é a.npz"
    save(path, power=data, freqs=1000.0 + np.arange(12), notes=np.array([{}]))
    (block,) = blocks(path)
    np.testing.assert_array_equal(block.data[0, 0], data.T)
    assert block.freqs[1] == 1001e6
    with np.load(copy := applied(path)) as arrays, zipfile.ZipFile(copy) as new, zipfile.ZipFile(path) as old:
        np.testing.assert_array_equal(arrays["power"], np.where(data > 100, np.nan, data))
        assert new.read("notes.npy") == old.read("notes.npy")


def test_named_axes_share_detections_along_pol(tmp_path):
    np.save(path := tmp_path / "a.npy", data := spiky(9, 3, 10, 2))
    choices = {"axes": "time,baseline,freq,pol", "freqs": "1500:1050MHz"}
    (block,) = blocks(path, **choices)
    np.testing.assert_array_equal(block.data, data.transpose(1, 3, 0, 2))
    assert block.freqs[1] == 1450e6
    expected = np.where((data > 100).any(-1, keepdims=True), np.nan, data)
    np.testing.assert_array_equal(np.load(applied(path, **choices)), expected)


def test_hdf5_asks_where_it_cannot_tell(tmp_path):
    data = spiky(12, 20, dtype="i2")
    path = write_hdf5(tmp_path / "a.h5", {"g/a": data, "b": data, "x": np.arange(12.0) + 1})
    with h5py.File(path, "a") as file:
        file["g/a"].attrs["note"] = "kept"
        file["x"].make_scale()
        file["g/a"].dims[0].attach_scale(file["x"])
    for choices, cause in [({}, "--array: 'b' .*'g/a'"), ({"array": "b"}, "--axes"), ({"array": "c"}, "no array")]:
        with pytest.raises(RfijaxError, match=cause):
            blocks(path, **choices)
    assert blocks(path, array="/g/a", freqs="x:kHz")[0].freqs[1] == 2e3
    with h5py.File(applied(path, array="g/a", axes="freq,time")) as file:
        np.testing.assert_array_equal(file["g/a"], np.where(data > 100, np.nan, data))
        assert (file["g/a"].attrs["note"], file["g/a"].dims[0][0].name) == ("kept", "/x")
    with pytest.raises(RfijaxError, match="is a mask"):
        blocks(f"{path}.mask.h5")


@pytest.mark.parametrize("cause", ["link to another", "other files", "claims"])
def test_hdf5_reads_only_what_the_file_holds(tmp_path, cause):
    other = write_hdf5(tmp_path / "other.h5", {"data": spiky(8, 8)})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        if cause == "link to another":
            file["data"] = h5py.ExternalLink(other, "data")
        elif cause == "other files":
            file.create_dataset("data", (8, 8), "f4", external=[(other, 0, 256)])
        else:
            file.create_dataset("data", (10**6, 10**6), "f4", chunks=True)
    with pytest.raises(RfijaxError, match=cause):
        blocks(tmp_path / "a.h5", axes="time,freq")


@pytest.mark.parametrize(
    ("dtype", "cards"), [("f4", {}), ("u2", {}), ("i2", {"BSCALE": 2.0, "BZERO": -1.0, "BLANK": 7}), ("u1", {})]
)
def test_fits_images(tmp_path, dtype, cards):
    image, path = fits.ImageHDU(spiky(1, 12, 20, dtype=dtype)), tmp_path / "a.fits"
    image.header.update(cards, CTYPE2="FREQ", CUNIT2="MHz", CRVAL2=100.0, CRPIX2=2.0, CDELT2=-1.0)
    fits.HDUList([fits.PrimaryHDU(), image, fits.ImageHDU(np.arange(3))]).writeto(path, checksum=True)
    data, (block,) = fits.getdata(path, 1), blocks(path)
    np.testing.assert_array_equal(block.data[0, 0], data[0].T)
    assert block.freqs[0] == 101e6
    with fits.open(applied(path), checksum=True) as hdus:
        np.testing.assert_array_equal(hdus[1].data, np.where(data > 100, np.nan, data))
        assert hdus[2].data.tolist() == [0, 1, 2]


def test_copies_of_bleien_files(tmp_path):
    data, freqs = spiky(10, 30, dtype="u1"), np.arange(10.0)
    expected = np.where(data > 100, np.nan, data)
    path = write_callisto(tmp_path / "a.fit.gz", data)
    assert blocks(path)[0].times[0, 4] == 1
    np.testing.assert_array_equal(fits.getdata(applied(path)), expected)
    path = write_hdf5(tmp_path / "b.h5", {"P/Phase0": 0.0 * data, "P/Phase1": 1.0 * data, "FREQUENCY": freqs})
    with h5py.File(applied(path)) as file:
        np.testing.assert_array_equal(file["P/Phase1"], expected)
    path = write_hdf5(tmp_path / "c.h5", {"data": data, "mask": data < 5, "frequencies": freqs, "time": np.arange(30)})
    assert [block.times[0, 0] for block in blocks(path, 100, 100)] == [0, 36000, 72000]
    with h5py.File(applied(path)) as file:
        np.testing.assert_array_equal(file["mask"], (data < 5) | (data > 100))


def test_gbt_rows_are_grouped_and_sorted(tmp_path):
    scan, time, pol, cal = np.indices((2, 5, 2, 2)).reshape(4, -1)[:, order := RNG.permutation(40)]
    data = spiky(2, 5, 2, 2, 16)
    columns = {"SCAN": scan, "PLNUM": pol, "CAL": np.where(cal, "T", "F"), "TIME": 1.0 * time, "CRVAL1": 1e9 + time}
    table = columns, [data.reshape(40, 16)[order]], {"CDELT1": 1e3, "CRPIX1": 1.0, "OBJECT": "M31"}
    path = dish.write_tables(tmp_path / "a.fits", [table, table])
    found = blocks(path, scans=1, fields="m31")
    assert [block.label for block in found] == ["field M31, scan 1, window 0"] * 2
    np.testing.assert_array_equal(found[0].data, data[1].transpose(2, 1, 0, 3))
    expected = np.where((data > 100).any(2, keepdims=True), np.nan, data).reshape(40, 16)[order]
    np.testing.assert_array_equal(fits.getdata(applied(path), 2)["DATA"], expected)


def test_parkes_cells_in_the_heap_get_their_flags_set(tmp_path):
    data = [spiky(2, n) for n in (8, 16) * 3]
    columns = [
        fits.Column("DATA", "PE", array=[cell.ravel() for cell in data]),
        fits.Column("TDIM1", "16A", array=[f"({cell.shape[1]},2,1,1)" for cell in data]),
        fits.Column("FLAGGED", "PB", array=[(cell.ravel() < 5).astype("u1") for cell in data]),
    ]
    table = fits.BinTableHDU.from_columns(columns, name="SINGLE DISH")
    table.header.update(CTYPE1="FREQ", CTYPE2="STOKES")
    table.writeto(path := tmp_path / "a.fits")
    np.testing.assert_array_equal(blocks(path)[1].flags[0], np.stack(data[1::2], 1) < 5)
    for flags, cell in zip(fits.getdata(applied(path))["FLAGGED"], data, strict=True):
        np.testing.assert_array_equal(flags.reshape(2, -1), (cell < 5) | (cell > 100).any(0))


def test_each_beam_of_a_cell_is_flagged_alone(tmp_path):
    data = spiky(6, 3, 16)
    path = dish.write_tables(tmp_path / "a.fits", [({"SCAN": np.ones(6, int)}, [data], {"CTYPE2": "BEAM"})])
    np.testing.assert_array_equal(fits.getdata(applied(path))["DATA"], np.where(data > 100, np.nan, data))


def test_the_real_gbt_file(shared_data):
    path = shared_data / "sdfits/AGBT04A_008_02.raw.acs.testrim.fits"
    found, row = blocks(path), fits.getdata(path)[0]
    assert sum(block.data.size for block in found) == 8 * 8192 + 10 * 32768
    np.testing.assert_array_equal(found[0].data[1, 0, 0], row["DATA"])
    assert found[0].freqs[4096] == row["CRVAL1"]


def diode_file(path, period, width, strength, rows=256, channels=256):
    """A FAST file with a drifting gain, and two rows of broadband interference, which it returns."""
    rng, x = np.random.default_rng(1), np.linspace(0, 1, channels)
    diode = Wave(period, 1.0 + width % 1, width, 1).shares(rows)[:, None] * strength * (1 + 0.4 * np.sin(7 * x))
    power = (1 + 0.2 * np.cos(5 * x)) * (1 + diode) * (1 + 0.01 * np.sin(np.arange(rows) / 90))[:, None]
    data = power[..., None] * ([1, 1.1, 0, 0] + 0.01 * rng.normal(size=(rows, channels, 4)))
    data[..., 2:] += 0.6 * diode[..., None] * np.stack([np.cos(9 * x), np.sin(9 * x)], -1)
    data[bursts := [53, 170], :, :2] += 0.1 * (1 + strength)
    dish.write_tables(path, [(dish.fast_columns(rows, channels), [(1e12 * data).astype("f4")], {})])
    return bursts


@pytest.mark.parametrize("strength", [0.005, 0.05, 1.0])
@pytest.mark.parametrize(("period", "width"), [(2, 1), (2.7, 1.2), (8, 1), (16.4, 8.2), (40, 35), (100, 4), (400, 120)])
def test_a_diode_is_kept_and_broadband_interference_is_not(tmp_path, period, width, strength):
    bursts = diode_file(path := tmp_path / "a.fits", period, width, strength)
    (block,) = blocks(path)
    np.testing.assert_array_equal(np.concatenate([part.data for part in blocks(path, 1, 50_000)], 2), block.data)
    mask = rfijax.flag(block.data, pol_axis=1)[0, 0]
    assert np.delete(mask, bursts, 0).mean() < 0.01
    assert mask[bursts].mean() > 0.9


@pytest.mark.parametrize("label", dish.WRITERS)
def test_damaged_files_give_blocks_or_one_line(tmp_path, label):
    small = {"channels": 32} if label in ("SDFITS", "FAST") else {}
    path = dish.WRITERS[label](tmp_path, 2**13 if small else 2**15, **small)
    content = np.fromfile(path, np.uint8)
    assert blocks(path)
    for case in range(40):
        damaged, places = content.copy(), RNG.integers(min(len(content), 6000), size=6)
        damaged[places] = RNG.integers(48, 58, 6) if case % 2 else RNG.integers(256, size=6)
        damaged.tofile(path)
        with contextlib.suppress(RfijaxError):
            assert all(block.data.ndim == 4 for block in blocks(path))
    content[: len(content) * 3 // 5].tofile(path)
    with pytest.raises(RfijaxError, match="truncated"):
        blocks(path)


def test_nan_does_not_ruin_a_lossy_hdf5_chunk(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", data=spiky(16, 32), scaleoffset=3)
    with h5py.File(tmp_path / "a.h5") as file:
        expected = file["data"][()]
    rfijax.flag_file(tmp_path / "a.h5", method=Threshold(), axes="time,freq")
    with h5py.File(rfijax.apply(tmp_path / "a.h5")) as copy:
        np.testing.assert_array_equal(copy["data"], np.where(expected > 100, np.nan, expected))


def test_sdfits_with_an_empty_axis_and_scalars_that_have_a_tdim(tmp_path):
    scalars = {"CAL": np.arange(16) % 2, "CRVAL1": np.full(16, 1e9), "CDELT1": np.full(16, 1e3)}
    columns = [fits.Column(name, "1D", array=values, dim="(1)") for name, values in scalars.items()]
    table = fits.BinTableHDU.from_columns([fits.Column("DATA", "32E", array=spiky(16, 32)), *columns])
    fits.HDUList([fits.PrimaryHDU(np.zeros(0, "u1")), table]).writeto(tmp_path / "a")
    (block,) = blocks(tmp_path / "a")
    assert (block.data.shape, block.freqs[1]) == ((2, 1, 8, 32), 1e9 + 1e3)

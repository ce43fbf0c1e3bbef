"""The formats that hold one array: CALLISTO, the Bleien HDF5 files and .npy."""

import gzip
import pickle
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rfijax import RfijaxError
from rfijax.formats import open_mask, open_observation
from rfijax.formats.plain.hdf5 import read_hide_rfi
from tests.formats.samples import write_callisto, write_hdf5

IMAGE = np.random.default_rng(0).integers(1, 255, (20, 300), np.uint8)


def only_block(path):
    with open_observation(path) as observation:
        (block,) = observation.blocks()
    return block


@pytest.mark.parametrize("name", ["a.fit", "a.fit.gz"])
@pytest.mark.parametrize("image", [IMAGE[:10], IMAGE[:1, :1]])
def test_callisto_is_recognised_by_content(tmp_path, name, image):
    block = only_block(write_callisto(tmp_path / name, image).rename(tmp_path / "misnamed.npy"))
    np.testing.assert_array_equal(block.data, image.T[None, None], strict=True)
    np.testing.assert_array_equal(block.freqs, 1.2e9 - 1e6 * np.arange(len(image)))
    assert block.flags is None


def test_callisto_channels_are_levelled_but_carriers_and_dead_lines_show(tmp_path):
    rng = np.random.default_rng(0)
    gains = np.linspace(100, 130, 40) + rng.normal(size=40)
    image = np.rint(gains[:, None] + 0.6 * rng.normal(size=(40, 500))).astype(np.uint8)
    image[10] += 30
    image[20, 100:120] += 30
    image[30] = image[:, 300:400] = 0
    data = only_block(write_callisto(tmp_path / "a.fit", image)).data[0, 0].T
    np.testing.assert_array_equal(np.isnan(data), image == 0)
    excess = data - np.nanmedian(data)
    assert np.ptp(np.nanmean(np.delete(excess, [10, 20, 30], 0), 1)) < 0.3
    assert np.nanmin(excess[10]) > 20
    assert excess[20, 100:120].min() > 20


def test_m9703a_is_the_difference_of_its_phases(tmp_path):
    arrays = {"P/Phase0": IMAGE, "P/Phase1": IMAGE[::-1], "FREQUENCY": np.arange(20.0), "RFI/Phase0": IMAGE * 2.0}
    path = write_hdf5(tmp_path / "a.h5", arrays)
    np.testing.assert_array_equal(only_block(path).data[0, 0], (IMAGE[::-1].astype(int) - IMAGE).T)
    np.testing.assert_array_equal(read_hide_rfi(path), IMAGE.T * 2.0)


def test_seek_brings_its_mask(tmp_path):
    path = write_hdf5(tmp_path / "a.h5", {"data": IMAGE * 1.0, "mask": IMAGE > 200, "frequencies": np.arange(20.0)})
    block = only_block(path)
    np.testing.assert_array_equal(block.flags[0, 0], IMAGE.T > 200)
    assert block.freqs[3] == 3e6
    with pytest.raises(RfijaxError, match="no RFI/Phase0"):
        read_hide_rfi(path)


@pytest.mark.parametrize(
    ("name", "shape", "megahertz"),
    [
        ("bleien/HIMap_20150505_110000_02.fit.gz", (3593, 200), (1260, 980)),
        ("bleien/SKYMAP_20141121_200000_01.fit.gz", (3600, 200), (1256.06, 980)),
        ("bleien/BIR_20110607_062400_10.fit", (3600, 200), (91.81, 20)),
        ("hide/TEST_MP_PXX_20160321_090000.h5", (150, 276), (990.5, 1259.07)),
    ],
)
def test_real_files(shared_data, name, shape, megahertz):
    block = only_block(shared_data / name)
    assert block.data.shape == (1, 1, *shape)
    np.testing.assert_allclose(block.freqs[[0, -1]] / 1e6, megahertz, atol=0.01)


@given(st.lists(st.integers(1, 4), min_size=2, max_size=5), st.integers(1, 100), st.sampled_from("CF"))
def test_npy_blocks_cover_the_array_and_its_mask(tmp_path_factory, shape, limit, order):
    folder = tmp_path_factory.mktemp("npy")
    data = np.arange(np.prod(shape), dtype=">f4").reshape(shape, order=order)
    np.save(folder / "a.npy", data)
    np.save(folder / "mask.npy", data % 3 == 0)
    with open_observation(folder / "a.npy") as observation, open_mask(folder / "mask.npy", observation) as read:
        blocks = list(observation.blocks(limit))
        for block in blocks:
            assert block.data.size <= max(limit, shape[-2] * shape[-1])
            np.testing.assert_array_equal(read(block), block.data % 3 == 0)
    np.testing.assert_array_equal(np.concatenate([block.data for block in blocks]).reshape(shape), data)


def test_unfit_masks_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", IMAGE)
    np.save(tmp_path / "turned.npy", IMAGE.T > 0)
    with h5py.File(write_hdf5(tmp_path / "future.h5", {"mask": IMAGE > 0}), "a") as file:
        file.attrs["format_version"] = 2
    causes = {"turned.npy": "of shape", "a.npy": "no bool", "future.h5": "upgrade", "absent.h5": "No such file"}
    with open_observation(tmp_path / "a.npy") as observation:
        for name, cause in causes.items():
            with pytest.raises(RfijaxError, match=f"{name}: .*{cause}"), open_mask(tmp_path / name, observation):
                pass


@pytest.mark.parametrize("name", ["a.fit", "a.fit.gz", "a.h5", "a.npy"])
def test_a_file_cut_anywhere_is_refused_in_one_line(tmp_path, name):
    path = tmp_path / name
    if name == "a.npy":
        np.save(path, IMAGE)
    elif name == "a.h5":
        write_hdf5(path, {"P/Phase0": IMAGE, "P/Phase1": IMAGE, "FREQUENCY": np.arange(20.0)})
    else:
        write_callisto(path, IMAGE)
    content = path.read_bytes()
    # The end of a FITS file is padding.
    for length in [*range(0, len(content) - 400, 211), 9, 2880]:
        path.write_bytes(content[:length])
        with pytest.raises(RfijaxError, match=rf"^{re.escape(str(path))}: .+\Z") as raised:
            only_block(path)
        assert length < 2880 or "truncated" in str(raised.value)


@pytest.mark.parametrize(("good", "bad"), [(b"TFORM2  = '", b"TFORM2  = ?"), (b"NAXIS1  =", b"NAXIS?  =")])
def test_a_damaged_header_is_refused(tmp_path, good, bad):
    path = write_callisto(tmp_path / "a.fit", IMAGE)
    path.write_bytes(path.read_bytes().replace(good, bad))
    with pytest.raises(RfijaxError, match=r"a\.fit: is damaged"):
        only_block(path)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_pickles_are_never_loaded(tmp_path):
    payload = Touch(tmp_path / "ran")
    np.save(tmp_path / "a.npy", np.array([[payload]]))
    (tmp_path / "b.npy").write_bytes(pickle.dumps(payload))
    for name, cause in {"a.npy": "Python objects", "b.npy": "unknown format"}.items():
        with pytest.raises(RfijaxError, match=cause):
            only_block(tmp_path / name)
    assert not payload.path.exists()


@pytest.mark.parametrize(
    ("array", "cause"),
    [(np.ones(5), "must have axes"), (np.ones((0, 5)), "no samples"), (np.array([["a"]]), "not real or complex")],
)
def test_arrays_that_are_not_waterfalls(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(RfijaxError, match=cause):
        only_block(tmp_path / "a.npy")


def test_gzipped_files_of_other_formats_say_so(tmp_path):
    np.save(tmp_path / "a.npy", IMAGE)
    (tmp_path / "a.gz").write_bytes(gzip.compress((tmp_path / "a.npy").read_bytes()))
    with pytest.raises(RfijaxError, match="gunzip"):
        only_block(tmp_path / "a.gz")

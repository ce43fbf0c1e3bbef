"""The pickled benchmark files."""

import pickle
import tracemalloc

import numpy as np
import pytest

from rfijax.datasets import loading
from rfijax.datasets.dataset import SPLITS
from rfijax.datasets.pickled_arrays import read_arrays
from rfijax.errors import RfijaxError


def dumped(tmp_path, value, protocol=4):
    path = tmp_path / "set.pkl"
    path.write_bytes(pickle.dumps(value, protocol))
    return path


@pytest.mark.parametrize("protocol", range(6))
def test_arrays_are_read_as_pickle_reads_them(tmp_path, protocol):
    base = np.random.default_rng(0).normal(size=(3, 50, 70))
    arrays = [base, base > 0, base.astype(">f2"), base.T, base.transpose(1, 0, 2), base[:, ::9] * 1j, base[:0], base]
    for found, expected in zip(read_arrays(dumped(tmp_path, arrays, protocol)), arrays, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_the_module_names_of_numpy_1_are_known(tmp_path):
    path = dumped(tmp_path, (np.arange(5),), 3)
    path.write_bytes(path.read_bytes().replace(b"numpy._core", b"numpy.core"))
    np.testing.assert_array_equal(read_arrays(path)[0], np.arange(5))


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_large_arrays_are_not_copied_into_memory(tmp_path, protocol):
    path = dumped(tmp_path, [np.ones(2**20)], protocol)
    tracemalloc.start()
    (array,) = read_arrays(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert array.sum() == 2**20 and peak < array.nbytes / 20


def test_a_pickle_that_would_call_something_is_refused_and_nothing_runs(tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    with pytest.raises(RfijaxError, match=r"set\.pkl: .* refers to _?io\.open"):
        read_arrays(dumped(tmp_path, [Toucher()]))
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("value", [[np.array([None])], [np.array(["a"])], {"a": np.ones(2)}, [1], 3, np.ones(2)])
def test_other_contents_are_refused(tmp_path, value):
    with pytest.raises(RfijaxError, match="not a whole pickled list of arrays"):
        read_arrays(dumped(tmp_path, value))


def test_a_file_cut_anywhere_is_refused(tmp_path):
    path = dumped(tmp_path, [np.ones(40), np.ones(3, bool)])
    whole = path.read_bytes()
    for size in range(0, len(whole), 7):
        path.write_bytes(whole[:size])
        with pytest.raises(RfijaxError, match=r"set\.pkl"):
            read_arrays(path)


@pytest.mark.parametrize(("name", "dtype"), [("hera", np.float16), ("lofar", np.float32)])
def test_test_images_repeats_and_empty_images_leave_the_training_split(tmp_path, name, dtype):
    def images(*numbers):
        return (np.reshape(numbers, (-1, 1, 1, 1)) * np.ones((1, 8, 8, 1))).astype(dtype)

    train, test = images(1, 2, 9, 0, 3, 8, 4, 1), images(8, 9, 7)
    train[1, 4, 4] = np.inf
    path = dumped(tmp_path, [train, train > 2, test, test > 8])
    splits = [list(loading.load(name, split, path=path, times=8, channels=8)) for split in SPLITS]
    assert [[x.data[0, 0] for x in split] for split in splits] == [[1, 2, 3], [4], [8, 9, 7]]
    assert [[x.truth.all() for x in split] for split in splits] == [[False, False, True], [True], [False, True, False]]
    assert np.argwhere(splits[0][1].missing).tolist() == [[4, 4]]


def test_arrays_of_other_shapes_are_refused(tmp_path):
    with pytest.raises(RfijaxError, match="two pairs of images and masks"):
        loading.load("hera", "train", path=dumped(tmp_path, [np.ones((2, 4, 4))] * 4))

"""The data sets made from telescope files."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rfijax
from bench.files.search import write_filterbank
from rfijax.datasets import loading, tiles
from rfijax.datasets.dataset import SPLITS, Record
from rfijax.datasets.paths import find_observations
from rfijax.errors import RfijaxError
from rfijax.formats.plain import npy
from rfijax.formats.pulsar import search
from tests.formats.samples import Threshold, grid_rows, write_hdf5, write_ms


def write_seek(path, data, mask, descending=False):
    order = slice(None, None, -1 if descending else 1)
    with h5py.File(path, "w") as file:
        file["data"], file["mask"] = data.T[order], mask.T[order]
        file["frequencies"] = np.linspace(1000, 1200, data.shape[1])[order]


def write_m9703a(path, data, megahertz):
    with h5py.File(path, "w") as file:
        file["P/Phase1"], file["P/Phase0"] = data.T, np.zeros(data.T.shape)
        file["FREQUENCY"] = (960 + (len(megahertz) - 1) * 800 / 16383 - megahertz)[::-1]


def numbered(folder, count):
    """Files whose samples are 100 x the file's number, plus the time step's, counted from 1."""
    folder.mkdir(exist_ok=True)
    for number in range(count):
        data = np.broadcast_to(100.0 * number + np.arange(1, 11)[:, None], (10, 4))
        write_seek(folder / f"{number:02}.h5", data, data % 2 == 0)
    return folder


def values(split, **options):
    return sorted({int(x) for data, missing, _ in loading.load("files", split, **options) for x in data[~missing]})


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 5), st.integers(1, 5), st.integers(0, 99))
def test_tiles_hold_each_present_sample_once_with_its_label(height, width, times, channels, seed):
    data = np.arange(2.0 * height * width).reshape(2, height, width)
    missing = np.random.default_rng(seed).random(data.shape) < 0.5
    found = []
    for tile in tiles.cut(Record(data, missing, (data % 3 == 0,)), times, channels):
        assert tile.data.shape == (times, channels) and tile.data.dtype == np.float32 and not tile.missing.all()
        assert (tile.truths[0] == (tile.data % 3 == 0))[~tile.missing].all()
        found += tile.data[~tile.missing].tolist()
    assert sorted(found) == data[~missing].tolist()


@pytest.mark.parametrize("name", ["files", "bleien"])
@pytest.mark.parametrize("descending", [False, True])
def test_flags_are_labels_and_only_lost_samples_are_missing(tmp_path, name, descending):
    rng = np.random.default_rng(0)
    data, mask = rng.normal(size=(12, 10)), rng.random((12, 10)) < 0.3
    data[3], data[5, 2] = 0, np.nan
    lost = np.isnan(data) | (data == 0)
    write_seek(tmp_path / "a.h5", data, mask, descending)
    (example,) = loading.load(name, "train", path=tmp_path, validation_share=0, test_share=0, times=16, channels=10)
    np.testing.assert_allclose(example.data[:12], np.where(lost, 0, data), rtol=1e-6)
    np.testing.assert_array_equal(example.missing, np.pad(lost, ((0, 4), (0, 0)), constant_values=True))
    np.testing.assert_array_equal(example.truth, np.pad(mask & ~lost, ((0, 4), (0, 0))))


def test_with_mask_files_elsewhere_the_files_own_flags_are_missing(tmp_path):
    folder = numbered(tmp_path / "in", 1)
    labels = np.random.default_rng(0).random((10, 4)) < 0.5
    np.save(tmp_path / "00.h5.labels.npy", labels.T)
    options = {"labels": ".labels.npy", "mask_dir": tmp_path, "validation_share": 0, "test_share": 0}
    (example,) = loading.load("files", "all", path=folder, times=10, channels=4, **options)
    assert example.missing[1::2].all() and not example.missing[::2].any()
    np.testing.assert_array_equal(example.truth[::2], labels[::2])


def test_a_folder_is_split_by_file_and_its_other_contents_are_ignored(tmp_path, caplog):
    numbered(tmp_path, 10)
    for other in ("notes.txt", "00.h5.mask.h5", ".hidden"):
        (tmp_path / other).write_text("not an observation")
    numbers = [sorted({x // 100 for x in values(split, path=tmp_path)}) for split in SPLITS]
    assert numbers == [[0, 1, 2, 3, 4, 5, 6], [7], [8, 9]]
    assert "too few files" not in caplog.text


@pytest.mark.parametrize(
    ("count", "expected"), [(1, [range(1, 8), [8], [9, 10]]), (2, [range(1, 10), [10], range(101, 111)])]
)
def test_too_few_files_are_split_in_time_and_the_user_is_told(tmp_path, caplog, count, expected):
    numbered(tmp_path, count)
    assert [values(split, path=tmp_path) for split in SPLITS] == list(map(list, expected))
    assert "stretches of time" in caplog.text


def unprepared(**options):
    """The first value of each tile, for each split."""
    splits = loading.configure("files", **options).splits()
    return [[int(tile.data[0, 0].real) for tile in splits[split]] for split in SPLITS]


def write_stack(path, data):
    np.save(path, data)
    np.save(f"{path}.mask.npy", data < 0)
    return {"path": path, "labels": ".mask.npy"}


def test_the_windows_of_a_scan_stay_in_one_split(tmp_path):
    def rows(scan, window):
        return grid_rows(SCAN_NUMBER=scan, DATA_DESC_ID=window, DATA=np.full((8, 2), scan + 0j))

    path = write_ms(tmp_path / "a.ms", [row for scan in (1, 2, 3) for w in (0, 1) for row in rows(scan, w)], (8, 8))
    assert unprepared(path=path) == [[1] * 12, [2] * 12, [3] * 12]


def test_short_waterfalls_are_held_out_whole(tmp_path):
    options = write_stack(tmp_path / "a.npy", np.arange(1, 11)[:, None, None] * np.ones((18, 4)))
    assert unprepared(**options) == [[1, 2, 3, 4, 5, 6, 7], [8], [9, 10]]


def test_a_limited_number_of_tiles_is_spread_over_the_files(tmp_path):
    train, validation, test = unprepared(path=numbered(tmp_path, 60), times=1, channels=4, max_tiles=42)
    assert [value // 100 for value in train] == sorted([*range(0, 42, 2)] * 2)
    assert len({value % 100 for value in train}) >= 8
    assert (len(validation), len(test)) == (11, 11)


@pytest.mark.parametrize("shape", [(5000, 4, 4), (20_000, 4)])
def test_a_limited_number_of_tiles_reads_only_the_start_of_a_large_file(tmp_path, monkeypatch, shape):
    options = write_stack(tmp_path / "a.npy", np.arange(1.0, 80_001).reshape(shape))
    reads, map_array = [], npy.map_array
    monkeypatch.setattr(npy, "map_array", lambda path: reads.append(path) or map_array(path))
    train, validation, test = unprepared(**options, times=4, channels=4, max_tiles=8)
    assert (len(train), len(validation), len(test)) == (8, 2, 2)
    assert len({*train, *validation, *test}) == 12 and max(test) < 2500 and len(reads) < 30


def test_files_named_for_testing_are_never_trained_on(tmp_path):
    options = {"path": f"{numbered(tmp_path, 4)}/*.h5", "test_path": [tmp_path / "00.h5"]}
    assert [sorted({x // 100 for x in values(split, **options)}) for split in SPLITS] == [[1, 2], [3], [0]]
    with pytest.raises(RfijaxError, match="also in test_path"):
        values("train", path=tmp_path, test_path=tmp_path)


def test_files_that_cannot_be_used_are_named(tmp_path):
    def refused(words, **options):
        with pytest.raises(RfijaxError, match=words):
            loading.load("files", "train", **options)

    refused("absent: no such file", path=tmp_path / "absent")
    refused("holds no observation", path=tmp_path)
    np.save(tmp_path / "a.npy", np.ones((4, 4)))
    refused("a.npy: holds no flags", path=tmp_path)
    refused("a.npy.mask.h5 does not exist", path=tmp_path, labels=".mask.h5")
    np.save(tmp_path / "b.npy", np.ones((4, 4), complex))
    for name in "ab":
        np.save(tmp_path / f"{name}.npy.mask.npy", np.ones((4, 4), bool))
    refused("b.npy: holds no real data", path=tmp_path, labels=".mask.npy")
    (tmp_path / "b.npy").write_text("something else")
    refused("b.npy: unknown format", path=tmp_path, labels=".mask.npy")


def test_raw_bleien_files_are_reduced_and_labelled_by_sumthreshold(tmp_path):
    megahertz = np.linspace(960.1, 1300.1, 1701)
    data = np.random.default_rng(0).normal(100, 1, (64, 1701))
    data[20:24, 400:500] += 20
    write_m9703a(tmp_path / "raw.h5", data, megahertz)
    options = {"validation_share": 0, "test_share": 0, "times": 64, "channels": 67, "reduce": True}
    (example,) = loading.load("bleien", "train", path=tmp_path, **options)
    np.testing.assert_allclose(example.data, data[:, 150:1490].reshape(64, 67, 20).mean(-1), rtol=1e-6)
    np.testing.assert_array_equal(example.truth, rfijax.flag(example.data, method="sumthreshold"))
    assert example.truth[20:24, 13:17].all() and example.truth.mean() < 0.1


@pytest.mark.parametrize("truth", ["paper", "1sigma"])
def test_genuine_hide_files_give_the_papers_tiles(shared_data, truth):
    (example,) = loading.load("hide", "test", path=shared_data / "hide", validation_share=0, truth=truth)
    with h5py.File(shared_data / "hide" / "TEST_MP_PXX_20160321_090000.h5") as file:
        data, rfi = file["P/Phase1"][:], file["RFI/Phase0"][:]
    threshold = 500 if truth == "paper" else (data - rfi).std(1, keepdims=True)
    np.testing.assert_allclose(example.data, data[:256, :128].T, rtol=1e-6)
    np.testing.assert_array_equal(example.truth, (np.abs(rfi) >= threshold)[:256, :128].T)


def test_what_rfijax_leaves_in_a_folder_is_no_observation(tmp_path):
    files = ["a.fil", "b.fit.gz", "c.ms/table.dat", "lone.flagged.uvh5"]
    others = ["a.flagged.fil", "b.flagged.fit.gz", "c.flagged.ms/table.dat", "c.ms.flagversions/flags.1/table.dat"]
    others += ["a.fil.mask.h5", "a.fil.mask.npy", "a.fil.report.html", "a_rfifind.mask", "a_rfifind.stats"]
    for name in [*files, *others, "c.flags.h5", "runs/mine/run.json", "runs/mine/model.npz"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    expected = [tmp_path / name.removesuffix("/table.dat") for name in files]
    assert find_observations(tmp_path) == find_observations(sorted(tmp_path.glob("[a-l]*"))) == expected
    assert len(find_observations(tmp_path / "*.flagged.*")) == 4


def whole(path, **options):
    options = {"labels": ".mask.h5", "validation_share": 0, "test_share": 0} | options
    return loading.in_memory("files", path=path, **options)["train"]


def test_a_data_set_in_memory_equals_the_prepared_one(tmp_path):
    options = {"path": numbered(tmp_path, 3), "times": 8, "channels": 4}
    prepared = {split: list(source) for split, source in loading.load_splits("files", **options).items()}
    np.testing.assert_equal(loading.in_memory("files", **options), prepared)


def test_a_file_is_read_with_the_array_and_axes_that_its_mask_was_made_for(tmp_path):
    data = np.random.default_rng(0).uniform(1, 120, (6, 4)).astype(np.float32)
    path = write_hdf5(tmp_path / "a.h5", {"power": data.T, "other": np.ones((4, 6))})
    rfijax.flag_file(path, method=Threshold(), array="power", axes="freq,time")
    (example,) = whole(path, times=6, channels=4)
    np.testing.assert_equal((example.data, example.truth), (data, data > 100))


def test_rows_that_the_flagger_never_saw_are_not_taken_for_clean(tmp_path):
    path = write_ms(tmp_path / "a.ms", grid_rows(SCAN_NUMBER=1) + grid_rows(SCAN_NUMBER=2))
    rfijax.flag_file(path, method=Threshold(), scans=2, output=tmp_path)
    examples = whole(path)
    assert len(examples) == 6 and all(truth[np.abs(data) > 100].all() for data, _, truth in examples)


def test_search_data_in_many_blocks_keep_their_labels_and_the_mask_is_checked_once(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "PIECE_SAMPLES", 1)
    digits = np.random.default_rng(0).integers(1, 120, (4096, 1, 8), np.uint8)
    path = write_filterbank(tmp_path / "a.fil", digits, 8)
    rfijax.flag_file(path, method=Threshold(), flag_impulses=True, protect_hydrogen=False)
    checks, fingerprint = [], search.SearchData.fingerprint
    monkeypatch.setattr(search.SearchData, "fingerprint", lambda self: checks.append(self) or fingerprint(self))
    splits = loading.in_memory("files", path=path, labels=".mask.h5", channels=8)
    shares = [sum((~example.missing).sum() for example in splits[split]) / digits.size for split in SPLITS]
    assert shares == pytest.approx([0.7, 0.1, 0.2], abs=0.01) and len(checks) == len(SPLITS)
    assert all((truth == (data > 100)).all() for split in SPLITS for data, _, truth in splits[split])


def test_a_dishes_copies_are_left_out_with_their_originals(tmp_path):
    for name in ("day/a.fits", "day/b.fits", "day/flagged/a.fits", "day/flagged/day/b.fits", "day/flagged/lone.fits"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in find_observations(tmp_path)] == ["a.fits", "b.fits", "lone.fits"]

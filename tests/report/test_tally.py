import collections
import dataclasses
import json
import math
import tracemalloc
import types
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rfijax
from rfijax.cli.main import main
from rfijax.formats import Block, open_observation
from rfijax.formats.placement import Region
from rfijax.report import array_mean
from rfijax.report import tally as tallies
from rfijax.report.counts import Totals, margins
from rfijax.report.summary import Kept
from rfijax.report.tally import Tally
from tests.formats.samples import cells, grid_rows, write_ms

COUNTS = ("samples", "flagged_before", "flagged_after")


def tally_of(path, mask_of, *limits):
    with open_observation(path) as observation:
        tally = Tally(observation)
        for block in observation.blocks(*limits):
            tally.add(block, mask_of(block))
        return tally.report()


def loud(block):
    return (np.abs(block.data) > 100) | (False if block.flags is None else block.flags)


def made_up(shape):
    """An observation of [batch, pol, time, freq] whose blocks the test makes."""
    stacks = [types.SimpleNamespace(place=Region.whole(shape, "bptf"))]
    fields = {"format": "made up", "column": "DATA", "antennas": {}, "shapes": {"mask": shape}, "stacks": stacks}
    return types.SimpleNamespace(path=Path("made up"), samples=math.prod(shape), **fields)


def keyed(table, *keys):
    return dict(zip(zip(*keys, strict=True), map(list, zip(*map(table.get, COUNTS), strict=True)), strict=True))


@pytest.mark.parametrize("limits", [(), (1, 10**6), (1, 40), (10**6, 40)], ids=["whole", "apart", "cut", "cut batches"])
def test_counts_equal_those_made_row_by_row(tmp_path, limits):
    rng = np.random.default_rng(0)
    pairs = ((0, 0), (0, 2), (2, 5), (5, 0), (5, 2))
    rows = [
        {**row, "TIME": row["TIME"] + 100 * scan + 0.25 * (row["ANTENNA1"] == 2), "FLAG_ROW": rng.random() < 0.1}
        for scan in (7, 3)
        for window in (0, 1)
        for row in grid_rows(6, pairs, SCAN_NUMBER=scan, DATA_DESC_ID=window)
        if rng.random() < 0.85
    ]
    rows += rows[:3]
    rng.shuffle(rows)
    path = write_ms(tmp_path / "a.ms", rows, channels=(8, 3))

    expected = collections.defaultdict(lambda: collections.defaultdict(lambda: np.zeros(3, int)))
    start = min(row["TIME"] for row in rows)
    for row, data, flags in zip(rows, cells(path, "DATA"), cells(path, "FLAG"), strict=True):
        pair = tuple(sorted((row["ANTENNA1"], row["ANTENNA2"])))
        for (channel, _), value in np.ndenumerate(data):
            before = flags[channel, _] or row["FLAG_ROW"]
            keys = [("time", (row["TIME"] - start,)), ("scan", (row["SCAN_NUMBER"],)), ("baseline", pair), ("all", ())]
            keys += [("channel", (1e8 * (2 - row["DATA_DESC_ID"]) + 1e5 * channel,))]
            for topic, key in keys + [("antenna", (number,)) for number in set(pair)]:
                expected[topic][key] += (1, before, before or abs(value) > 100)

    found = json.loads(tally_of(path, loud, *limits).as_json())
    times, scans, antennas, baselines = (found[f"by_{topic}"] for topic in ("time", "scan", "antenna", "baseline"))
    assert {
        "all": {(): [found[name] for name in COUNTS]},
        "channel": {k: v for window in found["by_channel"] for k, v in keyed(window, window["frequency_hz"]).items()},
        "time": keyed(times, times["time"]),
        "scan": keyed(scans, scans["number"]),
        "antenna": keyed(antennas, antennas["number"]),
        "baseline": keyed(baselines, baselines["antenna1"], baselines["antenna2"]),
    } == {topic: {key: counts.tolist() for key, counts in table.items()} for topic, table in expected.items()}
    assert scans["name"] == ["scan 3", "scan 7"]
    assert sorted(window["name"] for window in found["by_channel"]) == ["window 0", "window 1"]
    shares = np.divide(antennas["flagged_after"], antennas["samples"])
    assert antennas["percent_after"] == pytest.approx(100 * shares, abs=1e-4)


@given(st.tuples(st.integers(1, 3), st.sampled_from([1, 4, 300]), st.integers(1, 200), st.integers(1, 300)), st.data())
def test_narrow_sums_do_not_overflow(shape, data):
    shape = (*shape[:2], shape[2] if shape[1] < 300 else 2, shape[3])
    rng = np.random.default_rng(0)
    flags = rng.random(shape) < data.draw(st.sampled_from([0.3, 1.0]))
    present = rng.random(shape[::2]) < data.draw(st.sampled_from([0.8, 1.0]))
    by_spectrum, by_channel = margins(flags, present)
    flags = flags & present[:, None, :, None]
    assert (by_spectrum == flags.sum((1, 3))).all()
    assert (by_channel == flags.sum((0, 1, 2))).all()


@given(st.lists(st.integers(-3000, 3000), min_size=1, max_size=120), st.integers(1, 9))
def test_bins_are_the_narrowest_that_fit_in_whatever_pieces_keys_come(numbers, parts):
    keys = np.array(numbers) * 0.3
    totals = Totals(10)
    for part in np.array_split(keys, parts):
        totals.add(part, np.ones((len(part), 3), np.int64))
    bins = next(bins for bins in (keys, *(keys // 2.0**power for power in range(-2, 12))) if len(set(bins)) <= 10)
    assert totals.keys.tolist() == [keys[bins == label].min() for label in np.unique(bins)]
    assert totals.counts[:, 0].tolist() == np.unique(bins, return_counts=True)[1].tolist()


def test_a_file_without_times_or_frequencies_is_counted_by_step_and_channel(tmp_path):
    data = 1000.0 * (np.random.default_rng(1).random((2, 3, 50, 7)) < 0.2)
    np.save(tmp_path / "a.npy", data)
    report = tally_of(tmp_path / "a.npy", loud, 1, 100)
    assert (report.by_time["unit"], report.by_time["time"].tolist()) == ("step", list(range(50)))
    assert (report.by_time["flagged_after"] == (data > 0).sum((0, 1, 3))).all()
    assert (report.by_channel[0]["flagged_after"] == (data > 0).sum((0, 1, 2))).all()
    assert report.by_channel[0]["frequency_hz"] is None
    assert (report.flagged_before, len(report.by_antenna), len(report.by_scan)) == (0, 0, 0)


def test_memory_does_not_grow_with_the_length():
    steps, count = 2**15, 24
    mask = np.zeros((1, 1, steps, 4), bool)
    mask[..., 1] = True
    tally, held = Tally(made_up((1, 1, steps * count, 4))), []
    tracemalloc.start()
    for start in range(0, steps * count, steps):
        place = Region((slice(0, 1), slice(0, 1), slice(start, start + steps), slice(0, 4)), "bptf")
        tally.add(Block(mask.view(np.uint8), None, None, "", place, times=(start + np.arange(steps))[None] / 1e4), mask)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(held[count // 2 :]) < 1.1 * max(held[: count // 2])
    times = tally.report().by_time
    assert tallies.MAX_TIMES // 2 <= len(times) <= tallies.MAX_TIMES
    assert times["samples"].sum() == 4 * steps * count
    assert (times["percent_after"] == 25).all()


def test_drifting_windows_share_counts_past_the_limit(monkeypatch):
    monkeypatch.setattr(tallies, "MAX_CHANNELS", 16)
    mask = np.ones((1, 1, 2, 8), bool)
    tally = Tally(made_up(mask.shape))
    block = Block(mask.view(np.uint8), None, None, "", Region.whole(mask.shape, "bptf"))
    for start in (1e9, 2e9, 2e9 + 3, 1e9 - 5, 3e9):
        tally.add(dataclasses.replace(block, freqs=start + 100 * np.arange(8)), mask)
    windows = [(w["frequency_hz"][0], w["drift_hz"], w["samples"][0]) for w in tally.report().by_channel]
    assert windows == [(1e9, 5, 4), (2e9, 3, 4), (3e9, 0, 2)]


@pytest.mark.parametrize("limits", [(), (1, 10**6), (1, 7 * 1030)], ids=["whole", "apart", "cut"])
def test_a_picture_holds_the_means_of_the_whole_waterfall(tmp_path, limits):
    data = np.random.default_rng(2).uniform(0, 110, (2, 330, 1030)).astype(np.float32)
    data[1, 100:140] = 200
    data[1, 3, 4] = np.nan
    np.save(tmp_path / "a.npy", data)
    worst = tally_of(tmp_path / "a.npy", loud, *limits).waterfalls["worst"]

    def means(values):
        pixels = np.ma.masked_invalid(np.pad(values, ((0, 0), (0, 2)), constant_values=np.nan)).reshape(165, 2, 344, 3)
        return pixels.mean((1, 3)).filled(np.nan)

    np.testing.assert_allclose(worst.data, means(data[1]), rtol=1e-5)
    np.testing.assert_allclose(worst.kept, means(np.where(data[1] > 100, np.nan, data[1])), rtol=1e-5)
    np.testing.assert_allclose(worst.after, means(1.0 * (data[1] > 100)), rtol=1e-5)
    assert worst.times.tolist() == list(range(0, 330, 2))
    assert worst.counts.tolist() == [330 * 1030, 0, (data[1] > 100).sum()]


@pytest.mark.parametrize("batch", [1, 5, 40])
def test_the_worst_and_a_typical_baseline_are_shown_but_no_dead_one(batch):
    shares = np.random.default_rng(3).permutation(np.r_[np.linspace(0.02, 0.2, 29), 0.7, np.ones(10)])
    mask = np.broadcast_to(np.linspace(0, 1, 200, False) < shares[:, None, None, None], (40, 2, 3, 200))
    flags = mask & (shares == 1)[:, None, None, None]
    pairs = np.stack([np.zeros(40, int), np.arange(40)], 1)
    tally = Tally(made_up(mask.shape))
    for place in Region.whole(mask.shape, "bptf").split(batch, 3):
        part = place.index[0]
        tally.add(Block(1.0 * mask[part], flags[part], None, "", place, baselines=pairs[part]), mask[part])
    shown = {reason: shares[picture.baseline[1]] for reason, picture in tally.report().waterfalls.items()}
    assert shown == {"worst": 0.7, "typical": pytest.approx(0.11, abs=0.025)}


def interleaved(observation, steps, batch):
    """Blocks as a survey gives them: segment by segment, then window by window, a few baselines at a time."""
    edges = [*range(0, observation.stacks[0].place.shape[2], steps), observation.stacks[0].place.shape[2]]
    for parts in zip(*(stack.place.during(edges) for stack in observation.stacks), strict=True):
        for stack, (_, place) in zip(observation.stacks, parts, strict=True):
            yield from map(stack.read, reversed(list(place.split(batch, steps))))


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    path = tmp_path_factory.mktemp("windows") / "a.ms"
    assert main(["simulate", str(path), "--scene=s_band", "--antennas=5", "--times=40", "--channels=64"]) == 0
    return path


@pytest.mark.parametrize("batch", [3, 10])
def test_interleaved_segments_give_the_same_counts_and_whole_pictures(windows, batch):
    whole = tally_of(windows, loud)
    with open_observation(windows) as observation:
        tally = Tally(observation)
        for block in interleaved(observation, 16, batch):
            tally.add(block, loud(block))
        blocks = {block.label: block for block in observation.blocks()}
    report = tally.report()
    found, expected = (json.loads(one.as_json()) for one in (report, whole))
    assert all(found[key] == expected[key] for key in expected if key.startswith("by_"))
    assert set(report.waterfalls) == {"worst", "typical"}
    for picture in report.waterfalls.values():
        block = blocks[picture.label]
        index = block.baselines.tolist().index(list(picture.baseline))
        np.testing.assert_allclose(picture.data, np.abs(block.data[index, 0]), rtol=1e-5)
        assert picture.counts.tolist() == [block.data[index].size, 0, loud(block)[index].sum()]

    amplitudes = np.concatenate([np.abs(block.data[:, 0]) for block in blocks.values()], -1)
    kept = np.ma.masked_greater(amplitudes, 100).mean(0).filled(np.nan)
    np.testing.assert_allclose(report.array_mean.data, amplitudes.mean(0), rtol=1e-5)
    np.testing.assert_allclose(report.array_mean.kept, kept, rtol=1e-5)


def test_the_mean_over_baselines_merges_pixels_as_the_file_outgrows_them(windows, monkeypatch):
    fine = tally_of(windows, loud).array_mean
    monkeypatch.setattr(array_mean, "ROWS", 12)
    monkeypatch.setattr(array_mean, "COLUMNS", 20)
    coarse = tally_of(windows, loud, 1, 7 * 4 * 64).array_mean
    assert 6 <= len(coarse.times) <= 12 and 20 <= len(coarse.freqs) <= 40
    rows, columns = np.searchsorted(fine.times, coarse.times), np.searchsorted(fine.freqs, coarse.freqs)
    means = [[pixel.mean() for pixel in np.split(row, columns[1:], 1)] for row in np.split(fine.data, rows[1:])]
    np.testing.assert_allclose(coarse.data, means, rtol=1e-5)


def test_the_report_says_what_is_left(windows):
    unflagged = rfijax.report_file(windows)
    assert "kept channels are still" in str(unflagged)
    content = json.loads(rfijax.report_file(windows, mask=f"{windows}.truth.h5").as_json())
    (spectrum,) = content["rms"]
    radio = np.abs(np.array(spectrum["frequency_hz"]) - 2338.75e6).argmin()
    assert spectrum["rms_before"][radio] > 2 * (spectrum["rms_after"][radio] or 0)
    assert spectrum["rms_before"][-20] == spectrum["rms_after"][-20] > 10 * spectrum["noise"][-20]
    assert content["far_above_noise"] == content["bad_antennas"] == []
    assert any(stretch.low < 2338.75e6 < stretch.high for stretch in unflagged.left.far)


def test_the_report_names_what_the_flagger_kept():
    report = Tally(made_up((1, 1, 2, 8))).report(kept=[Kept("line", (1.42e9, 1.421e9), None)])
    assert "kept as sky: line, 1420 to 1421 MHz" in str(report)
    assert json.loads(report.as_json())["kept"] == [
        {"kind": "line", "hertz": [1.42e9, 1.421e9], "seconds": None, "channels": None, "steps": None}
    ]

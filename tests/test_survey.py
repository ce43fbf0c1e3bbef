"""The two passes over a scan, with a method and a surveyor whose results are easy to foresee."""

import itertools
import json
import types

import h5py
import numpy as np
import pytest
from astropy.io import fits
from casacore import tables

import rfijax
from rfijax.flagging import pauses, segments
from rfijax.formats.casa.tables import Reader
from rfijax.methods import methods
from rfijax.pipeline import budget
from tests.formats.samples import Threshold, cells, grid_rows, write_ms

PAIRS = list(itertools.combinations(range(4), 2))
LINE, CARRIER = 2, 5  # channels


class Surveying(Threshold):
    bytes_per_sample, fixed_bytes, surveys = 10, 0, True

    def detect(self, data, missing, sensitivity, context):
        return super().detect(data, missing, sensitivity)


class Mean:
    """Flags where the mean over the baselines exceeds 3, and calls one channel a line."""

    most_steps = 16

    def __init__(self):
        self.concluded = []

    def summarise(self, data, missing, context):
        return zip(np.where(missing, 0, data.real).sum(1), (~missing).sum(1), strict=True)

    def conclude(self, totals, contexts):
        self.concluded.append(([total.tobytes() for total, _ in totals], contexts))
        lines = [np.arange(total.shape[1]) == LINE for total, _ in totals]
        found = [(total > 3 * count) & ~line for (total, count), line in zip(totals, lines, strict=True)]
        return [types.SimpleNamespace(lines=x, found=y) for x, y in zip(lines, found, strict=True)]

    def detect(self, data, missing, sensitivity, context):
        return np.broadcast_to(context.findings.found, (len(data), 1, *data.shape[2:]))


@pytest.fixture
def surveyor(monkeypatch):
    mean = Mean()
    monkeypatch.setattr(methods, "surveyor", lambda is_complex: mean if is_complex else None)
    return mean


def scan(baselines=6, pols=2, steps=40, channels=8):
    """A bright steady line, and a faint carrier from step 20 on."""
    data = np.random.default_rng(0).normal(size=(baselines, pols, steps, channels, 2)).astype("f4").view("c8")[..., 0]
    data[..., LINE] += 500
    data[:, :, 20:, CARRIER] += 6
    return data


def expected(shape):
    mask = np.zeros(shape, bool)
    mask[..., 20:, CARRIER] = True
    return mask


def write(path, data, windows=1, pairs=PAIRS):
    """`data` [baseline, pol, time, freq] in each window. The windows are stored in descending order."""
    rows = [row for window in range(windows) for row in grid_rows(data.shape[2], pairs, DATA_DESC_ID=window)]
    write_ms(path, rows, (data.shape[3],) * windows, data.shape[1])
    stored = np.tile(data.transpose(2, 0, 3, 1).reshape(-1, data.shape[3], data.shape[1]), (windows, 1, 1))
    with tables.table(str(path), readonly=False, ack=False) as ms:
        ms.putcol("DATA", stored)
        ms.putcol("FLAG", np.zeros(stored.shape, bool))
        # Not level, or it would be a drift scan.
        ms.putcol("UVW", np.outer([row["ANTENNA2"] - row["ANTENNA1"] for row in rows], [8.0, 0, 6]))
    return path


def by_baseline(stored):
    """[window, baseline, pol, time, freq] from the rows of a set of 40 steps."""
    return np.reshape(stored, (-1, 40, len(PAIRS), *np.shape(stored)[1:])).transpose(0, 2, 4, 1, 3)


def test_a_set_is_surveyed_in_segments_with_its_windows_side_by_side(tmp_path, surveyor):
    path = write(tmp_path / "a.ms", scan(), windows=2)
    summary = rfijax.flag_file(path, method=Surveying())
    mask = by_baseline(cells(path, "FLAG"))
    assert mask[..., LINE].mean() < 0.05  # the gate opens now and then by chance
    np.testing.assert_array_equal(np.delete(mask, LINE, -1), np.delete(expected(mask.shape), LINE, -1))
    assert summary.samples == mask.size
    assert [(line.hertz, line.seconds) for line in summary.kept] == [((x, x), (0, 39)) for x in (100.2e6, 200.2e6)]
    assert "keeps lines (the default for visibilities" in str(summary)
    assert "kept: line, 100.2 MHz, 0 to 39 s" in str(summary)
    assert [len(contexts[0].times) for _, contexts in surveyor.concluded] == [13, 13, 14]
    low, high = surveyor.concluded[0][1]
    assert (low.freqs[0], high.freqs[0], low.kind, low.keep) == (1e8, 2e8, "visibilities", {"lines"})
    assert low.lengths.tolist() == [10, 20, 30, 10, 20, 10]


@pytest.mark.parametrize(("block", "held", "workers"), [(1, 0, 1), (1, 500, 4), (700, 10**6, 3)])
def test_neither_the_totals_nor_the_mask_depend_on_the_budget(tmp_path, monkeypatch, surveyor, block, held, workers):
    def run():
        with h5py.File(rfijax.flag_file(path, method=Surveying(), output=tmp_path / "mask.h5").output) as file:
            return file["mask"][()]

    monkeypatch.setattr(segments, "MOST_SURVEYED", 4)
    path = write(tmp_path / "a.ms", scan(), windows=2)
    whole = run()
    monkeypatch.setattr(budget, "plan", lambda *_, **__: budget.Budget(block, 1, workers, 1, held))
    np.testing.assert_array_equal(run(), whole)
    totals = [totals for totals, _ in surveyor.concluded]
    assert sorted(totals[:3]) == sorted(totals[3:])


def test_a_segment_that_fits_in_memory_is_read_once(tmp_path, monkeypatch, surveyor):
    path, rows, read = write(tmp_path / "a.ms", scan(pols=1)), [], Reader.read
    monkeypatch.setattr(segments, "MOST_SURVEYED", 4)
    monkeypatch.setattr(Reader, "read", lambda *x: (x[1] == "DATA" and rows.extend(x[2].tolist())) or read(*x))
    rfijax.flag_file(path, method=Surveying(), dry_run=True)
    assert sorted(rows) == list(range(40 * len(PAIRS)))


def test_an_array_gets_the_mask_that_its_file_gets(tmp_path, surveyor):
    data = scan()
    rfijax.flag_file(path := write(tmp_path / "a.ms", data), method=Surveying())
    (wanted,) = by_baseline(cells(path, "FLAG"))
    twice = np.stack([data, data]).transpose(2, 0, 1, 3, 4)[..., ::-1]
    mask = rfijax.flag(twice, method=Surveying(), freqs=2e8 - np.arange(8), pol_axis=0, baseline_axis=2)
    np.testing.assert_array_equal(mask[..., ::-1].transpose(1, 2, 0, 3, 4), [wanted, wanted])


def test_lines_are_kept_from_the_method_unless_they_burst_or_are_not_wanted(surveyor):
    data = scan()
    data[0, :, 7, LINE] += 1000
    options = {"method": Surveying(), "pol_axis": 1, "baseline_axis": 0, "freqs": 1e8 + 1e5 * np.arange(8)}
    kept = rfijax.flag(data, **options)[..., LINE]
    assert kept[0, :, 7].all() and kept.mean() < 0.05
    assert rfijax.flag(data / 100, keep=(), **options)[..., LINE].all()
    protected = rfijax.flag(data, keep=(), protect="100.15:100.55MHz", **options)
    assert protected[:, :, 27:].mean() < 0.02


def test_static_ranges_and_flags_are_left_out_of_the_survey(tmp_path, surveyor):
    data = scan()
    data[0, :, :, 0] = 90
    flags = np.abs(data) == 90
    assert not rfijax.flag(data, flags=flags, method=Surveying(), pol_axis=1, baseline_axis=0)[1:, ..., 0].any()
    rfijax.flag_file(write(tmp_path / "a.ms", data), method=Surveying(), static="100MHz")
    assert not np.frombuffer(surveyor.concluded[-1][0][0], "f4").reshape(-1, 8)[:, 0].any()


def test_a_failing_survey_ends_the_run(tmp_path, surveyor):
    def fail(*_):
        raise MemoryError

    surveyor.summarise = fail
    with pytest.raises(rfijax.RfijaxError, match="out of memory"):
        rfijax.flag_file(write(tmp_path / "a.ms", scan()), method=Surveying(), dry_run=True)


def test_other_methods_see_whole_scans(tmp_path, surveyor):
    rfijax.flag_file(write(tmp_path / "a.ms", scan()), method=(method := Threshold()))
    assert [data.shape for data, _ in method.seen] == [(6, 2, 40, 8)]
    assert not surveyor.concluded


@pytest.mark.parametrize(
    ("steps", "channels", "lengths"),
    [(64, 1024, {64}), (65, 1024, {32, 33}), (128, 2**15, {32}), (40, 2**20, {20}), (31, 2**20, {31})],
)
def test_segments_are_even_and_bounded(steps, channels, lengths):
    stack = types.SimpleNamespace(place=types.SimpleNamespace(shape=(1, 4, steps, channels)))
    edges = segments.Scan([(stack, None)], None, types.SimpleNamespace(most_steps=64))._edges()
    assert (set(np.diff(edges)), edges[-1]) == (lengths, steps)


def test_the_choice_of_baselines_favours_short_ones_and_covers_the_antennas():
    places = np.random.default_rng(0).normal(size=(64, 2))
    pairs = np.array(list(itertools.combinations(range(64), 2)))
    lengths = np.linalg.norm(places[pairs[:, 0]] - places[pairs[:, 1]], axis=1)
    chosen = segments.choose(len(pairs), pairs, lengths)
    assert len(set(chosen)) == segments.MOST_SURVEYED
    assert 0.55 < np.mean(lengths[chosen] < np.median(lengths)) < 0.7
    assert lengths[chosen].max() > np.quantile(lengths, 0.95)
    uses = np.bincount(pairs[chosen].ravel(), minlength=64)
    assert 1 <= uses.min() <= uses.max() <= 6


@pytest.mark.parametrize(
    ("times", "edges"),
    [
        ([0, 8, 16, 3616, 3624], [0, 3, 5]),
        ([0, 8, 16, 48, 56], [0, 5]),
        ([0, 0.001, 0.002, 0.022], [0, 4]),
        ([0, 0.001, 2.0], [0, 2, 3]),
        ([5, 5, 5], [0, 3]),
        ([7], [0, 1]),
    ],
)
def test_only_a_long_pause_parts_a_scan(times, edges):
    assert pauses.edges(np.array(times, float), len(times)) == edges


@pytest.mark.parametrize("baseline_axis", [None, 0])
def test_the_stretches_between_pauses_are_flagged_apart(surveyor, baseline_axis):
    times, method = np.r_[0:10, 3600:3605], Surveying()
    rfijax.flag(scan(steps=15), times=times, method=method, pol_axis=1, baseline_axis=baseline_axis)
    assert [data.shape[2] for data, _ in method.seen] == [10, 5]


@pytest.mark.parametrize("method", [Threshold, Surveying])
def test_blank_polarisations_share_the_detections_but_are_not_flagged_for_their_zeros(tmp_path, surveyor, method):
    data = scan(pols=4) / 10
    data[:, 1:3] = 0
    data[0, 0, 3, 4] = 1000j
    data[1, :, 9] = 0
    data[2, 3] = 0  # a dead feed
    rfijax.flag_file(path := write(tmp_path / "a.ms", data), method=(used := method()))
    wanted = np.zeros(data.shape, bool)
    wanted[0, :, 3, 4] = wanted[1, :, 9] = wanted[2, 3] = True
    np.testing.assert_array_equal(by_baseline(cells(path, "FLAG"))[0], wanted)
    assert all(missing[:, 1:3].all() for _, missing in used.seen)


def test_a_bad_antenna_is_named_and_on_request_flagged_before_the_survey(tmp_path, surveyor):
    pairs = list(itertools.combinations(range(7), 2))
    data, is_bad = scan(len(pairs), channels=64, steps=16), np.isin(pairs, 3).any(1)
    data[is_bad] *= 8
    path = write(tmp_path / "a.ms", data, pairs=pairs)
    summary = rfijax.flag_file(path, method=Surveying(), dry_run=True)
    assert [(antenna.number, antenna.fault) for antenna in summary.bad_antennas] == [(3, "noisy")]
    assert "--flag_bad_antennas flags them" in str(summary)
    for redo in (False, True):
        summary = rfijax.flag_file(path, method=(method := Surveying()), flag_bad_antennas=True, redo=redo)
        assert (summary.flagged_before, summary.bad_antennas) == (0, ())
        assert "antennas flagged: 3 (noisy" in str(summary)
        np.testing.assert_array_equal(np.reshape(cells(path, "FLAG"), (16, len(pairs), -1)).all((0, 2)), is_bad)
        np.testing.assert_array_equal(method.seen[0][1].all((1, 2, 3)), is_bad)


def test_the_summary_says_what_a_method_left(tmp_path):
    data = scan(channels=64, steps=16)
    data[..., LINE] -= 470
    data[..., 30:40] += 20
    summary = rfijax.flag_file(write(tmp_path / "a.ms", data), method=Threshold(), dry_run=True)
    assert [(stretch.low, stretch.high) for stretch in summary.noisy] == [(103e6, 103.9e6)]
    assert [(line.hertz, line.seconds) for line in summary.kept] == [((100.2e6, 100.2e6), None)]
    assert "10 kept channels are still" in json.loads(summary.as_json())["warnings"][0]


def test_a_compressed_segment_is_unpacked_once_at_any_limit(tmp_path, monkeypatch, surveyor):
    path, rows, read = write(tmp_path / "a.ms", scan(pols=1)), [], Reader.read
    monkeypatch.setattr(budget, "plan", lambda *_, **__: budget.Budget(1, 1, 2, 1, 0))
    monkeypatch.setattr(Reader, "is_compressed", lambda *_: True)
    monkeypatch.setattr(Reader, "read", lambda *x: (x[1] == "DATA" and rows.append(len(x[2]))) or read(*x))
    rfijax.flag_file(path, method=Surveying(), dry_run=True)
    assert rows == [steps * len(PAIRS) for steps in (13, 13, 14)]


@pytest.mark.parametrize(("column", "lag", "surveys"), [("FDNUM", 0, 3), ("FDNUM", 100, 0), ("SUBREF_STATE", 0, 0)])
def test_only_beams_that_were_recorded_together_are_surveyed(tmp_path, monkeypatch, column, lag, surveys):
    mean, beam = Mean(), np.tile(np.arange(3), 40)
    monkeypatch.setattr(methods, "surveyor", lambda is_complex: None if is_complex else mean)
    columns = [
        fits.Column("DATA", "8E", array=scan(3, 1).real[:, 0].swapaxes(0, 1).reshape(-1, 8)),
        fits.Column("TIME", "D", array=np.arange(40).repeat(3) + lag * beam),
        fits.Column(column, "J", array=beam),
    ]
    fits.BinTableHDU.from_columns(columns, name="SINGLE DISH").writeto(path := tmp_path / "a.fits")
    with h5py.File(rfijax.flag_file(path, method=Surveying()).output) as file:
        assert file["mask"][60:, CARRIER].all() == bool(surveys)
    assert len(mean.concluded) == surveys


@pytest.mark.parametrize("turn", [0, 1e-4])
def test_a_drift_scan_is_not_surveyed_but_a_track_through_the_zenith_is(turn, tmp_path, surveyor):
    path = write(tmp_path / "a.ms", scan())
    with tables.table(str(path), readonly=False, ack=False) as ms:
        angle = turn * (ms.getcol("TIME") - ms.getcell("TIME", 0))
        ms.putcol("UVW", 20 * np.stack([np.cos(angle), 0 * angle, np.sin(angle)], 1))
    assert bool(rfijax.flag_file(path, method=Surveying(), dry_run=True).kept) == bool(turn)

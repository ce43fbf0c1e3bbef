"""Copies and masks as PRESTO reads them, by the rules of its psrfits.c, mask.c and backend_common.c."""

import struct

import numpy as np
import pytest
from astropy.io import fits

import rfijax
from bench.files.search import SAMPLE_TIME, digitised, write_filterbank, write_psrfits
from rfijax import RfijaxError
from rfijax.cli.main import main
from rfijax.formats import open_observation
from rfijax.formats.masks import create_mask, mask_path
from rfijax.formats.pulsar import search

LEVEL = 100.0  # in sigmas
DIGITS_A_SIGMA = {1: 0.625, 2: 1, 4: 2.5, 8: 16}


def masked(path, mask):
    with open_observation(path) as observation, create_mask(mask_path(path), observation, "given", {}) as write:
        stored = mask.reshape(observation.shapes["mask"])
        for block in observation.blocks():
            write(block.place, block.place.gather(stored))
    return path


def write_scaled(path, values, bits, **options):
    """`values` [row, time, pol, freq], with each row scaled to its own mean and spread, as a back end does."""
    offset, scale = values.mean(1, keepdims=True), values.std(1, keepdims=True) / DIGITS_A_SIGMA[bits]
    digits = np.floor((values - offset) / scale + 2 ** (bits - 1)).clip(0, 2**bits - 1).astype(np.uint8)
    cells = {"DAT_SCL": scale, "DAT_OFFS": offset}
    columns = {name: x.reshape(len(x), -1).astype("f4") for name, x in cells.items()} | options.pop("columns", {})
    return write_psrfits(path, digits, bits, columns=columns, **options)


def as_presto_reads(*paths):
    """[row, time, pol, freq]. A column is ignored if the first row of the first file has only its neutral value."""
    header, table = fits.getheader(paths[0], "SUBINT"), np.concatenate([fits.getdata(path) for path in paths])
    bits, shape = header["NBITS"], (len(table), -1, header["NPOL"], header["NCHAN"])
    digits = (np.unpackbits(table["DATA"]).reshape(-1, bits) @ 2 ** np.arange(bits)[::-1]).reshape(shape)
    scale, offset, weight = (
        table[name].reshape(len(table), 1, -1, shape[3]) if (table[name][0] != neutral).any() else neutral
        for name, neutral in (("DAT_SCL", 1), ("DAT_OFFS", 0), ("DAT_WTS", 1))
    )
    return ((digits - header["ZERO_OFF"]) * scale + offset) * weight


def noise(*shape):
    return LEVEL + np.random.default_rng(0).standard_normal(shape)


@pytest.mark.parametrize("strength", [0.8, 300])
@pytest.mark.parametrize(("bits", "steps"), [(1, 1024), (2, 128), (2, 1024), (4, 1024), (8, 128), (8, 2048)])
def test_a_burst_leaves_the_level_and_the_noise_of_clean_rows(tmp_path, monkeypatch, bits, steps, strength):
    monkeypatch.setattr(search, "PIECE_SAMPLES", 2**14)
    sky = noise(12, steps, 2, 16) + 10 * np.arange(16)
    mask = np.zeros(sky.shape, bool)
    # From the first row; from the middle of a row; and throughout, which brings in the weights.
    mask[:2, ..., 1:4] = mask[5, steps // 2 :, :, 6:14] = mask[6:9, ..., 6:14] = mask[..., 15] = True
    rfi = strength * np.random.default_rng(1).exponential(size=sky.shape) * mask
    clean = as_presto_reads(write_scaled(tmp_path / "clean", sky, bits))
    path = masked(write_scaled(tmp_path / "a", sky + rfi, bits), mask)
    old, new = as_presto_reads(path), as_presto_reads(rfijax.apply(path))

    assert not new[..., 15].any()
    for rows, channels in ((slice(0, 2), slice(1, 4)), (slice(6, 9), slice(6, 14))):
        after, wanted = ((x - LEVEL - 10 * np.arange(16))[rows, ..., channels] for x in (new, clean))
        assert after.mean() == pytest.approx(0, abs=0.1)
        assert after.std() == pytest.approx(wanted.std(), rel=0.06)
    untouched = np.broadcast_to(~mask.any(1, keepdims=True), mask.shape)
    np.testing.assert_array_equal(new[untouched], old[untouched])


def test_a_row_that_a_burst_inflated_gets_a_clean_scale_and_keeps_its_other_samples(tmp_path):
    sky = noise(5, 1024, 1, 8)
    mask = np.zeros(sky.shape, bool)
    mask[2, :600, :, 3] = mask[2, :10, :, 5] = True
    path = masked(write_scaled(tmp_path / "a", sky + 20 * mask, 8), mask)
    copy = rfijax.apply(path)
    old, new, scale = as_presto_reads(path), as_presto_reads(copy), fits.getdata(copy)["DAT_SCL"]
    assert scale[2, 3] == scale[1, 3] < fits.getdata(path)["DAT_SCL"][2, 3] / 5
    np.testing.assert_allclose(new[~mask], old[~mask], atol=scale[2, 3])
    np.testing.assert_array_equal(new[2, 10:, :, 5], old[2, 10:, :, 5])
    assert (new[2, :600, :, 3].mean(), new[2, :600, :, 3].std()) == pytest.approx((LEVEL, 1), abs=0.15)


def test_one_scale_may_serve_all_polarisations(tmp_path):
    mask = np.zeros((3, 512, 2, 8), bool)
    mask[1, ..., 2] = True
    columns = {name: np.where(mask[:, 0, 0], 50, 1).astype("f4") for name in ("DAT_SCL", "DAT_OFFS")}
    path = write_psrfits(tmp_path / "a", digitised(noise(*mask.shape) - LEVEL, 8), 8, columns=columns)
    new = as_presto_reads(rfijax.apply(masked(path, mask)))
    assert (new[mask].mean(), new[mask].std()) == pytest.approx((1, 16), abs=1.5)


def test_weights_that_presto_ignores_stay_ignored(tmp_path):
    mask, weights = np.zeros((3, 64, 1, 8), bool), np.ones((3, 8), np.float32)
    mask[..., 2], weights[1, 5] = True, 0
    path = masked(write_scaled(tmp_path / "a", noise(*mask.shape), 8, columns={"DAT_WTS": weights}), mask)
    assert np.abs(as_presto_reads(rfijax.apply(path)) - LEVEL).max() < 6


def test_a_weight_is_zero_only_if_every_file_has_lost_the_channel(tmp_path):
    mask = np.zeros((2, 2, 64, 1, 8), bool)
    mask[..., 2] = mask[0, ..., 5] = True
    for n in range(2):
        columns = {"OFFS_SUB": (2 * n + np.arange(2) + 0.5) * 64 * SAMPLE_TIME}
        masked(write_scaled(tmp_path / f"a_{n}.sf", noise(*mask.shape[1:]), 8, columns=columns), mask[n])
    assert main(["apply", str(tmp_path / "a_1.sf"), str(tmp_path / "a_0.sf")]) == 0
    new = as_presto_reads(*sorted(tmp_path.glob("*.flagged.sf")))
    assert not new[..., 2].any()
    assert np.abs(np.delete(new, 2, -1) - LEVEL).max() < 6


def blocks_masked(path, blocks, *, lag=0):
    """[block, freq]. prepdata has no `lag`; prepsubband and prepfold look up each block by the one before."""
    content = path.read_bytes()
    (duration,), (channels, intervals) = struct.unpack_from("<d", content, 24), struct.unpack_from("<2i", content, 48)
    numbers = iter(np.frombuffer(content, "<i4", offset=60).tolist())
    always, whole = ([next(numbers) for _ in range(next(numbers))] for _ in range(2))
    counts = [next(numbers) for _ in range(intervals)]
    lists = [list(range(n)) if n == channels else [next(numbers) for _ in range(n)] for n in counts]
    found = np.zeros((blocks, channels), bool)
    for block in range(blocks):
        start = max(block - lag, 0) * 2400 * SAMPLE_TIME
        low, high = (min(int(time / duration), intervals - 1) for time in (start, start + 2400 * SAMPLE_TIME))
        # The earlier interval's channels count only if some channel is masked throughout.
        found[block, lists[high] + (always + lists[low] if always else [])] = True
        found[block] |= low in whole or high in whole
    return found[:, ::-1]


def filterbank(path, mask, first_block=0, **keywords):
    digits = digitised(noise(len(mask), 1, 8) - LEVEL, 8)
    start = 60000 + first_block * 2400 * SAMPLE_TIME / 86400
    return masked(write_filterbank(path, digits, 8, tstart=start, **keywords), mask)


@pytest.mark.parametrize("always", [False, True])
def test_every_block_of_a_burst_is_masked(tmp_path, always):
    wanted = np.zeros((12, 8), bool)  # an interval has two blocks
    wanted[5, 1] = wanted[4:8, 2] = wanted[11, 3] = True
    wanted[:, 7] = always
    target = rfijax.apply(filterbank(tmp_path / "a.fil", wanted.repeat(2400, 0)), to="rfifind")
    assert (blocks_masked(target, 12) >= wanted).all()
    assert (blocks_masked(target, 12, lag=1) >= wanted).all()
    assert np.flatnonzero(blocks_masked(target, 12)[:, 1]).tolist() == [4, 5, 6][: 2 + always]


def test_consecutive_files_share_one_mask_and_other_observations_do_not(tmp_path, capsys):
    wanted = np.zeros((2, 12, 8), bool)
    wanted[0, 3, 1] = wanted[0, 10:, 2] = wanted[1, 5, 4] = True
    spans = {1: slice(0, 3), 2: slice(3, 6), 3: slice(8, 12)}  # with a gap, which PRESTO pads
    for beam, (n, span) in ((beam, item) for beam in range(2) for item in spans.items()):
        filterbank(tmp_path / f"beam{beam}_{n}.fil", wanted[beam, span].repeat(2400, 0), span.start)
    filterbank(tmp_path / "beam0_4.fil", np.zeros((2400, 8), bool), 12, source_name="another")
    filterbank(tmp_path / "beam1_4.fil", np.zeros((2400, 8), bool), 1000)
    assert main(["apply", "--to=rfifind", *map(str, sorted(tmp_path.glob("*.fil"), reverse=True))]) == 0
    assert f"beam0_3.fil (3 files): wrote {tmp_path}/beam0_1_rfifind.mask" in capsys.readouterr().out
    assert sorted(path.name[:7] for path in tmp_path.glob("*.mask")) == ["beam0_1", "beam0_4", "beam1_1", "beam1_4"]
    for beam in range(2):
        found = blocks_masked(tmp_path / f"beam{beam}_1_rfifind.mask", 12)
        assert (found >= wanted[beam]).all()
        assert np.array_equal(found[[*range(6), 10, 11]].any(0), wanted[beam].any(0))


def test_files_are_named_as_one_observation(tmp_path):
    mask = np.zeros((2400, 8), bool)
    starts = {"a": 0, "b": 9, "overlaps": 0.5, "late": 1000}
    paths = {name: filterbank(tmp_path / name, mask, start) for name, start in starts.items()}
    paths["retuned"] = filterbank(tmp_path / "retuned", mask, 1, fch1=800.0)
    assert main(["apply", "--to=rfifind", f"--output={tmp_path}/all.mask", str(paths["b"]), str(paths["a"])]) == 0
    assert blocks_masked(tmp_path / "all.mask", 10).all(1).tolist() == [False] * 2 + [True] * 7 + [False]
    assert rfijax.apply([paths["b"], paths["a"]], to="rfifind") == [tmp_path / "a_rfifind.mask"]
    for name, cause in {"overlaps": "overlap in time", "late": "too long after", "retuned": "differ in"}.items():
        with pytest.raises(RfijaxError, match=cause):
            rfijax.apply([paths["a"], paths[name]], to="rfifind", output=tmp_path / "other.mask")

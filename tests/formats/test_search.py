"""Reading filterbank and search-mode PSRFITS files."""

import struct

import numpy as np
import pytest
from astropy.io import fits

import rfijax
from bench.files.search import SAMPLE_TIME, WRITERS, digitised, write_filterbank, write_psrfits
from rfijax import RfijaxError
from rfijax.flagging.missing import find_missing
from rfijax.flagging.saturation import unsaturated
from rfijax.formats import open_mask, open_observation
from rfijax.formats.pulsar import search
from rfijax.formats.pulsar.packing import BITS, Packing


def noise(shape, bits, **options):
    return digitised(np.random.default_rng(0).standard_normal(shape), bits, **options)


def read(path, *limits):
    """[time, pol, freq], the file's own flags, and the first block."""
    with open_observation(path) as observation:
        blocks = list(observation.blocks(*limits))
    flags = [np.zeros(block.data.shape, bool) if block.flags is None else block.flags for block in blocks]
    return *(np.concatenate(x, 2)[0].swapaxes(0, 1) for x in ([block.data for block in blocks], flags)), blocks[0]


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(search, "PIECE_SAMPLES", 1)
    monkeypatch.setattr(search, "PIECE_SPECTRA", 16)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("bits", BITS)
@pytest.mark.parametrize(("pols", "channels"), [(1, 16), (2, 8), (1, 9)])
def test_filterbank_samples(tmp_path, small_pieces, bits, signed, pols, channels):
    digits = noise((56, pols, channels), bits, signed=signed)
    path = write_filterbank(tmp_path / "é 1.dat", digits, bits)
    digits = digits % 2**bits if bits < 8 else digits  # SIGPROC and PRESTO heed `signed` only from 8 bits
    for limits in [(), (1, 5 * pols * channels)]:
        np.testing.assert_array_equal(read(f"{path}/", *limits)[0], digits)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("bits", BITS)
@pytest.mark.parametrize("shape", [(7, 4, 4, 8), (2, 50, 1, 12)])
def test_psrfits_values(tmp_path, small_pieces, bits, signed, shape):
    digits = noise(shape, bits, signed=signed)
    scale, offset = np.random.default_rng(1).uniform(1, 2, (2, shape[0], 1, *shape[2:])).astype(np.float32)
    columns = {"DAT_SCL": scale.reshape(len(scale), -1), "DAT_OFFS": offset.reshape(len(scale), -1)}
    path = write_psrfits(tmp_path / "é 1.dat", digits, bits, columns=columns)
    expected = (digits - np.float64(fits.getval(path, "ZERO_OFF", 1))) * scale + offset
    for limits in [(), (1, 3 * shape[2] * shape[3])]:
        found = read(path, *limits)[0]
        np.testing.assert_allclose(found.reshape(shape), expected, atol=1e-6 * np.abs(digits).max() + 1e-6)


def test_the_sign_of_zero_off_is_dropped_as_presto_does(tmp_path):
    digits = noise((2, 8, 1, 8), 4)
    found = read(write_psrfits(tmp_path / "a", digits, 4, ZERO_OFF=-7.5))[0]
    np.testing.assert_array_equal(found.reshape(digits.shape), digits - 7.5)


def test_the_formats_pack_bits_in_opposite_orders():
    byte = np.array([0b00011011], np.uint8)
    assert Packing(2, np.dtype("u1")).unpack(byte).tolist() == [3, 2, 1, 0]
    assert Packing(2, np.dtype("u1"), high_first=True).unpack(byte).tolist() == [0, 1, 2, 3]
    assert Packing(2, np.dtype("i1"), high_first=True).unpack(byte).tolist() == [0, 1, -2, -1]


def test_filterbank_headers_as_others_write_them(tmp_path):
    digits = noise((20, 1, 4), 8)
    odd = {"npuls": struct.pack("<q", 7), "refdm": 0.0, "gain": 1.5, "beam": 5, "on": b"\1", "observer": "Zoë B"}
    odd |= {"remark": "", "rawdatafile": "HEADER_END", "source_name": "", "signed": b"\xff", "nifs": None}
    path = write_filterbank(tmp_path / "a", digits, 8, foff=2.0, nsamples=20, **odd)
    path.write_bytes(path.read_bytes() + b"abc")
    data, _, block = read(path)
    np.testing.assert_array_equal(data, digits)
    np.testing.assert_array_equal(block.freqs, [1400e6, 1402e6, 1404e6, 1406e6])
    np.testing.assert_allclose(block.times, np.arange(20)[None] * SAMPLE_TIME)

    table = b"".join(b"\x08\0\0\0fchannel" + struct.pack("<d", mhz) for mhz in (5, 4, 2, 1))
    path = write_filterbank(tmp_path / "b", digits, 8, fch1=None, foff=None, FREQUENCY_START=table, FREQUENCY_END=b"")
    np.testing.assert_array_equal(read(path)[2].freqs, [5e6, 4e6, 2e6, 1e6])


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"data_type": 2}, "a time series"),
        ({"nbits": 12}, "nbits as 12"),
        ({"nchans": 0}, "0 channels"),
        ({"nchans": 2**31 - 1}, "truncated"),
        ({"nsamples": 21}, "truncated"),
        ({"junk": bytes(30)}, "damaged, or too long, after 'junk'"),
    ],
)
def test_bad_filterbanks(tmp_path, keywords, cause):
    with pytest.raises(RfijaxError, match=cause):
        read(write_filterbank(tmp_path / "a", noise((20, 1, 4), 8), 8, **keywords))


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"primary": {"OBS_MODE": "PSR"}}, "fold-mode"),
        ({"primary": {"OBS_MODE": ""}, "NBIN": 256}, "fold-mode"),
        ({"NAXIS2": 10**12}, "truncated"),
        ({"NCHAN": 10**12}, "but DATA holds 80"),
        ({"NSBLK": "*"}, "gives NSBLK as '\\*'"),
        ({"columns": {"DAT_SCL": np.ones((2, 3), np.float32)}}, "DAT_SCL does not hold"),
    ],
)
def test_bad_psrfits(tmp_path, keywords, cause):
    with pytest.raises(RfijaxError, match=cause):
        read(write_psrfits(tmp_path / "a", noise((2, 20, 1, 4), 8), 8, **keywords))


def test_psrfits_weights_padding_and_dropped_rows(tmp_path):
    weights = np.full((3, 4), 0.5, np.float32)
    weights[1, 2] = 0
    columns = {"DAT_WTS": weights, "DAT_SCL": None, "OFFS_SUB": np.array([0.5, 1.5, 3.5]) * 10 * SAMPLE_TIME}
    digits = noise((3, 10, 2, 4), 8)
    data, flags, block = read(write_psrfits(tmp_path / "a", digits, 8, columns=columns, NSTOT=27, ZERO_OFF="*"))
    expected = np.zeros((30, 2, 4), bool)
    expected[10:20, :, 2] = expected[27:] = True
    np.testing.assert_array_equal(flags, expected)
    np.testing.assert_array_equal(data, digits.reshape(30, 2, 4))
    np.testing.assert_allclose(block.times[0] / SAMPLE_TIME, np.r_[0:20, 30:40])


@pytest.mark.parametrize("bits", [1, 2, 8])
def test_only_constant_lines_of_psrfits_digits_are_missing(tmp_path, bits):
    digits = noise((1, 128, 1, 64), bits)
    digits[0, 20:40, 0, 5] = digits[0, 7] = digits[..., 9] = 0
    data = read(write_psrfits(tmp_path / "a", digits, bits, ZERO_OFF=0))[0][:, 0]
    expected = np.zeros(data.shape, bool)
    expected[7] = expected[:, 9] = True
    np.testing.assert_array_equal(find_missing(data), expected)


def test_undeclared_signed_products(tmp_path):
    values = noise((2, 32, 4, 8), 8, signed=True).astype(int)
    values[:, :, :2] += 128
    path = write_psrfits(tmp_path / "a", values.astype(np.uint8), 8, ZERO_OFF=0)
    np.testing.assert_allclose(read(path)[0].reshape(values.shape), values, atol=1e-20)


@pytest.mark.parametrize("write", [write_filterbank, write_psrfits])
def test_long_saturated_runs_are_raised_unless_most_channels_have_them(tmp_path, write):
    def raised(name):
        block = read(write(tmp_path / name, digits if write is write_psrfits else digits[0], 2))[2]
        return np.argwhere(unsaturated(block.data, block.digitiser) > block.data).tolist()

    digits = noise((1, 512, 1, 64), 2)
    digits[0, 99:121, 0, 3] = [0, *[3] * 20, 0]
    assert raised("narrow") == [[0, 0, t, 3] for t in range(100, 120)]
    digits[0, 100:120] = 3
    assert raised("wide") == []


@pytest.mark.parametrize("size", [1, 511, 513, 767, 769, 1025, 5000, 512 * 600 + 1, 10**7 + 3])
def test_pieces_are_alike_and_never_short(size):
    lengths = [span.stop - span.start for span in search._cut(size, 512)]
    assert sum(lengths) == size
    assert len(set(lengths[:-1])) <= 1
    assert min(size, 256) <= min(lengths) <= max(lengths) <= 768


@pytest.mark.parametrize("label", WRITERS)
def test_the_benchmark_files_open(tmp_path, label):
    with open_observation(WRITERS[label](tmp_path, 1)) as observation:
        assert sum(block.data.size for block in observation.blocks()) == np.prod(observation.shapes["mask"])


@pytest.mark.parametrize(("write", "shape"), [(write_filterbank, (64, 2, 32)), (write_psrfits, (2, 32, 2, 32))])
def test_masks_are_laid_out_as_the_data(tmp_path, small_pieces, write, shape):
    digits = noise(shape, 8)
    digits.reshape(64, 2, 32)[37, 1, 20] = 255
    path = write(tmp_path / "a", digits, 8)
    summary = rfijax.flag_file(path, method="sigma_clip")
    with open_observation(path) as observation, open_mask(summary.output, observation) as mask_of:
        assert observation.shapes == {"mask": shape}
        assert np.concatenate([mask_of(block) for block in observation.blocks()], 2)[0, :, 37, 20].all()
    assert summary.flagged_after < 0.02 * summary.samples


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("write", "shape"), [(write_filterbank, (16, 2, 8)), (write_psrfits, (2, 8, 2, 8))])
def test_damaged_files_give_blocks_or_one_line(tmp_path, write, shape):
    path, rng = tmp_path / "a", np.random.default_rng(0)
    whole = np.frombuffer(write(path, noise(shape, 4), 4).read_bytes(), np.uint8)
    telling = np.flatnonzero((whole != ord(" ")) & ((whole != 0) | (write is write_filterbank)))
    causes = []
    for _ in range(150):
        damaged = whole[: rng.integers(len(whole)) if rng.random() < 0.2 else None].copy()
        damaged.put(rng.choice(telling, 2), rng.choice([*b"0129-*.\0\x7f\xff"], 2), mode="clip")
        path.write_bytes(damaged)
        try:
            read(path)
        except RfijaxError as error:
            causes.append(str(error))
    assert 10 < len(causes) < 140
    assert not [cause for cause in causes if "\n" in cause or "is damaged: " in cause]


@pytest.mark.parametrize(
    ("name", "shape", "megahertz"),
    [
        ("28.fil", (5120, 1, 336), (1465, 1130)),
        ("parkes_2bit.fil", (4096, 1, 832), (4030, 706)),
        ("parkes_4bit.fil", (4096, 1, 832), (4030, 706)),
        ("parkes_4bit.sf", (4096, 4, 416), (4028, 708)),
        ("test_4pol.fits", (200, 4, 512), (1780, 981.5625)),
    ],
)
def test_real_files(shared_data, name, shape, megahertz):
    data, flags, block = read(shared_data / "pulsar" / name)
    assert data.shape == shape
    assert not flags.any()
    np.testing.assert_allclose(block.freqs[[0, -1]] / 1e6, megahertz)
    if name == "test_4pol.fits":
        assert np.nanmax(np.abs(data[:, 1:]).mean(0)) < 20

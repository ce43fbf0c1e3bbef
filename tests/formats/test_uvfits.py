import h5py
import numpy as np
import pytest
from astropy.io import fits

import rfijax
from bench.files import uv
from rfijax.errors import RfijaxError
from rfijax.formats import open_observation
from tests.formats.samples import Threshold
from tests.formats.uv_samples import blocks, damaged, rows, stored, write_random_mask, write_uvfits

DATES, FIRST, SECOND = rows()
LATE = np.repeat([0, 0, 1, 1, 1, 1], 4)
BANDS = {"DEC": 1, "RA": 1, "IF": 3, "FREQ": 40, "STOKES": 4}
VARIANTS = {
    "plain": {},
    "three IFs": {"axes": BANDS},
    "IF inside FREQ": {"axes": {"FREQ": 5, "IF": 3, "STOKES": 2}},
    "STOKES outside FREQ": {"axes": {"RA": 1, "IF": 2, "STOKES": 2, "FREQ": 5}},
    "FREQ alone, no tables": {"axes": {"FREQ": 7}, "tables": []},
    "doubles": {"bits": -64},
    "scaled floats": {"cards": {"BSCALE": 4.0, "BZERO": 1.0}},
    "16 bits": {"bits": 16, "cards": {"BSCALE": 0.25, "BZERO": 3.0, "BLANK": -32768}},
    "32 bits": {"bits": 32, "cards": {"BSCALE": -0.5}},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a café.uvfits"


def groups(path):
    """The scaled data, read apart from rfijax."""
    header = fits.getheader(path)
    dtype = f">{'i' if header['BITPIX'] > 0 else 'f'}{abs(header['BITPIX']) // 8}"
    shape = [header[f"NAXIS{n}"] for n in range(header["NAXIS"], 1, -1)]
    record = [("parameters", dtype, header["PCOUNT"]), ("data", dtype, shape)]
    cells = np.fromfile(path, record, header["GCOUNT"], offset=len(header.tostring()))["data"]
    return cells * header.get("BSCALE", 1) + header.get("BZERO", 0)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_is_read_and_written(path, variant):
    data, flags = write_uvfits(path, **VARIANTS[variant])
    for limits in ((), (1, 30)):
        np.testing.assert_equal(stored(path, *limits), (data, flags))
    np.testing.assert_allclose(blocks(path)[0].times[0], np.arange(6) * 8, atol=1e-3)
    mask, expected = write_random_mask(path), groups(path)
    expected[mask, 2] = -np.abs(expected[mask, 2])
    copy = rfijax.apply(path)
    np.testing.assert_array_equal(groups(copy), expected)
    old, new = (np.fromfile(file, np.uint8) for file in (path, copy))
    assert 0 < (old != new).sum() <= 4 * (mask & ~flags).sum()


@pytest.mark.parametrize(("sidebands", "signs"), [([-1, -1], [-1, -1]), ([1, 1], [-1, -1]), ([-1, 1], [-1, 1])])
def test_widths_that_casacore_wrote_without_their_sign(path, sidebands, signs):
    columns = {"FRQSEL": [1], "IF FREQ": [[0.0, 1e7]], "CH WIDTH": [[1e5, 1e5]], "SIDEBAND": [sidebands]}
    table = uv.table("AIPS FQ", {name: np.array(values) for name, values in columns.items()})
    write_uvfits(path, {"IF": 2, "FREQ": 5, "STOKES": 2}, cards={"CDELT4": -1e5}, tables=[table])
    steps = {block.freqs[0]: block.freqs[1] - block.freqs[0] for block in blocks(path)}
    assert steps == {1e8: signs[0] * 1e5, 1.1e8: signs[1] * 1e5}


def test_without_weights_flags_become_nan(path):
    data, flags = write_uvfits(path, weights=False)
    np.testing.assert_equal(stored(path), (data, flags))
    mask = write_random_mask(path)
    np.testing.assert_array_equal(np.isnan(groups(rfijax.apply(path))).all(-1), mask)


@pytest.mark.parametrize(("weights", "cause"), [(False, "no weights"), (True, "no weight of zero")])
def test_integers_that_cannot_hold_flags_are_refused(path, weights, cause):
    write_uvfits(path, bits=16, weights=weights)
    path.write_bytes(path.read_bytes().replace(b"EPOCH   =               2000.0", b"BZERO   =              40000.0"))
    write_random_mask(path)
    with pytest.raises(RfijaxError, match=cause):
        rfijax.apply(path)
    assert len(list(path.parent.iterdir())) == 2


def test_blank_integers_are_not_numbers(path):
    data, _ = write_uvfits(path, bits=16, cards={"BLANK": 50})
    np.testing.assert_array_equal(np.isnan(stored(path)[0]), (data.real == 50) | (data.imag == 50))


@pytest.mark.parametrize(
    ("parameters", "offset"),
    [
        ({"BASELINE": 256 * FIRST + SECOND + 0.01 * LATE}, 0),
        ({"BASELINE": 2048 * (FIRST + 300) + SECOND + 300 + 65536 + 0.01 * LATE}, 300),
        ({"BASELINE": None, "ANTENNA1": FIRST + 3000, "ANTENNA2": SECOND + 3000, "SUBARRAY": 1 + LATE}, 3000),
    ],
)
def test_baselines_and_subarrays(path, parameters, offset):
    write_uvfits(path, parameters=parameters, bits=-64 if offset == 300 else -32)
    early, late = blocks(path, autos=False)
    assert (early.data.shape[2], late.data.shape[2]) == (2, 4)
    assert (late.baselines - offset).tolist() == [[1, 2], [1, 3], [2, 3]]


def test_each_subarray_has_its_antennas_and_reference_frequency(path):
    tables = [uv.antenna_table(3), uv.antenna_table(3, "B", EXTVER=2, FREQ=uv.FIRST_HZ + 5e6)]
    write_uvfits(path, parameters={"BASELINE": 256 * FIRST + SECOND + 0.01 * LATE}, tables=tables)
    (block,) = blocks(path, antennas="B3")
    assert (block.data.shape[::2], block.freqs[0]) == ((2, 4), 105e6)


def test_a_split_date_keeps_its_precision(path):
    coarse = np.float32(DATES - uv.START + 3000)
    parameters = {"DATE": coarse, "DATE ": (DATES - uv.START + 3000 - coarse) / 2}
    write_uvfits(path, parameters=parameters, cards={"PSCAL3": 2.0, "PZERO1": uv.START - 3000})
    with open_observation(path) as observation:
        np.testing.assert_allclose(observation.dates, DATES, rtol=0, atol=1e-8)


def test_frequencies_come_from_the_set_up_the_if_and_the_source(path):
    setups = uv.frequency_table([[0, 1e7, 2e7], [5e8, 6e8, 7e8]], [[1e3, 1e3, 1e3], [2e3, -4e3, 2e3]])
    sources = uv.table("AIPS SU", {"ID. NO.": [2, 5], "SOURCE": ["cal", "M31"], "FREQOFF": [[0.0] * 3, [1, 20, 3]]})
    parameters = {"FREQSEL": 1 + LATE, "SOURCE": 2 + 3 * LATE}
    write_uvfits(path, BANDS, parameters=parameters, cards={"CRPIX4": 11.0}, tables=[setups, sources])
    (block,) = blocks(path, fields="m31", windows="IF2", autos=False)
    assert block.label == "field 5, scan 2, window 4"
    np.testing.assert_array_equal(block.freqs, 1e8 + 6e8 + 20 - 4e3 * (np.arange(40) - 10))


@pytest.mark.parametrize(("last", "lengths"), [(24, [2, 4]), (99, [6])])
def test_the_index_table_gives_scans_unless_it_is_stale(path, last, lengths):
    write_uvfits(path, tables=[uv.table("AIPS NX", {"START VIS": [1, 9], "END VIS": [8, last]})])
    assert [block.data.shape[2] for block in blocks(path, autos=False)] == lengths


def flag_table(*entries, **cards):
    """Each entry gives the columns in which it differs from one that flags everything."""
    forms = {"SOURCE": "J", "SUBARRAY": "J", "FREQ ID": "J", "ANTS": "2J", "TIME RANGE": "2E", "IFS": "2J"}
    forms |= {"CHANS": "2J", "PFLAGS": "4X"}
    usual = {"J": 0, "2J": (0, 0), "2E": (0, 0), "4X": (1, 1, 1, 1)}
    columns = [
        fits.Column(name, form, array=np.array([entry.get(name, usual[form]) for entry in entries]))
        for name, form in forms.items()
    ]
    return fits.BinTableHDU.from_columns(columns, fits.Header(cards), name="AIPS FG")


DAYS = DATES - 2458999.5  # since the midnight that starts 30 May 2020
ALL = slice(None)


@pytest.mark.parametrize(
    ("entry", "where"),
    [
        ({"ANTS": (2, 0)}, [(FIRST == 2) | (SECOND == 2)]),
        ({"ANTS": (3, 1), "IFS": (2, 2)}, [(FIRST == 1) & (SECOND == 3), 1]),
        ({"ANTS": (1, 1), "IFS": (2, 0)}, [SECOND == 1, slice(1, None)]),
        ({"TIME RANGE": (DAYS[4], DAYS[4])}, [slice(4, 8)]),
        ({"TIME RANGE": (DAYS[8], 999), "CHANS": (3, 5)}, [slice(8, None), ALL, slice(2, 5)]),
        ({"SOURCE": 5, "CHANS": (38, 0), "PFLAGS": (0, 1, 0, 1)}, [LATE == 1, ALL, slice(37, None), slice(1, 4, 2)]),
        ({"SUBARRAY": 1, "FREQ ID": 7}, [LATE == 0]),  # the rows name no set-up
        ({"SOURCE": 9}, [slice(0)]),
    ],
)
def test_the_latest_flag_table_adds_to_the_weights(path, entry, where):
    tables = [uv.antenna_table(3), uv.frequency_table([[0, 1e7, 2e7]], [[1e3] * 3])]
    tables += [flag_table(entry, {"ANTS": (8, 9)}, EXTVER=2), flag_table({}, EXTVER=1)]
    parameters = {"SOURCE": 2 + 3 * LATE, "BASELINE": 256 * FIRST + SECOND + 0.01 * LATE}
    _, flags = write_uvfits(path, BANDS, parameters=parameters, tables=tables)
    flags[:, 0, 0][tuple(where)] = True
    for limits in ((), (1, 200)):
        np.testing.assert_array_equal(stored(path, *limits)[1], flags)


@pytest.mark.parametrize(("date", "days"), [("2020-05-28T10:00:00", 2), ("20200529", 1), ("30/05/99", 7671), ("", 0)])
def test_a_flag_tables_times_count_from_the_reference_date(path, date, days):
    entry = {"TIME RANGE": (days + 0.7, days + 0.8), "PFLAGS": (0, 1, 0, 0)}
    _, flags = write_uvfits(path, cards={"DATE-OBS": date, "CRVAL3": -6.0}, tables=[flag_table(entry)])
    flags[..., 0] = True  # the data starts with YY, which has the second bit
    np.testing.assert_array_equal(stored(path)[1], flags)


def test_what_a_flag_table_lists_reaches_no_method_and_is_flagged_in_a_copy(path):
    write_uvfits(path, tables=[flag_table({"CHANS": (4, 4)})])
    rfijax.flag_file(path, method=(method := Threshold()))
    assert all(missing[..., 3].all() for _, missing in method.seen)
    assert (groups(rfijax.apply(path))[..., 3, :, 2] <= 0).all()


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ({"cards": {"GCOUNT": 10**15}}, "truncated"),
        ({"cards": {"NAXIS4": -3}}, "NAXIS4 is -3"),
        ({"cards": {"CTYPE4": "VELO"}}, "not COMPLEX and FREQ"),
        ({"cards": {"CRVAL4": "*"}}, r"CRVAL4 is '\*'"),
        ({"axes": {"RA": 2, "FREQ": 3}}, "axis 'RA' of length 2"),
        ({"axes": BANDS, "tables": []}, "no AIPS FQ table"),
        ({"parameters": {"BASELINE": None}}, "no BASELINE parameter"),
        ({"parameters": {"DATE": np.nan}}, "no valid DATE"),
        ({"tables": [uv.table("UV_DATA", {"FLUX": [1.0]})]}, "is FITS-IDI"),
        ({"tables": [uv.table("AIPS FG", {"ANTS": [1]})]}, "column ANTS does not hold 2 numbers"),
    ],
)
def test_a_bad_file_is_refused_when_it_is_opened(path, variant, cause):
    write_uvfits(path, **variant)
    with pytest.raises(RfijaxError, match=cause), open_observation(path):
        pass


def test_damage_gives_blocks_or_one_line(path):
    write_uvfits(path)
    causes = []
    for content in damaged(path.read_bytes(), 60):
        path.write_bytes(content)
        try:
            blocks(path)
        except RfijaxError as error:
            causes.append(str(error))
    assert len(causes) >= 15
    assert all(cause.startswith(f"{path}: ") and "\n" not in cause for cause in causes)


def test_flagging_and_applying(tmp_path):
    path = uv.write_uvfits(tmp_path, 1, bands=8)
    rfijax.flag_file(path, method=Threshold(), sensitivity=20, windows="IF3", autos=False)
    with h5py.File(tmp_path / f"{path.name}.mask.h5") as file:
        mask = file["mask"][()]
    assert np.unique(np.nonzero(mask)[3]).tolist() == [2]
    np.testing.assert_array_equal(fits.getdata(rfijax.apply(path)).data[..., 2] <= 0, mask)

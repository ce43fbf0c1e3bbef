"""What reaches a method besides the samples: `keep`, times, weights and the rest."""

import json

import h5py
import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.utils.masked import Masked
from casacore import tables

import rfijax
from rfijax import UsageError
from rfijax.cli import flag as command
from rfijax.formats import open_observation
from tests.formats import uv_samples
from tests.formats.samples import Threshold, grid_rows, write_callisto, write_ms

DATA = np.random.default_rng(0).normal(10, 1, (3, 6, 8))


class Listening(Threshold):
    bytes_per_sample, fixed_bytes, surveys = 10, 0, False

    def detect(self, data, missing, sensitivity, context):
        self.context = context
        return super().detect(data, missing, sensitivity)


def context_of(data=DATA, **options):
    rfijax.flag(data, method=(method := Listening()), **options)
    return method.context


def first_block(path):
    with open_observation(path) as observation:
        return next(observation.blocks())


@pytest.mark.parametrize(
    ("data", "options", "keep"),
    [
        (DATA, {}, {"lines", "pulses", "transits"}),
        (DATA, {"baseline_axis": 0}, {"lines", "transits"}),
        (1j * DATA, {"baseline_axis": 0}, {"lines"}),
        (DATA, {"keep": "Bursts, lines"}, {"lines", "bursts"}),
        (DATA, {"keep": ["pulses"]}, {"pulses"}),
        (DATA, {"keep": "none"}, set()),
        (DATA, {"keep": ()}, set()),
    ],
)
def test_what_an_array_keeps(data, options, keep):
    context = context_of(data, **options)
    assert (context.keep, context.keep_was_asked) == (keep, "keep" in options)


def test_the_context_is_in_the_order_and_units_that_a_method_expects():
    context = context_of(freqs=(8 - np.arange(8)) * units.kHz, times=np.arange(6) * units.min)
    assert (context.freqs.tolist(), context.times[1]) == (list(range(1000, 9000, 1000)), 60)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *(({"keep": keep}, "keep must be any of lines") for keep in ("line", "", "none,lines", 3, [1], True)),
        ({"times": np.arange(5)}, r"times must have shape \(6,\)"),
        ({"times": [0, 1, 2, 3, 4, np.nan]}, "finite"),
        ({"times": np.arange(6) * units.m}, "unit of time"),
        ({"baseline_axis": 1}, "before"),
        ({"baseline_axis": 0, "pol_axis": -3}, "must differ"),
        ({"freqs": np.linspace(1400, 1430, 8)}, "must be in Hz"),
    ],
)
def test_wrong_context_is_refused(options, cause):
    with pytest.raises(UsageError, match=cause):
        context_of(**options)


def test_to_leave_lines_out_drops_hydrogen_but_not_a_named_range():
    data, options = np.full((20, 3), 200.0) + DATA.ravel()[:60].reshape(20, 3), {"freqs": [1.3e9, 1.4204e9, 1.5e9]}
    assert not rfijax.flag(data, method=Threshold(), **options)[:, 1].all()
    mask = rfijax.flag(data, method=Threshold(), keep="none", protect="1290:1310MHz", **options)
    assert mask.all(0).tolist() == [False, True, True]


def test_the_masks_of_astropy_and_dask_count():
    import dask.array

    hidden = DATA > 11
    lazy = dask.array.ma.masked_array(dask.array.from_array(DATA, 2), hidden)
    for data in (Masked(DATA, hidden), Masked(DATA * units.Jy, hidden), lazy, list(lazy), list(Masked(DATA, hidden))):
        np.testing.assert_array_equal(rfijax.flag(data, method=Threshold()), hidden)
    np.testing.assert_array_equal(rfijax.flag(DATA, flags=Masked(hidden & False, hidden), method=Threshold()), hidden)


def kept_in(path, **options):
    summary = rfijax.flag_file(path, method=(method := Listening()), output=f"{path}.h5", **options)
    with h5py.File(summary.output) as file:
        assert json.loads(file.attrs["settings"])["keep"] == list(summary.keep)
    assert method.context.keep == set(summary.keep)
    return summary.keep


def test_what_a_file_keeps(tmp_path, capsys):
    path = write_callisto(tmp_path / "a.fit", np.uint8(DATA[0]))
    assert (kept_in(path), kept_in(path, keep="none")) == (("bursts",), ())
    assert kept_in(write_ms(tmp_path / "a.ms", grid_rows())) == ("lines",)
    assert command.main([str(path), "--keep=pulses,lines", "--method=sigma_clip", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["keep"] == ["lines", "pulses"]


@pytest.mark.parametrize(("mode", "keep"), [("Track:NONE:TPWCAL", ("lines",)), ("RALongMap", ("lines", "transits"))])
def test_a_dish_keeps_transits_unless_it_tracks(tmp_path, mode, keep):
    columns = [fits.Column("DATA", "8E", array=DATA[0]), fits.Column("OBSMODE", "20A", array=[mode] * 6)]
    table = fits.BinTableHDU.from_columns(columns, name="SINGLE DISH")
    table.header["RESTFREQ"] = 1.665e9
    table.writeto(path := tmp_path / "a.fits")
    assert (kept_in(path), first_block(path).rest_freqs) == (keep, (1.665e9,))


@pytest.mark.parametrize(
    ("weight", "exposure", "expected"),
    [([4, 2], [1, 1], [4, 2]), ([1, 1], [8, 2], [8, 2]), ([0, np.nan], [8, 2], [8, 2]), ([1, 1], [0, 0], None)],
)
def test_a_set_gives_its_weights_and_lengths(tmp_path, weight, exposure, expected):
    path = write_ms(tmp_path / "a.ms", grid_rows(2))
    assert first_block(path).weights is None
    with tables.table(str(path), readonly=False, ack=False) as ms:
        ms.putcol("WEIGHT", np.repeat(np.float32(weight), 6).reshape(6, 2))
        ms.putcol("EXPOSURE", np.repeat(np.float64(exposure), 3))
        ms.putcol("UVW", np.outer([1, 2, 3, 1, np.nan, 0], [3.0, 0, 4]))
    block = first_block(path)
    np.testing.assert_equal(block.weights, None if expected is None else np.array([expected] * 3))
    assert block.lengths.tolist() == [5, 10, 15]


def test_uvh5_weighs_by_nsamples_and_integration_time(tmp_path):
    seconds = np.repeat([1.0, 1, 2, 2, 2, 2], 4)
    uv_samples.write_uvh5(path := tmp_path / "a.uvh5", header={"integration_time": seconds}, chunks=(5, 8, 1))
    with h5py.File(path, "r+") as file:
        file["Data/nsamples"][20:] /= 4
    assert first_block(path).weights.tolist() == [[1, 1, 2, 2, 2, 0.5]] * 3


def test_uvfits_gives_lengths_and_its_rest_frequency(tmp_path):
    parameters = {"UU---SIN": 3e-6, "VV---SIN": 4e-6}
    uv_samples.write_uvfits(path := tmp_path / "a.uvfits", parameters=parameters, cards={"RESTFREQ": 1.42e9})
    block = first_block(path)
    assert (block.lengths, block.rest_freqs) == (pytest.approx([1499] * 3, abs=0.1), (1.42e9,))


def test_the_summary_lists_a_bright_thing_that_was_kept_once(tmp_path):
    class Surveying(Listening):
        surveys = True

    data = np.random.default_rng(0).normal(10, 1, (200, 128))
    data[100:140, 20:100] += 8
    np.save(path := tmp_path / "a.npy", np.stack([data, data]))
    summary = rfijax.flag_file(path, method=Surveying(), keep="bursts", dry_run=True)
    assert "kept: burst, channels 20 to 99, steps 100 to 139" in str(summary)
    assert len(json.loads(summary.as_json())["kept"]) == 1
    assert not rfijax.flag_file(path, method=Surveying(), keep="none", dry_run=True).kept

import json

import numpy as np
import pytest

from rfijax.errors import RfijaxError
from rfijax.models import saved

MODEL = saved.SavedModel("unet", {"width": 4}, "asinh", {"params": {"head": {"bias": np.arange(3, dtype=np.float32)}}})


def test_round_trip_by_file_or_folder(tmp_path):
    file = saved.save(tmp_path / "run", MODEL)
    for path in (file, file.parent, str(file)):
        np.testing.assert_equal(vars(saved.load(path)), vars(MODEL))
    assert [p.name for p in file.parent.iterdir()] == ["model.npz"]


def test_numpy_alone_reads_it(tmp_path):
    with np.load(saved.save(tmp_path, MODEL)) as archive:
        assert json.loads(archive["rfijax.json"].item())["format"] == 1
        assert archive["params/head/bias"].tolist() == [0, 1, 2]


def test_a_failed_save_leaves_the_old_model(tmp_path):
    saved.save(tmp_path, MODEL)
    with pytest.raises(ValueError, match="pickle"):
        saved.save(tmp_path, saved.SavedModel("lenet", {}, "raw", {"a": object()}))
    assert saved.load(tmp_path).name == "unet"


def test_any_damage_is_harmless_or_one_line(tmp_path):
    file = saved.save(tmp_path, MODEL)
    whole = file.read_bytes()
    cut = [whole[:n] for n in range(0, len(whole), 37)]
    flipped = [whole[:n] + bytes([whole[n] ^ 0x55]) + whole[n + 1 :] for n in range(len(whole))]
    for content in cut + flipped:
        file.write_bytes(content)
        try:
            model = saved.load(file)
        except RfijaxError as error:
            assert str(error).startswith(str(file))
            assert "\n" not in str(error)
        else:
            np.testing.assert_equal(vars(model), vars(MODEL))


def test_pickled_arrays_are_refused(tmp_path):
    file = saved.save(tmp_path, MODEL)
    with np.load(file) as archive:
        arrays = dict(archive)
    np.savez(file, **arrays, extra=np.array([{}], object))
    with pytest.raises(RfijaxError, match="not an rfijax model"):
        saved.load(file)


def test_newer_format(tmp_path):
    np.savez(tmp_path / "model.npz", **{"rfijax.json": json.dumps({"format": 2})})
    with pytest.raises(RfijaxError, match=r"format 2 is newer .* upgrade rfijax"):
        saved.load(tmp_path)


def test_a_folder_with_no_model(tmp_path):
    with pytest.raises(RfijaxError, match="no trained model here"):
        saved.load(tmp_path)

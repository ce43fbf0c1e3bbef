"""A trained model as one file: an .npz of its arrays, with its settings as JSON. Loading runs no code from it."""

import json
import os
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from rfijax.errors import RfijaxError

FILE_NAME = "model.npz"
FORMAT_VERSION = 1

_HEADER = "rfijax.json"
_DAMAGE = (EOFError, KeyError, RuntimeError, TypeError, ValueError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class SavedModel:
    """All that flagging needs, and nothing of the optimiser."""

    name: str  # a network's name, or "knn"
    settings: Mapping[str, Any]  # fit for JSON
    scaling: str  # a kind of `scaling.scale`
    arrays: Mapping[str, Any]  # nested; a network's are its variables, {"params": ..., "batch_stats": ...}


def save(folder: str | os.PathLike[str], model: SavedModel) -> Path:
    """Write `model` to `folder`/model.npz and return that path. A reader sees the old model or the new, never part."""
    path = Path(folder) / FILE_NAME
    header = {"format": FORMAT_VERSION, "name": model.name, "settings": dict(model.settings), "scaling": model.scaling}
    arrays = {key: np.asarray(value) for key, value in flatten_dict(dict(model.arrays), sep="/").items()}
    arrays[_HEADER] = np.array(json.dumps(header))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
        file.flush()
        os.fsync(file.fileno())
    return partial.replace(path)


def locate(path: str | os.PathLike[str]) -> Path:
    """The model file that `path` stands for: itself, or the one in a training run's work folder."""
    path = Path(path)
    file = path / FILE_NAME if path.is_dir() else path
    if not file.is_file():
        raise RfijaxError(f"{path}: no trained model here; training writes {FILE_NAME} to its work folder")
    return file


def load(path: str | os.PathLike[str]) -> SavedModel:
    """The model in the file `path`, or in the work folder `path`."""
    file = locate(path)
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
            header = json.loads(str(archive[_HEADER]))
            if header["format"] > FORMAT_VERSION:
                raise RfijaxError(
                    f"{file}: model format {header['format']} is newer than this rfijax reads "
                    f"({FORMAT_VERSION}); upgrade rfijax"
                )
            arrays = unflatten_dict({key: np.asarray(archive[key]) for key in archive if key != _HEADER}, sep="/")
        return SavedModel(str(header["name"]), dict(header["settings"]), str(header["scaling"]), arrays)
    except OSError as error:
        raise RfijaxError(f"{file}: cannot read the model: {error.strerror or error}") from error
    except (*_DAMAGE, MemoryError) as error:  # NumPy allocates whatever an array's header claims
        raise RfijaxError(f"{file}: not an rfijax model, or a damaged one") from error

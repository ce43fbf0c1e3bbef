"""A run's work folder: whose it is, its JSON records, and its checkpoints."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp

from rfijax.datasets.paths import RUN
from rfijax.errors import RfijaxError, UsageError
from rfijax.formats.durable import DRAFTS, staged
from rfijax.models import saved

FORMAT_VERSION = 1

HISTORY = "history.json"
RESULTS = "results.json"
CHECKPOINTS = "checkpoints"
TENSORBOARD = "tensorboard"
INPUTS = "input_files"  # beside the config's keys in RUN: a digest of the data set's files

# A rerun may change these: they say how long to run and how to report, not what a step does.
_FREE = (
    *("num_steps", "eval_every", "log_every", "checkpoint_every"),
    *("steps_per_dispatch", "device_memory_mb", "data_dir", "in_memory", "tensorboard"),
)


def check(folder: Path, config: Mapping[str, Any]) -> None:
    """Refuse a folder that holds anything but a run that `config` can continue, or one that saved nothing."""
    if not (folder / RUN).is_file():
        if folder.exists() and (not folder.is_dir() or set(folder.iterdir()) - set(folder.glob(DRAFTS))):
            raise UsageError(f"{folder} holds something other than a training run; choose another --workdir")
        return
    run = _parsed(folder / RUN)
    if not isinstance(run, dict) or "rfijax_run" not in run:
        raise UsageError(f"{folder} holds something other than a training run; choose another --workdir")
    _check_format(folder, run["rfijax_run"])
    run = read(folder / RUN, config=dict)
    if not (folder / saved.FILE_NAME).exists() and not any(p.name.isdigit() for p in folder.glob(f"{CHECKPOINTS}/*")):
        return
    for key, value in json.loads(_text(config)).items():
        if key not in _FREE and run["config"].get(key, value) != value:
            if key == INPUTS:  # going on could move what was trained on into the held-out splits
                raise UsageError(f"{folder} holds a run whose data files have since changed; choose another --workdir")
            raise UsageError(
                f"{folder} holds a run with {key}={run['config'][key]!r}, not {value!r}; "
                "give that value to continue it, or choose another --workdir"
            )


def claim(folder: Path, config: Mapping[str, Any]) -> None:
    """Mark `folder` as holding an unfinished run of `config`."""
    folder.mkdir(parents=True, exist_ok=True)
    write(folder / RUN, {"rfijax_run": FORMAT_VERSION, "config": config})
    (folder / RESULTS).unlink(missing_ok=True)


def read(path: Path, **kinds: type) -> dict[str, Any]:
    """The entries of a JSON record that `kinds` names, each of its type."""
    record = _parsed(path)
    for key, kind in kinds.items():
        if not isinstance(record, dict) or not isinstance(record.get(key), kind):
            raise RfijaxError(f"{path}: is damaged: it holds no '{key}'")
    return {key: record[key] for key in kinds}


def write(path: Path, record: Any) -> None:
    """Write JSON such that a reader sees the old file or the new, never part of one."""
    with staged(path) as draft:
        draft.write_text(_text(record) + "\n")


class Checkpoints:
    """The last two checkpoints of a run: its arrays, and its history so far. Saving goes on in the background."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / CHECKPOINTS
        kept = ocp.checkpoint_managers.LatestN(2)
        options = ocp.CheckpointManagerOptions(preservation_policy=kept, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(self._folder.absolute(), options=options)

    def close(self) -> None:
        """Wait for the last save."""
        self._manager.close()

    @property
    def latest(self) -> int | None:
        return self._manager.latest_step()

    def save(self, step: int, arrays: Any, history: Any) -> None:
        record = ocp.args.JsonSave({"format": FORMAT_VERSION, "history": json.loads(_text(history))})
        self._manager.save(step, args=ocp.args.Composite(arrays=ocp.args.StandardSave(arrays), record=record))

    def restore(self, like: Any) -> tuple[Any, Any]:
        """The latest arrays, with the shapes and shardings of `like`, and the history."""
        step = self.latest
        try:
            record = self._manager.restore(step, args=ocp.args.Composite(record=ocp.args.JsonRestore()))["record"]
            _check_format(self._folder, record["format"])
            arrays = self._manager.restore(step, args=ocp.args.Composite(arrays=ocp.args.StandardRestore(like)))
            return arrays["arrays"], record["history"]
        except RfijaxError:
            raise
        except Exception as error:  # Orbax reports some damage as a bare Exception.
            raise RfijaxError(
                f"{self._folder / str(step)}: cannot read this checkpoint; delete it to go back to the one before"
            ) from error


def _parsed(path: Path) -> Any:
    try:
        return json.loads(path.read_text())
    except ValueError as error:
        raise RfijaxError(f"{path}: not valid JSON: {error}") from None


def _check_format(path: Path, version: Any) -> None:
    if version != FORMAT_VERSION:
        raise RfijaxError(f"{path} has format {version}, and this rfijax continues only format {FORMAT_VERSION}")


def _text(record: Any) -> str:
    return json.dumps(record, indent=1, default=str)

"""`rfijax.apply`: writes a mask in the form that the next tool reads."""

import contextlib
import numbers
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np

from rfijax import arguments
from rfijax.errors import RfijaxError, UsageError
from rfijax.formats import masks, naming
from rfijax.formats.casa import tables
from rfijax.formats.dishes.sdfits import Sdfits
from rfijax.formats.durable import staged
from rfijax.formats.naming import PathLike
from rfijax.formats.observation import Applying, Observation, file_errors
from rfijax.formats.placement import MASK
from rfijax.formats.pulsar import rfifind, sequences
from rfijax.formats.pulsar.psrfits import Psrfits, lost_channels
from rfijax.formats.pulsar.search import SearchData
from rfijax.formats.registry import open_observation
from rfijax.formats.uv import uvflag

# What each form adds to the input's name, less its suffix. A copy keeps that.
FORMS = {"copy": ".flagged", "rfifind": "_rfifind.mask", "uvflag": ".flags.h5"}


class _Input(NamedTuple):
    observation: Observation
    mask: Path

    def arrays(self) -> contextlib.AbstractContextManager[Mapping[str, Any]]:
        return masks.open_arrays(self.mask, self.observation)


@overload
def apply(path: PathLike, **options: Any) -> Path: ...
@overload
def apply(path: list[Any] | tuple[Any, ...], **options: Any) -> list[Path]: ...
def apply(  # type: ignore[misc]
    path: PathLike | Sequence[PathLike],
    *,
    mask: PathLike | None = None,
    output: PathLike | None = None,
    to: str = "copy",
    block_share: float = Applying.block_share,
    seed: int = Applying.seed,
) -> Path | list[Path]:
    """Write a file's mask in a form that other tools read, as `rfijax apply` does. Returns the new file's path.

    Args:
        path: the file that was flagged. It is only read. For a list of the files of one pulsar-search observation,
            the result is a list too: of their copies, or of the one rfifind mask that serves them all.
        mask: its mask file, or the folder that holds it. By default, FILE.mask.h5.
        output: the file to write, which must not exist, or a folder for it. By default, beside the input.
        to: "copy", in the input's own format; "rfifind", a PRESTO mask; or "uvflag", a UVFlag file.
        block_share: where only whole blocks can be flagged, one goes when more than this share of it is.
        seed: of the noise that replaces flagged search data.
    """
    applying = checked(to, block_share, seed)
    mask = None if mask is None else arguments.place("mask", mask)
    output = None if output is None else arguments.place("output", output)
    names = path if isinstance(path, list | tuple) else [path]
    arguments.require("path", path, len(names) > 0, "at least one file")
    paths = [arguments.stored("path", name) for name in names]
    if len(paths) > 1:
        mask, output = _folder(mask), output if to == "rfifind" else _folder(output)
    with file_errors(paths[0]):
        # The output's name depends on the format, but a bad place for it shows before anything is read.
        naming.placed(paths[0], masks.mask_path(paths[0]), output)
    with contextlib.ExitStack() as stack:
        inputs = _in_order([_opened(stack, name, mask) for name in paths])
        if to == "rfifind":
            written = [_write_rfifind(inputs, output, applying)]
        else:
            written = _write_each(inputs, output, to, applying)
    return written if isinstance(path, list | tuple) else written[0]


def observations(paths: Sequence[Path], to: str) -> list[list[Path]]:
    """`paths` in groups: the files of one observation go together, where what is written depends on them all."""
    searches = []
    for path in paths if len(paths) > 1 else ():
        # A bad file stays alone, and gets its error when it is applied.
        with contextlib.suppress(RfijaxError), open_observation(arguments.stored("path", path)) as observation:
            if isinstance(observation, Psrfits) or (isinstance(observation, SearchData) and to == "rfifind"):
                searches.append(observation)
    groups = [[data.path for data in group] for group in sequences.grouped(searches)]
    group_of = {path: group for group in groups for path in group}
    return [group for path in paths if (group := group_of.get(path, [path]))[0] == path]


def checked(to: str, block_share: float, seed: int) -> Applying:
    if to not in tuple(FORMS):
        raise UsageError(f"unknown form {to!r}: choose from {', '.join(FORMS)}")
    arguments.whole("seed", seed)
    if not (isinstance(block_share, numbers.Real) and 0 <= float(block_share) < 1):
        raise UsageError(f"block_share must be at least 0 and below 1, as in 0.3, not {block_share}")
    if seed < 0:
        raise UsageError(f"seed must not be negative, as {seed} is")
    return Applying(block_share, seed)


def _folder(place: str | None) -> str | None:
    return None if place is None else place + os.sep


def _opened(stack: contextlib.ExitStack, path: Path, mask: PathLike | None) -> _Input:
    with file_errors(path):
        source = naming.placed(path, masks.mask_path(path), mask)
        if not source.exists():
            raise ValueError(f"has no mask {source}; make one with `rfijax flag --output`, or name it in --mask")
    source = arguments.stored("mask", source)
    return _Input(stack.enter_context(open_observation(path, **masks.recorded_layout(source, path))), source)


def _in_order(inputs: list[_Input]) -> list[_Input]:
    """Refuses several files that are not one observation."""
    if len(inputs) == 1:
        return inputs
    files = [observation for observation, _ in inputs if isinstance(observation, SearchData)]
    if len(files) < len(inputs):
        raise UsageError("only the files of a pulsar-search observation are applied together; apply others one by one")
    mask_of = dict(inputs)
    return [_Input(data, mask_of[data]) for data in sequences.ordered(files)]


def _write_rfifind(inputs: list[_Input], output: PathLike | None, applying: Applying) -> Path:
    files = []
    for observation, _ in inputs:
        with file_errors(observation.path):
            files.append(rfifind.checked(observation))
    target = _target(files[0], output, "rfifind")
    # PRESTO stops without the statistics.
    _publish(target, lambda draft: rfifind.write(draft, files, _masks(inputs), applying), target.with_suffix(".stats"))
    return target


def _write_each(inputs: list[_Input], output: PathLike | None, to: str, applying: Applying) -> list[Path]:
    targets = [_target(observation, output, to) for observation, _ in inputs]
    files = [observation for observation, _ in inputs if isinstance(observation, Psrfits)]
    with file_errors(inputs[0].observation.path):
        lost = lost_channels(files, _masks(inputs)) if files else None
    for source, target in zip(inputs, targets, strict=True):
        _write_one(source, target, to, applying, lost)
    return targets


def _write_one(source: _Input, target: Path, to: str, applying: Applying, lost: np.ndarray | None) -> None:
    observation = source.observation
    # GBTIDL and dysh keep an observer's own flags in a file beside the data.
    own_flags = observation.path.with_suffix(".flag") if isinstance(observation, Sdfits) else None
    companions = [target.with_suffix(".flag")] if own_flags and own_flags.is_file() and to == "copy" else []

    def write(draft: Path) -> None:
        if to == "uvflag":
            uvflag.write(draft, observation, arrays, applying)
        elif isinstance(observation, Psrfits):
            observation.write_copy(draft, arrays, applying, lost)
        else:
            observation.write_copy(draft, arrays, applying)
        if own_flags and companions:
            shutil.copyfile(own_flags, draft.with_suffix(".flag"))

    with source.arrays() as arrays:
        _publish(target, write, *companions)


def _masks(inputs: list[_Input]) -> Iterator[Any]:
    """Each search file's mask, open one at a time, since there may be thousands."""
    for source in inputs:
        with source.arrays() as arrays:
            yield arrays[MASK]


def _target(observation: Observation, output: PathLike | None, to: str) -> Path:
    """Where `apply` writes. Refuses a path that is taken."""
    path = observation.path
    with file_errors(path):
        named = naming.beside(path, "")
        stem = Path(named.name.removesuffix(".gz")).stem
        if to != "copy":
            default = named.with_name(stem + FORMS[to])
        elif isinstance(observation, Sdfits):
            default = observation.copy_folder() / named.name
        else:
            default = named.with_name(stem + FORMS[to] + named.name.removeprefix(stem))
        if output is not None and tables.is_table(Path(output)):  # a Measurement Set, not a folder to write into
            _check_free(Path(output))
        target = naming.placed(path, default, output)
        _check_free(target)
    return target


def _publish(target: Path, write: Callable[[Path], None], *companions: Path) -> None:
    """Have `write` make a draft, with the `companions` beside it, and move them all into place."""
    _check_free(*companions)
    with file_errors(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with staged(target) as draft:
            write(draft)
            _check_free(target, *companions)
            for companion in companions:
                with staged(companion) as beside:
                    draft.with_name(companion.name).rename(beside)


def _check_free(*targets: Path) -> None:
    for target in filter(os.path.lexists, targets):
        raise RfijaxError(f"{target}: exists; move it, or choose another --output")

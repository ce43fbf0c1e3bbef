"""`rfijax.report_file`: reads a file's flags before and after, and counts them."""

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from rfijax import arguments
from rfijax.errors import RfijaxError, UsageError
from rfijax.formats import masks, naming, open_observation
from rfijax.formats.naming import PathLike
from rfijax.formats.observation import BLOCK_SAMPLES, FlagStore, file_errors
from rfijax.formats.selection import Selection
from rfijax.report import writing
from rfijax.report.result import Report
from rfijax.report.tally import OWN_FLAGS, Tally


def report_file(
    path: PathLike,
    *,
    mask: PathLike | None = None,
    version: str | None = None,
    output: PathLike | Iterable[PathLike] = (),
    progress: Callable[[int, int], None] | None = None,
    **selection: Any,
) -> Report:
    """Count a file's flags before and after flagging, as `rfijax report` does. The file is only read.

    By default, a Measurement Set that rfijax flagged in place is compared with the backup from before its last run,
    and any other file with FILE.mask.h5. With neither, the present flags are counted.

    Args:
        path: a file of any known format.
        mask: a mask file, or the folder that holds it. Before are the file's own flags; after adds the mask.
        version: a Measurement Set's saved flags, to count as before. After are its present flags.
        output: a .html, .json or .txt file to write, a folder for all three, or several of either.
        progress: called with the samples done and their total, after each block.
        selection: what to read: the fields of `rfijax.formats.selection.Selection`.
    """
    if mask is not None and version is not None:
        raise UsageError("give a mask or a version, not both")
    check_reading(report_file, progress, selection)
    arguments.require("version", version, isinstance(version, str | None), "a saved version's name")
    several = np.iterable(output) and not isinstance(output, str | bytes)
    named: Any = output if several else [] if output is None else [output]
    places = [arguments.place("output", place) for place in named]
    path = arguments.stored("path", path)
    targets = dict.fromkeys(target for place in places for target in writing.targets(path, place))
    with file_errors(path):
        source = naming.placed(path, masks.mask_path(path), None if mask is None else arguments.place("mask", mask))
    masked = version is None and (mask is not None or os.path.exists(source))  # noqa: PTH110 (a name may be too long)
    source = arguments.stored("mask", source) if masked else source
    layout = masks.recorded_layout(source, path) if masked else {}

    with open_observation(path, **layout | selection) as observation, contextlib.ExitStack() as stack:
        if not observation.stacks:
            raise UsageError(f"{path}: the selection leaves nothing to report")
        if mask is None and version is None and isinstance(observation, FlagStore):
            version = observation.starting_version(redo=True)
        earlier, later, before, after = None, None, OWN_FLAGS, None
        if version is not None:
            if not isinstance(observation, FlagStore):
                raise RfijaxError(f"{path}: is not a Measurement Set, so it has no saved versions of its flags")
            earlier = stack.enter_context(observation.saved_flags(version))
            before, after = f"the saved version {version}", "the present flags"
        elif masked:
            later, after = stack.enter_context(masks.open_mask(source, observation)), f"those and the mask {source}"

        tally, done = Tally(observation), 0
        for block in observation.blocks(BLOCK_SAMPLES, BLOCK_SAMPLES):
            flags = later(block) if later else np.zeros(block.data.shape, bool)
            if block.flags is not None:
                flags |= block.flags
            tally.add(dataclasses.replace(block, flags=earlier(block)) if earlier else block, flags)
            done += block.place.samples
            if progress:
                progress(done, observation.samples)
        report = tally.report(before=before, after=after)
    for target in targets:
        writing.write(report, target)
    return report


def check_reading(function: Callable[..., Any], progress: Any, selection: Mapping[str, Any]) -> None:
    """Checks the arguments that `function` shares with the others that read a file."""
    fields = [field.name for field in dataclasses.fields(Selection)]
    arguments.keywords(selection, {*inspect.signature(function).parameters, *fields} - {"selection"})
    arguments.require("progress", progress, progress is None or callable(progress), "a function")
    arguments.switches(autos=selection.get("autos", True))
    for name in ("column", "array", "axes", "freqs"):
        value = selection.get(name)
        arguments.require(name, value, isinstance(value, str | None), f"text, as --{name} takes")

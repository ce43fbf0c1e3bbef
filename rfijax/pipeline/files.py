"""`rfijax.flag_file`: reads a file block by block, flags each block and stores the masks."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rfijax import arguments, frequencies, resources
from rfijax.errors import RfijaxError, UsageError
from rfijax.flagging import blank, keeping, segments
from rfijax.flagging.keeping import Keep, Keeping
from rfijax.flagging.passes import Passes, Sizes
from rfijax.flagging.protection import Protection
from rfijax.flagging.recipe import Recipe, as_flagged
from rfijax.flagging.segments import Scan
from rfijax.formats import Block, Observation, masks, naming, open_observation
from rfijax.formats.naming import PathLike
from rfijax.formats.observation import FlagStore, Update, file_errors
from rfijax.frequencies import Ranges
from rfijax.methods.methods import DEFAULT_METHOD, MethodLike, resolve
from rfijax.pipeline import antennas, budget
from rfijax.pipeline.counts import Counts
from rfijax.pipeline.overlap import overlapping
from rfijax.pipeline.sightings import Sightings
from rfijax.report import writing
from rfijax.report.files import check_reading
from rfijax.report.noise import NoiseMeter
from rfijax.report.summary import Summary
from rfijax.report.tally import Tally


def flag_file(
    path: PathLike,
    *,
    method: MethodLike = DEFAULT_METHOD,
    output: PathLike | None = None,
    sensitivity: float = 1.0,
    keep: Keep = None,
    protect: Ranges = (),
    protect_hydrogen: bool = True,
    static: Ranges | os.PathLike[str] = (),
    flag_impulses: bool = False,
    flag_bad_antennas: bool = False,
    redo: bool = False,
    dry_run: bool = False,
    report: PathLike | bool = False,
    memory: str | int | None = None,
    progress: Callable[[int, int], None] | None = None,
    **selection: Any,
) -> Summary:
    """Flag one file, as `rfijax flag` does.

    A Measurement Set gets its FLAG column updated, after a backup. Any other file is only read, and its mask goes to
    FILE.mask.h5.

    Args:
        path: a file of any known format.
        method: a method's name, or the path of a trained model or its work folder.
        output: where to write the mask instead: a file, or a folder that exists. A Measurement Set is then left alone.
        sensitivity: above 1 flags more, below 1 flags less.
        keep: the kinds of sky to keep, as for `rfijax.flag`. The default depends on the kind of data.
        protect, protect_hydrogen: where steady lines are kept, as for `rfijax.flag`.
        static: frequency ranges that are always flagged, given as `protect` is, or the `Path` of a text file of them.
        flag_impulses: in pulsar-search data, also flag short undispersed broadband events.
        flag_bad_antennas: in visibilities, flag every baseline of the antennas that are dead or very noisy.
        redo: first take back the flags of rfijax's last run on a Measurement Set's selected rows. Others' flags stay.
        dry_run: count the flags, and write nothing but a report that is asked for.
        report: a .html, .json or .txt file; or a folder for all three; or True, for all three beside the result.
        memory: the most to use, in bytes or as in "2GB". By default, half of what the job may use.
        progress: called with the samples done and their total, at the start and after each block.
        selection: what to read: the fields of `rfijax.formats.selection.Selection`.

    Raises:
        RfijaxError: the file cannot be read, or the result cannot be written.
    """
    check_reading(flag_file, progress, selection)
    arguments.switches(flag_impulses=flag_impulses, flag_bad_antennas=flag_bad_antennas, redo=redo, dry_run=dry_run)
    sensitivity = arguments.sensitivity(sensitivity)
    output = None if output is None else arguments.place("output", output)
    report_place = None if isinstance(report, bool | np.bool_ | None) else arguments.place("report", report)
    asked, protect = keeping.parse(keep), Protection.of(protect, protect_hydrogen).ranges
    ranges = frequencies.read(static) if isinstance(static, os.PathLike) else frequencies.parse(static, single=True)
    limit = None if memory is None else resources.parse_bytes(memory)
    path, started = arguments.stored("path", path), time.perf_counter()
    with open_observation(path, **selection) as observation, contextlib.ExitStack() as stack:
        kept = Keeping(observation.kind, asked, observation.tracks, bool(flag_impulses))
        recipe = Recipe(resolve(method), sensitivity, Protection.of(protect, protect_hydrogen, kept), kept, ranges)
        scans, plan = _plan(observation, recipe, limit)
        in_place = output is None and isinstance(observation, FlagStore)
        with file_errors(Path(output or path)):
            target = path if in_place else naming.placed(path, masks.mask_path(path), output)
        folder = None if output is None else target.parent
        reports = writing.targets(path, report_place, folder) if report else ()
        settings = recipe.settings | {"flag_bad_antennas": bool(flag_bad_antennas)} | observation.selection.given

        update = None
        counts = Counts(observation, recipe, NoiseMeter(observation), Tally(observation) if reports else None, progress)
        if isinstance(observation, FlagStore) and in_place and not dry_run:
            update = stack.enter_context(
                observation.updating({"method": recipe.method.name, **settings}, redo=bool(redo))
            )
            counts.write = update.write
        else:
            if isinstance(observation, FlagStore):
                stack.enter_context(observation.previewing(redo=bool(redo)))
            if not dry_run:
                counts.write = stack.enter_context(masks.create_mask(target, observation, recipe.method.name, settings))
        counts.show()
        if observation.kind == "visibilities":
            with file_errors(path):
                recipe = dataclasses.replace(recipe, blank=blank.find(observation.stacks))
        amend = functools.partial(_amended, path)
        bad = antennas.find(observation, amend, plan.block) if flag_bad_antennas else ()
        recipe = dataclasses.replace(recipe, bad_antennas=tuple(antenna.number for antenna in bad))
        sightings = Sightings(observation, recipe)
        with _explained(path, update):
            _run(observation, scans, recipe, plan, amend, counts, sightings)
    left = counts.meter.result()
    seen = sightings.kept(left.lines)
    if counts.tally:
        result = counts.tally.report(kept=seen)
        for destination in reports:
            writing.write(result, destination)
    return Summary(
        file=path,
        format=observation.format,
        column=observation.column,
        method=recipe.method.name,
        samples=counts.samples,
        flagged_before=counts.before,
        flagged_after=counts.after,
        keep=kept.kinds,
        keep_reason=kept.why if recipe.heeds_keep else None,
        kept=seen,
        noisy=left.far,
        bad_antennas=tuple(antenna for antenna in left.bad_antennas if antenna.number not in recipe.bad_antennas),
        flagged_antennas=bad,
        protected=tuple(sorted(counts.protected)),
        static=tuple(sorted(counts.static)),
        output=None if dry_run else target,
        backup=update.backup if update else None,
        reports=reports,
        seconds=round(time.perf_counter() - started, 3),
    )


def _plan(observation: Observation, recipe: Recipe, memory: int | None) -> tuple[list[Scan], budget.Budget]:
    """The scans, if the file is flagged in segments, and the budget."""
    with file_errors(observation.path):
        if not (stacks := observation.stacks):
            raise UsageError("the selection leaves nothing to flag")
        scans = segments.scans(stacks) if recipe.method.surveys and all(stack.layout for stack in stacks) else []
        shapes = [shape for scan in scans for shape in scan.shapes] or [stack.place.shape for stack in stacks]
        surveyed = [scan.shapes for scan in scans if scan.surveyor]
        return scans, budget.plan(shapes, recipe.method, memory, held=observation.held_bytes, surveyed=surveyed)


def _amended(path: Path, block: Block) -> Block:
    with file_errors(path):
        return as_flagged(block)


def _run(
    observation: Observation,
    scans: list[Scan],
    recipe: Recipe,
    plan: budget.Budget,
    amend: Callable[[Block], Block],
    counts: Counts,
    sightings: Sightings,
) -> None:
    def flag(block: Block) -> np.ndarray:
        mask = recipe.mask(block)
        sightings.look(block, mask)
        return mask

    with overlapping(workers=plan.workers, in_flight=plan.in_flight) as submit:
        if scans:
            sizes = Sizes(plan.block, plan.waterfall, plan.held)
            Passes(
                recipe,
                sizes,
                submit,
                counts.add,
                note=sightings.note,
                look=sightings.look,
                amend=amend,
                reading=functools.partial(file_errors, observation.path),
            ).run(scans)
        else:
            for block in map(amend, observation.blocks(plan.block, plan.waterfall)):
                submit(functools.partial(flag, block), functools.partial(counts.add, block))


@contextlib.contextmanager
def _explained(path: Path, update: Update | None) -> Iterator[None]:
    """Names the file in what a method raises."""
    try:
        yield
    except UsageError:
        with file_errors(path):
            raise
    except (MemoryError, RuntimeError) as error:  # the second is how XLA runs out of memory
        cause = str(error).partition("\n")[0] or "out of memory"
        undo = "; run again with a lower --memory, or `rfijax restore` it" if update and update.backup else ""
        raise RfijaxError(f"{path}: cannot flag it: {cause}{undo}") from error

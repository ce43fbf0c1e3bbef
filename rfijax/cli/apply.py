"""usage: rfijax apply FILE... [flags]

Write the mask that `rfijax flag` made in a form that the next tool reads: a copy of the file in its own format,
a PRESTO rfifind mask or a UVFlag file. The input is only read, and no file is replaced.
The consecutive files of a pulsar-search observation are taken together, and share one rfifind mask.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from rfijax.arguments import printable
from rfijax.cli import batch, parsing
from rfijax.formats import applying
from rfijax.formats.observation import Applying


def main(argv: Sequence[str]) -> int:
    values = flags.FlagValues()
    flags.DEFINE_enum("to", "copy", list(applying.FORMS), "The form to write.", flag_values=values)
    flags.DEFINE_string("mask", None, "The mask, or its folder. Default: FILE.mask.h5.", flag_values=values)
    flags.DEFINE_string("output", None, "The file to write, or its folder. Default: beside FILE.", flag_values=values)
    share = "Where only whole blocks can be flagged, one goes when more than this share of it is."
    flags.DEFINE_float("block_share", Applying.block_share, share, flag_values=values)
    flags.DEFINE_integer("seed", Applying.seed, "Of the noise that replaces flagged search data.", flag_values=values)
    paths = batch.inputs(parsing.parse(values, argv, __doc__), "apply")
    applying.checked(values.to, values.block_share, values.seed)
    # One name for the mask of several files says that they are one observation.
    is_one = values.to == "rfifind" and (values.output or "").endswith(".mask")
    options: dict[str, Any] = {name: values[name].value for name in ("to", "block_share", "seed")}
    options["mask"] = batch.place("mask", values.mask, paths)
    options["output"] = values.output if is_one else batch.place("output", values.output, paths)
    groups = {group[0]: group for group in ([paths] if is_one else applying.observations(paths, values.to))}

    def work(first: Path) -> str:
        return f"{_listed(groups[first])}: wrote {_listed(applying.apply(groups[first], **options))}"

    return batch.show(batch.each(groups, work), printable)


def _listed(paths: list[Path]) -> str:
    return f"{paths[0]} to {paths[-1]} ({len(paths)} files)" if len(paths) > 1 else str(paths[0])

"""usage: rfijax flag FILE... [flags]

Flag the interference in Measurement Sets, UVH5, UVFITS, SDFITS, FAST, PSRFITS, filterbank and CALLISTO files, or in any
FITS image, HDF5 dataset, .npy or .npz.
A Measurement Set gets its FLAG column updated, after a backup that `rfijax restore` puts back.
Any other file is only read, and its mask goes to FILE.mask.h5, which `rfijax apply` turns into what other tools read.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from rfijax import frequencies, resources
from rfijax.cli import batch, parsing
from rfijax.cli.method_flags import check_method, define_method, load_method
from rfijax.cli.selection_flags import define_selection, selection
from rfijax.flagging import keeping
from rfijax.flagging.protection import Protection
from rfijax.pipeline import cluster
from rfijax.pipeline.files import flag_file
from rfijax.report import writing
from rfijax.report.progress import Reporter
from rfijax.report.summary import Summary

_BESIDE = "yes"  # what a bare --report stands for
_REPEATABLE = {
    "protect": "A range such as 1416:1419MHz, in which steady lines are kept and only bursts are flagged.",
    "static": "A frequency or range that is always flagged.",
    "static_file": "A text file of such ranges, one a line.",
}
_SWITCHES = {
    "flag_impulses": "In pulsar-search data, also flag short undispersed broadband events.",
    "flag_bad_antennas": "In visibilities, flag every baseline of the antennas that are dead or very noisy.",
    "redo": "First take back the flags of rfijax's last run on a Measurement Set's selected rows.",
    "dry_run": "Count the flags, and write nothing but a report that is asked for.",
    "json": "Print one JSON object a file, in place of the summary.",
}
_TEXT = {
    "keep": "The sky to keep: any of lines,pulses,bursts,transits; or none. Default: by the kind of data.",
    "output": "Where to write the mask; a folder, for several inputs. A Measurement Set is then left alone.",
    "report": "Alone, writes FILE.report.html, .json and .txt. --report=PATH names one such file, or a folder.",
    "memory": "The most memory to use, as in 2GB. Default: half of what the job may use.",
    "scheduler": "The address of a Dask scheduler, over whose workers the files are spread.",
}


def main(argv: Sequence[str]) -> int:
    values = _flags()
    paths = batch.inputs(parsing.parse(values, _with_report_value(argv), __doc__), "flag")
    options = _options(values, paths)
    text = Summary.as_json if values.json else str
    if values.scheduler is not None:
        check_method(values)
        return batch.show(cluster.flag_files(paths, values.scheduler, values.method, values.platform, options), text)
    method = load_method(values)

    def work(path: Path) -> Summary:
        with Reporter().progress(str(path)) as progress:
            return flag_file(path, method=method, progress=progress, **options)

    return batch.show(batch.each(paths, work), text)


def _flags() -> flags.FlagValues:
    values = flags.FlagValues()
    define_method(values)
    for name, text in _REPEATABLE.items():
        flags.DEFINE_multi_string(name, [], f"{text} Repeatable.", flag_values=values)
    hydrogen = "Protect 1419.4:1421.4MHz too; --noprotect_hydrogen does not."
    flags.DEFINE_bool("protect_hydrogen", True, hydrogen, flag_values=values)
    define_selection(values)
    for name, text in _SWITCHES.items():
        flags.DEFINE_bool(name, False, text, flag_values=values)
    for name, text in _TEXT.items():
        flags.DEFINE_string(name, None, text, flag_values=values)
    parsing.define_platform(values)
    return values


def _options(values: flags.FlagValues, paths: list[Path]) -> dict[str, Any]:
    """`flag_file`'s arguments, checked before JAX is started."""
    return {
        "output": batch.place("output", values.output, paths),
        "report": values.report == _BESIDE or batch.report_place("report", values.report, paths) or False,
        "keep": keeping.parse(values.keep),
        "protect": Protection.of(values.protect, values.protect_hydrogen).ranges,
        "static": frequencies.parse([*values.static, *map(frequencies.read, values.static_file)], single=True),
        "memory": None if values.memory is None else resources.parse_bytes(values.memory),
        **{
            name: values[name].value
            for name in ("sensitivity", "protect_hydrogen", "flag_impulses", "flag_bad_antennas", "redo", "dry_run")
        },
        **selection(values),
    }


def _with_report_value(argv: Sequence[str]) -> list[str]:
    """absl has no flag whose value is optional. `--report` takes the next word only if that can be no input."""
    return [
        f"{word}={_BESIDE}" if word == "--report" and not _names_report(following) else word
        for word, following in zip(argv, [*argv[1:], ""], strict=False)
    ]


def _names_report(word: str) -> bool:
    return not word.startswith("-") and word.lower().endswith(writing.SUFFIXES)

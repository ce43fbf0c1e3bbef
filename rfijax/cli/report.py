"""usage: rfijax report FILE... [flags]

Show how much is flagged, before and after `rfijax flag`, by channel, time, antenna, baseline and scan.
Prints the text, and writes FILE.report.html, .json and .txt. The file itself is only read.
"""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from rfijax.arguments import printable
from rfijax.cli import batch, parsing
from rfijax.cli.selection_flags import define_selection, selection
from rfijax.errors import UsageError
from rfijax.report import writing
from rfijax.report.files import report_file
from rfijax.report.progress import Reporter
from rfijax.report.result import Report


def main(argv: Sequence[str]) -> int:
    values = flags.FlagValues()
    flags.DEFINE_string("mask", None, "The mask, or its folder. Default: FILE.mask.h5.", flag_values=values)
    version = "A Measurement Set's saved flags, to count as before. Default: those from before rfijax's last run."
    flags.DEFINE_string("version", None, version, flag_values=values)
    output = "A .html, .json or .txt file to write, or a folder for all three. Repeatable. Default: beside FILE."
    flags.DEFINE_multi_string("output", [], output, flag_values=values)
    flags.DEFINE_bool("dry_run", False, "Only print, and write nothing.", flag_values=values)
    flags.DEFINE_bool("json", False, "Print one JSON object a file, in place of the text.", flag_values=values)
    define_selection(values)
    paths = batch.inputs(parsing.parse(values, argv, __doc__), "report")
    if values.mask is not None and values.version is not None:
        raise UsageError("give --mask or --version, not both")
    options = {"mask": batch.place("mask", values.mask, paths), "version": values.version, **selection(values)}
    places = [batch.report_place("output", place, paths) for place in values.output] or [None]

    def work(path: Path) -> Report:
        targets = [] if values.dry_run else [target for place in places for target in writing.targets(path, place)]
        reporter = Reporter()
        with reporter.progress(str(path)) as progress:
            report = report_file(path, output=targets, progress=progress, **options)
        if targets:
            reporter.say(printable(f"{path}: wrote {', '.join(map(str, targets))}"))
        return report

    return batch.show(batch.each(paths, work), Report.as_json if values.json else str)

"""usage: rfijax restore FILE [flags]

Put back a Measurement Set's flags as they were before rfijax last flagged it, or another saved version.
Each restore goes back one more run. The present flags are saved first, so nothing is lost.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from rfijax.arguments import printable
from rfijax.cli import parsing
from rfijax.errors import UsageError
from rfijax.formats.casa import flagversions, ms_changes


def main(argv: Sequence[str]) -> int:
    values = flags.FlagValues()
    flags.DEFINE_bool("list", False, "List the saved versions, oldest first, and change nothing.", flag_values=values)
    flags.DEFINE_string("version", None, "The name of the version to restore.", flag_values=values)
    paths = parsing.parse(values, argv, __doc__)
    if len(paths) != 1:
        raise UsageError("name one Measurement Set to restore; see `rfijax restore --help`")
    if values.list:
        lines = [f"{name} : {comment}" for name, comment in flagversions.list_versions(paths[0]).items()]
        print("\n".join(map(printable, lines)) or f"{paths[0]}: has no saved flags")
        if version := flagversions.unfinished(Path(paths[0])):
            print(
                f"{paths[0]}: the last change did not finish; `rfijax restore` goes back to {version}", file=sys.stderr
            )
    else:
        restored = ms_changes.restore(paths[0], values.version)
        changes = f"{restored.cleared:,} flags cleared and {restored.flagged:,} set"
        saved = f"the flags that it replaced are saved as {restored.backup}"
        print(printable(f"{paths[0]}: restored {restored.version}: {changes}; {saved}"))
    return 0

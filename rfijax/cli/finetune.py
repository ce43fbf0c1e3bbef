"""usage: rfijax finetune FILE... [flags]

Adapt the default flagger to a telescope, from files that are already flagged or have mask files, in a few minutes.
The files are only read. Prints held-out scores before and after, and the command that uses the result.
"""

from collections.abc import Sequence

from absl import flags

from rfijax import runtime
from rfijax.arguments import utf8
from rfijax.cli import parsing
from rfijax.errors import UsageError
from rfijax.methods import methods


def main(argv: Sequence[str]) -> int:
    values = flags.FlagValues()
    for name, default, description in (
        ("workdir", "runs/finetuned", "A new folder for the result."),
        ("method", "lite", "The model to start from: lite, or the path of another trained lite."),
        ("labels", None, "'flags', or the mask files' suffix. Default: flags if there are some, else .mask.h5."),
        ("mask_dir", None, "The folder of the mask files, if they are not beside the files."),
    ):
        flags.DEFINE_string(name, default, description, flag_values=values)
    flags.DEFINE_integer("steps", None, "Training steps. Default: those of configs/finetune.py.", 1, flag_values=values)
    flags.DEFINE_bool("json", False, "Print the scores as JSON.", flag_values=values)
    parsing.define_platform(values)
    paths = parsing.parse(values, argv, __doc__)
    if not paths:
        raise UsageError("name at least one flagged file to learn from; see `rfijax finetune --help`")
    utf8("--workdir", values.workdir)
    methods.check(values.method)
    if values.method != "lite" and values.method in methods.NAMES:
        raise UsageError(f"only a lite model can be fine-tuned, and {values.method} has no weights")
    runtime.start(values.platform)

    from rfijax.training.finetune import finetune

    options = {"method": values.method, "labels": values.labels, "mask_dir": values.mask_dir or ""}
    result = finetune(paths, values.workdir, steps=values.steps, **options)
    print(result.as_json() if values.json else result)
    return 0

"""python -m tools.reproduce [PART...] [flags]

Redoes the two papers' experiments, and writes each part's JSON, Markdown tables and plots. Run it again to resume.

parts (default: all):
  hide         RFI-Net, U-Net, KNN and seek on HIDE, under both truth rules (Yang et al. 2020, Table 4)
  seek         seek on HIDE tiles with the paper's share of daytime
  surveys      the same methods on --fast and --bleien (Tables 5 and 6)
  fractions    25, 50, 75 and 100% of the training data (Figures 9 to 11)
  overfitting  training against test scores (Table 7)
  convergence  RFI-Net, its two ablations and the U-Net (Figures 13 to 15)
  ska_low      LeNet, AOFlagger and thresholds on three RFI sets and their clean twins (Sun et al. 2022)
  observed     LeNet trained on AOFlagger's flags for --visibilities
"""

import functools
import importlib.util
import sys
from pathlib import Path

from absl import flags

from rfijax import RfijaxError, UsageError, runtime
from rfijax.cli import parsing
from rfijax.datasets.paths import find_observations
from tools.reproduce.sizes import SIZES

_DATA_FLAGS = ("hide", "fast", "fast_labels", "bleien", "bleien_reduce", "visibilities")


def _flags() -> flags.FlagValues:
    values = flags.FlagValues()
    string = functools.partial(flags.DEFINE_string, flag_values=values)
    flags.DEFINE_enum("size", None, list(SIZES), "How large the runs are. Default: small on a CPU.", flag_values=values)
    string("workdir", None, "Where the models are trained. Default: runs/reproduce_SIZE.")
    string("output", None, "Where the results go. Default: results, in the work folder.")
    string("hide", None, "HIDE's own output, to test on: its files, or an .npz of data, paper_mask and inr.")
    string("fast", None, "Labelled FAST observations: a file, a folder or a pattern.")
    string("fast_labels", "flags", "Their labels: their own flags, or the suffix of their mask files.")
    string("bleien", None, "Bleien survey files: a file, a folder or a pattern.")
    flags.DEFINE_bool("bleien_reduce", False, "Cut and average raw M9703A data, as SEEK does.", flag_values=values)
    flags.DEFINE_multi_string("visibilities", [], "TRAIN[,TEST...]: files of complex visibilities", flag_values=values)
    parsing.define_platform(values)
    return values


def main(argv: list[str]) -> None:
    values = _flags()
    names = parsing.parse(values, argv, __doc__)
    # A mistake should show now, and not after hours of training.
    paths = [values.hide, values.fast, values.bleien, *",".join(values.visibilities).split(",")]
    find_observations([path for path in paths if path])
    runtime.start(values.platform)
    import jax

    from tools.reproduce import parts, study

    names = names or list(parts.PARTS)
    if not set(names) <= set(parts.PARTS):
        raise UsageError(f"the parts are {', '.join(parts.PARTS)}")
    if ("ska_low" in names or values.visibilities) and not importlib.util.find_spec("aoflagger"):
        raise RfijaxError("the parts ska_low and observed need AOFlagger: pip install aoflagger")

    size = SIZES[values.size or ("small" if jax.default_backend() == "cpu" else "full")]
    workdir = Path(values.workdir or f"runs/reproduce_{size.name}").expanduser()
    output = Path(values.output or workdir / "results").expanduser()
    data = {name: values[name].value for name in _DATA_FLAGS if values[name].value}
    for name in names:
        print(parts.run(name, study.Study(size, workdir, output, **data)), flush=True)
    print(f"the results, at the {size.name} size, are in {output}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (RfijaxError, OSError) as error:
        print(f"reproduce: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)

"""usage: rfijax demo [flags]

Simulate one baseline of an SKA1-LOW-like array, flag it, score the mask against the truth, and draw all three.
"""

import os
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import flags

from rfijax.cli import parsing
from rfijax.cli.method_flags import define_method, load_method
from rfijax.errors import UsageError
from rfijax.flagging.arrays import flag
from rfijax.methods.method import Method
from rfijax.report import figures

_TIMES = _CHANNELS = 256
_RFI_SET = 2
_PICTURE = "rfijax-demo.png"


def main(argv: Sequence[str]) -> int:
    values = flags.FlagValues()
    define_method(values)
    flags.DEFINE_string("output", _PICTURE, "The picture to write, or its folder.", flag_values=values)
    flags.DEFINE_integer("seed", 0, "Picks the observation.", 0, 2**31 - 1, flag_values=values)
    parsing.define_platform(values)
    if extra := parsing.parse(values, argv, __doc__):
        raise UsageError(f"demo takes no file; to flag one, run `rfijax flag {extra[0]}`")
    is_folder = values.output.endswith(os.sep) or Path(values.output).is_dir()
    output = Path(values.output, _PICTURE) if is_folder else Path(values.output)
    figures.check_target(output)
    _run(load_method(values), values.sensitivity, values.seed, output)
    return 0


def _run(method: Method, sensitivity: float, seed: int, output: Path) -> None:
    from rfijax.report.picture import draw_comparison
    from rfijax.simulate import ska_low, ska_low_array
    from rfijax.training.metrics import count

    steps, station = np.arange(_TIMES), np.zeros(_TIMES, int)
    key, strengths = ska_low.observation_key(seed, _RFI_SET), ska_low_array.RFI_SETS[_RFI_SET]
    rows = ska_low.rows(key, steps, station, station + 1, channels=_CHANNELS, strengths=strengths)
    data, truth, freqs = np.asarray(rows.data)[..., 0], np.asarray(rows.truth), ska_low_array.freqs(_CHANNELS)
    print(f"Simulated {_TIMES} time steps x {_CHANNELS} channels, {truth.mean():.1%} of them with RFI.", flush=True)

    started = time.perf_counter()
    mask = flag(data, method=method, freqs=freqs, sensitivity=sensitivity)
    print(f"Flagged {mask.mean():.1%} with {method.name} in {time.perf_counter() - started:.1f} s, start-up included.")

    counts = count(mask, truth)
    scores = f"precision {counts.precision:.1%}, recall {counts.recall:.1%}, F1 {counts.f1:.1%}"
    print(f"Scores: {scores}", flush=True)
    draw_comparison(output, data, truth, mask, freqs, f"{method.name}: {scores}")
    print(f"Picture of data, truth and mask: {output}")

"""usage: rfijax simulate PATH [flags]

Writes a simulated observation as the Measurement Set PATH, and where its RFI is as PATH.truth.h5. The scenes are:
  ska_low   an SKA1-LOW-like core, with the same RFI on every baseline
  l_band    dishes among navigation satellites, radars and aircraft, with hydrogen in two galaxies
  s_band    six spectral windows on a calibrator, with telephone bands and uneven weights
  low       an aperture array under a bright sky, with interference near the noise
  masers    a zoomed band, with methanol masers among steady carriers
"""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from rfijax import runtime
from rfijax.arguments import utf8
from rfijax.cli import parsing
from rfijax.errors import RfijaxError, UsageError
from rfijax.report.progress import Reporter
from rfijax.simulate import ska_low_array as array
from rfijax.simulate.observatory.presets import PRESETS

if TYPE_CHECKING:
    from rfijax.datasets.simulated_ms import Simulation

_LARGEST = 2**31 - 1
_MOST_CHANNELS = 2**16
_ROW_BYTES, _SAMPLE_BYTES = 100, 8  # at least
_SKA_LOW = "ska_low"
_SKA_LOW_SIZE = {"antennas": 8, "times": 256, "channels": 256, "polarisations": 4}


def main(argv: Sequence[str]) -> int:
    values = _flags()
    names = parsing.parse(values, argv, __doc__)
    if len(names) != 1:
        raise UsageError("name one Measurement Set to write; see `rfijax simulate --help`")
    preset = PRESETS.get(values.scene)
    defaults, windows = (preset.size, preset.windows) if preset else (_SKA_LOW_SIZE, 1)
    size = {name: getattr(values, name) or default for name, default in defaults.items()}
    if size["polarisations"] not in array.CORRELATIONS:
        raise UsageError(f"--polarisations must be 1, 2 or 4, not {values.polarisations}")
    if preset and values["rfi_set"].present:
        raise UsageError(f"--rfi_set is for the scene {_SKA_LOW} only")
    if windows * size["channels"] > _MOST_CHANNELS:
        raise UsageError(f"{values.scene} has {windows} windows, so --channels is at most {_MOST_CHANNELS // windows}")

    path = Path(names[0])
    utf8("a Measurement Set", path)
    rows, cells = size["times"] * windows * math.comb(size["antennas"], 2), size["channels"] * size["polarisations"]
    _check_room(path, rows, cells)

    from rfijax.datasets import simulated_ms

    simulation = _simulation(values, size)
    with Reporter().progress(str(path)) as progress:
        truth_path, with_rfi = simulated_ms.write(path, simulation, progress=progress)
    print(f"{path}: {rows * cells:,} samples, {with_rfi / (rows * cells):.2%} with RFI; truth in {truth_path}")
    return 0


def _flags() -> flags.FlagValues:
    values = flags.FlagValues()
    flags.DEFINE_enum("scene", _SKA_LOW, [_SKA_LOW, *PRESETS], "What to observe.", flag_values=values)
    for name, least, most, description in (
        ("antennas", 2, array.MAX_STATIONS, "Every pair of them is a baseline."),
        ("times", 1, _LARGEST, "Integrations."),
        ("channels", 1, _MOST_CHANNELS, "In each spectral window."),
        ("polarisations", 1, 4, "1 (XX), 2 (XX, YY) or 4."),
    ):
        description += f" Default: {_SKA_LOW_SIZE[name]} for {_SKA_LOW}, and else the scene's own."
        flags.DEFINE_integer(name, None, description, least, most, flag_values=values)
    sets = "; ".join(f"{number}: {low:g} to {high:g} sigma" for number, (low, high) in array.RFI_SETS.items())
    strength = f"The RFI's strength in {_SKA_LOW}. {sets}."
    flags.DEFINE_integer("rfi_set", 2, strength, min(array.RFI_SETS), max(array.RFI_SETS), flag_values=values)
    flags.DEFINE_integer("seed", 0, "Picks the sky, the noise and the RFI.", 0, _LARGEST, flag_values=values)
    flags.DEFINE_bool("clean", False, "Leave out the RFI, and keep the same sky and noise.", flag_values=values)
    parsing.define_platform(values)
    return values


def _simulation(values: flags.FlagValues, size: dict[str, int]) -> "Simulation":
    if values.scene == _SKA_LOW:
        runtime.start(values.platform)
        from rfijax.datasets.ska_low_rows import SkaLowRows

        return SkaLowRows(**size, rfi_set=values.rfi_set, clean=values.clean, seed=values.seed)

    from rfijax.datasets.scene_rows import SceneRows
    from rfijax.simulate.observatory.track import Track

    return SceneRows(Track(scene=values.scene, **size, seed=values.seed), values.clean)


def _check_room(path: Path, rows: int, cells: int) -> None:
    if rows > _LARGEST:
        raise UsageError(f"{rows:,} rows are over the limit of {_LARGEST:,}; give fewer --times or --antennas")
    free = shutil.disk_usage(path.absolute().parent).free
    if (needed := rows * (_ROW_BYTES + cells * _SAMPLE_BYTES)) > free:
        raise RfijaxError(f"{path}: needs {needed / 1e9:,.1f} GB, but its disk has {free / 1e9:,.1f} GB free")

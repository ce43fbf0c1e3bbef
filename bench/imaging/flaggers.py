"""Each flagger as its users run it: one command on a copy of the set, with its default strategy."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from casacore import tables

from bench.imaging.scene import PARALLEL_HANDS, Scene, column, put
from bench.process import RFIJAX
from rfijax.simulate.observatory.scan import Role

TRICOLOUR, CASA = "tricolour", "CASA tfcrop + rflag"

# As CASA's guides have it: tfcrop on the raw data, and then rflag on the calibrated data.
_CASA_PROGRAM = """
import sys
from casatasks import flagdata
flagdata(sys.argv[1], mode="tfcrop", datacolumn="data", flagbackup=False)
flagdata(sys.argv[1], mode="rflag", datacolumn="corrected", flagbackup=False)
"""
_COMMANDS = {
    "rfijax": (*RFIJAX, "flag"),
    "AOFlagger": ("aoflagger",),
    # It warns against flagging anything but residuals.
    TRICOLOUR: ("tricolour", "--data-column=CORRECTED_DATA", "--subtract-model-column=MODEL_DATA"),
    CASA: (os.environ.get("CASA_PYTHON", ""), "-c", _CASA_PROGRAM),
}


def present() -> list[str]:
    return [label for label, command in _COMMANDS.items() if shutil.which(command[0])]


def mask(label: str, scene: Scene) -> np.ndarray:
    """[row, freq]: where the flagger loses Stokes I."""
    with tempfile.TemporaryDirectory(dir=scene.folder) as folder:
        path = shutil.copytree(scene.path, Path(folder, scene.path.name))
        if label in (TRICOLOUR, CASA):
            _add_column(path, "CORRECTED_DATA", column(path, "DATA") / scene.gains)
            _add_column(path, "MODEL_DATA", scene.sky(Role.CONTINUUM))
        done = subprocess.run([*_COMMANDS[label], path], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{label} failed: {done.stderr[-2000:]}")
        return column(path, "FLAG")[..., PARALLEL_HANDS].any(-1) | column(path, "FLAG_ROW")[:, None]


def _add_column(path: Path, name: str, values: np.ndarray) -> None:
    with tables.table(str(path), readonly=False, ack=False) as table:
        description = tables.makecoldesc(name, table.getcoldesc("DATA"))
        table.addcols(description, table.getdminfo("DATA") | {"NAME": f"Tiled{name}"})
    put(path, name, values)

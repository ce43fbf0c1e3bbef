"""Fast radio-frequency-interference flagging in JAX.

Arrays are [..., time, freq], True means flagged, and frequencies are in Hz.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rfijax.errors import RfijaxError, UsageError

if TYPE_CHECKING:
    from rfijax import runtime
    from rfijax.classical.sumthreshold import sumthreshold
    from rfijax.flagging.arrays import flag
    from rfijax.formats.applying import apply
    from rfijax.formats.casa.ms_changes import restore
    from rfijax.pipeline.files import flag_file
    from rfijax.report.files import report_file

__version__ = "0.3.0"
__all__ = [
    "RfijaxError",
    "UsageError",
    "apply",
    "flag",
    "flag_file",
    "report_file",
    "restore",
    "runtime",
    "sumthreshold",
]

# Imported on first use, so that `rfijax --help` does not wait for JAX.
_HOMES = {
    "apply": "rfijax.formats.applying",
    "flag": "rfijax.flagging.arrays",
    "flag_file": "rfijax.pipeline.files",
    "report_file": "rfijax.report.files",
    "restore": "rfijax.formats.casa.ms_changes",
    "sumthreshold": "rfijax.classical.sumthreshold",
}


def __getattr__(name: str) -> Any:
    if name == "runtime":
        return importlib.import_module("rfijax.runtime")
    if name not in _HOMES:
        raise AttributeError(f"module 'rfijax' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)

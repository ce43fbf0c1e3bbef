"""A picture of a waterfall beside its truth and its mask."""

from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

import rfijax
from rfijax.errors import RfijaxError
from rfijax.formats.durable import staged
from rfijax.formats.observation import file_errors

# Indexed by truth + 2 * mask. The colours stay distinct to colour-blind readers.
OUTCOMES = {"clean": "white", "missed": "#d55e00", "flagged, but clean": "#56b4e9", "found": "black"}


def draw_comparison(
    path: Path, data: np.ndarray, truth: np.ndarray, mask: np.ndarray, freqs: np.ndarray, title: str
) -> None:
    """Write a PNG of `data`, `truth` and `mask`, each [time, freq], at evenly spaced `freqs` in Hz."""
    figure = Figure(figsize=(14, 5), layout="constrained")
    figure.suptitle(title)
    panels = figure.subplots(1, 3, sharex=True, sharey=True)
    style = {"aspect": "auto", "interpolation": "nearest", "extent": (freqs[0] / 1e6, freqs[-1] / 1e6, len(data), 0)}
    amplitude = np.abs(data)
    low, high = np.percentile(amplitude, (5, 99))
    panels[0].imshow(amplitude, norm="log", vmin=low, vmax=high, **style)
    colours = ListedColormap(list(OUTCOMES.values()))
    panels[1].imshow(3 * truth, cmap=colours, vmin=0, vmax=3, **style)
    panels[2].imshow(truth + 2 * mask, cmap=colours, vmin=0, vmax=3, **style)
    for panel, name in zip(panels, ("data (log amplitude)", "truth", "mask"), strict=True):
        panel.set(title=name, xlabel="frequency (MHz)")
    panels[0].set_ylabel("time step")
    keys = [Patch(facecolor=colour, edgecolor="grey", label=name) for name, colour in OUTCOMES.items()]
    figure.legend(handles=keys, loc="outside lower right", ncols=len(keys), frameon=False)
    with file_errors(path), staged(path) as draft:
        _check_replaceable(path)
        figure.savefig(draft, format="png", dpi=110, metadata={"Software": f"rfijax {rfijax.__version__}"})


def _check_replaceable(path: Path) -> None:
    if path.exists():
        with path.open("rb") as file:
            if b"tEXtSoftware\0rfijax" not in file.read(256):
                raise RfijaxError(f"{path}: exists and is not a picture that rfijax drew; choose another --output")

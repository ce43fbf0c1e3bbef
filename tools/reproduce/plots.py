"""The two kinds of plot: curves, and masks beside their data."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from rfijax.datasets.dataset import Example
from rfijax.methods.methods import MethodLike, resolve
from rfijax.report.picture import OUTCOMES

_DPI = 80


class Panel(NamedTuple):
    lines: Mapping[str, tuple[Sequence[Any], Sequence[float]]]  # x and y, by label
    axes: Mapping[str, Any]  # for `Axes.set`
    style: str = "-"


def curves(path: Path, panels: Sequence[Panel]) -> None:
    figure = Figure(figsize=(12, 4), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for label, (x, y) in panel.lines.items():
            axes.plot(x, y, panel.style, label=label)
        axes.set(**panel.axes)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path, dpi=_DPI)


def masks(path: Path, title: str, example: Example, methods: Mapping[str, MethodLike]) -> None:
    """The data, their labels, and what each method finds and misses, three to a row."""
    data, missing, truth = example
    rows = math.ceil((len(methods) + 2) / 3)
    figure = Figure(figsize=(12, 0.8 + 2.8 * rows), layout="constrained")
    figure.suptitle(title, parse_math=False)

    def show(name: str, image: np.ndarray, **colours: Any) -> None:
        axes = figure.add_subplot(rows, 3, len(figure.axes) + 1)
        axes.imshow(np.ma.array(image, mask=missing), aspect="auto", interpolation="nearest", **colours)
        axes.set(title=name, facecolor="lightgrey")

    amplitude = np.abs(data)
    low, high = np.percentile(amplitude[amplitude > 0], (5, 99))
    # Few colours keep the file small.
    show("data (log amplitude)", amplitude, norm="log", vmin=low, vmax=high, cmap=colormaps["viridis"].resampled(16))
    outcomes = {"cmap": ListedColormap(list(OUTCOMES.values())), "vmin": 0, "vmax": 3}
    show("labels", 3 * truth, **outcomes)
    for label, method in methods.items():
        show(label, truth + 2 * resolve(method).detect(data[None, None], missing[None, None], 1.0)[0, 0], **outcomes)
    figure.axes[0].set(xlabel="channel", ylabel="time step")
    keys = [Patch(facecolor=colour, edgecolor="grey", label=name) for name, colour in OUTCOMES.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    figure.savefig(path, dpi=_DPI)

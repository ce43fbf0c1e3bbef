"""What the parts share: where things go, the user's files, and training and scoring at the chosen size."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rfijax.datasets import loading
from rfijax.datasets.dataset import Source
from rfijax.methods.methods import MethodLike
from rfijax.report.progress import Reporter
from rfijax.training import config, trainer
from rfijax.training.evaluation import evaluate
from tools.reproduce.sizes import Overrides, Size

Results = dict[str, Any]  # fit for JSON
Scores = dict[str, dict[str, float]]  # by method

LABELS = {"rfinet": "RFI-Net", "unet": "U-Net", "knn": "KNN"}


class Run(NamedTuple):
    folder: Path
    result: trainer.Result


@dataclasses.dataclass(frozen=True)
class Study:
    """The fields after `output` are the command's flags of those names."""

    size: Size
    workdir: Path
    output: Path
    hide: str = ""
    fast: str = ""
    fast_labels: str = "flags"
    bleien: str = ""
    bleien_reduce: bool = False
    visibilities: Sequence[str] = ()

    def train(self, name: str, model: str, changes: Overrides, sources: Mapping[str, Source] | None = None) -> Run:
        """Train, resume or just find the run `name`: this size's recipe for `model`, after `changes`."""
        shipped, recipe = self.size.recipes[model]
        folder = self.workdir / name
        Reporter().say(f"== {name}")
        return Run(folder, trainer.train(config.load(shipped, {**recipe, **changes}), folder, sources=sources))

    def train_on_hide(self, name: str, model: str, changes: Overrides | None = None) -> Run:
        return self.train(name, model, {"dataset_options": dict(self.size.hide), **(changes or {})})

    def train_in_series(self, model: str, *, share: float = 1.0, without: str = "") -> Run:
        """One of the runs that differ only in `model`, the `share` of the data, or a setting that they go `without`."""
        series = self.size.series
        changes = {**series, "train_fraction": share * series.get("train_fraction", 1.0)}
        if without:
            changes[f"model_settings.{without}"] = False
        # At full size the plain run of the series is the main run, and has its name.
        words = (model, series and "short", share < 1 and f"{100 * share:.0f}", without and f"no_{without}")
        return self.train_on_hide("_".join(word for word in words if word), model, changes)

    def hide_test(self, **options: Any) -> Source:
        return loading.load("hide", "test", **{**self.size.hide, **options})


def score(methods: Mapping[str, MethodLike], source: Source) -> Scores:
    """Each method's precision, recall, F1, accuracy and share flagged, with the counts behind them."""
    found = evaluate(methods, source, curves=False, reporter=Reporter())
    return {label: result.scores() | dataclasses.asdict(result.counts) for label, result in found.items()}

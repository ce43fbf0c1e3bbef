"""Adapts `lite` to a telescope, from flagged files: a short run of the trainer, between two held-out scores."""

import dataclasses
import json
import math
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import jax

from rfijax.datasets import loading
from rfijax.datasets.dataset import Example
from rfijax.datasets.files import Files
from rfijax.datasets.paths import Paths, find_observations
from rfijax.errors import RfijaxError, UsageError
from rfijax.flagging.missing import find_missing
from rfijax.formats import masks
from rfijax.methods import methods
from rfijax.models import saved, scaling
from rfijax.report.progress import Reporter
from rfijax.training import config as configuration
from rfijax.training import trainer
from rfijax.training.evaluation import evaluate

if TYPE_CHECKING:
    from ml_collections import ConfigDict

_TILE = (128, 256)  # the largest, for which the config's batch size and number of tiles are meant
_MOST_FOR_ONE = 8  # small tiles in the place of one of those


@dataclasses.dataclass(frozen=True)
class Finetuned:
    """Scores are against the labels, on tiles that neither trained the model nor picked its weights."""

    start: str  # the method that was adapted
    workdir: Path
    labels: str
    tiles: dict[str, int]  # in each split
    exported_step: int  # 0 if the starting weights were the best on validation
    before: dict[str, float]
    after: dict[str, float]

    @property
    def helped(self) -> bool:
        return self.exported_step > 0 and self.after["f1"] > self.before["f1"]

    def as_json(self) -> str:
        return json.dumps({**dataclasses.asdict(self), "helped": self.helped}, default=str)

    def __str__(self) -> str:
        labels = "the files' flags" if self.labels == "flags" else f"FILE{self.labels}"
        lines = [f"Held-out scores against {labels} (tiles: {self.tiles['test']})"]
        lines.append(f"{'':8}{'precision':>11}{'recall':>11}{'F1':>11}{'flagged':>11}")
        for name, scores in (("before", self.before), ("after", self.after)):
            lines.append(f"{name:8}" + "".join(f"{scores[k]:11.4f}" for k in ("precision", "recall", "f1", "flagged")))
        advice, method = "To use the result", str(self.workdir)
        if not self.helped:
            cause = "held-out F1 did not rise" if self.exported_step else "the starting weights were best on validation"
            advice, method = f"Fine-tuning did not help: {cause}. Go on with", self.start
        return "\n".join([*lines, f"{advice}: rfijax flag FILE --method {shlex.quote(method)}"])


def finetune(
    paths: Paths,
    workdir: str | os.PathLike[str],
    *,
    method: str | os.PathLike[str] = "lite",
    labels: str | None = None,
    mask_dir: str | os.PathLike[str] = "",
    steps: int | None = None,
    quiet: bool = False,
) -> Finetuned:
    """Adapt a `lite` model to the labels of some observations, which are only read.

    Args:
        paths: files, folders or patterns.
        workdir: a new folder, or that of the same run. Afterwards it serves as a `method` for `rfijax.flag`.
        method: "lite", or the path of another trained `lite`.
        labels: "flags", or the suffix of each file's mask file. Default: the first file's flags if it has some, and
            else ".mask.h5".
        mask_dir: the folder of the mask files, if they are not beside the files.
        steps: how long to train. Default: that of configs/finetune.py.
        quiet: print no progress.
    """
    start = saved.load(methods.model_path(method))
    if start.name != "lite":
        raise UsageError(f"only a lite model can be fine-tuned, and {method} is a {start.name}")
    overrides = {"start_from": os.fspath(method), "model_settings": dict(start.settings)}
    config = configuration.load("finetune", overrides | ({} if steps is None else {"num_steps": steps}))
    files = find_observations(paths, ignore=() if labels in (None, "flags") else (str(labels),))
    _fit_to_files(config, files, labels, os.fspath(mask_dir))

    reporter = Reporter(quiet)
    options = config.dataset_options
    reporter.say(f"reading tiles of {options['times']} x {options['channels']}, with labels={options['labels']}")
    splits = _examples(config)
    sources = {split: splits[split] for split in ("train", "validation")}
    result = trainer.train(config, workdir, sources=sources, quiet=quiet)
    found = evaluate({"before": method, "after": workdir}, splits["test"], curves=False, reporter=reporter)
    before, after = (evaluation.scores() for evaluation in found.values())
    tiles = {split: len(examples) for split, examples in splits.items()}
    return Finetuned(config.start_from, Path(workdir), options["labels"], tiles, result.exported_step, before, after)


def _fit_to_files(config: "ConfigDict", files: list[Path], labels: str | None, mask_dir: str) -> None:
    """Name the files in `config`, with the tiles and labels that suit the first. A step never grows in samples."""
    has_mask = bool(mask_dir) or masks.mask_path(files[0]).is_file()
    reader = Files(path=files[0], labels=labels or (masks.SUFFIX if has_mask else "flags"), mask_dir=mask_dir)
    reader.inputs()
    with reader.open(files[0]) as observation:
        block = next(observation.blocks(2**20))
    if labels is None:
        # Search data's zero weights and the flags on lost samples are no flagger's work.
        own = None if mask_dir or observation.is_search else block.flags
        labels = "flags" if own is not None and (own & ~find_missing(block.data)).any() else reader.labels
    if labels == "flags" and block.flags is None:
        raise RfijaxError(_no_labels(f"{files[0]} has no flags"))
    # Equal tiles that cover the waterfall leave no strip that is mostly padding.
    shape = [math.ceil(size / math.ceil(size / most)) for size, most in zip(block.data.shape[-2:], _TILE, strict=True)]
    padded = math.prod(size + -size % scaling.multiple(config.scaling) for size in shape)
    more = min(math.prod(_TILE) // padded, _MOST_FOR_ONE)
    config.batch_size = math.ceil(config.batch_size * more / jax.device_count()) * jax.device_count()
    config.dataset_options = config.dataset_options | {
        "path": [str(file.absolute()) for file in files],
        "labels": labels,
        "mask_dir": mask_dir,
        "times": shape[0],
        "channels": shape[1],
        "max_tiles": config.dataset_options["max_tiles"] * more,
    }


def _examples(config: "ConfigDict") -> dict[str, list[Example]]:
    """The data set's splits. They are small and used once, so no prepared copy is left in the cache."""
    splits = {}
    for split, examples in loading.in_memory(config.dataset, **config.dataset_options).items():
        # A tile that is flagged all over tells of a bad antenna or scan, which the network cannot see.
        splits[split] = [example for example in examples if not (example.truth | example.missing).all()]
        if not splits[split]:
            raise RfijaxError(f"too little unflagged data to fine-tune: none is left for the {split} split")
        if split == "train" and not any(example.truth.any() for example in splits[split]):
            raise RfijaxError(_no_labels("no sample that was read for training is labelled as interference"))
    return splits


def _no_labels(cause: str) -> str:
    return f"nothing to learn from: {cause}; give flagged files, or name their mask files, as in --labels=.mask.h5"

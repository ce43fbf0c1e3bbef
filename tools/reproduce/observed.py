"""Sun et al.'s real data: LeNet learns from AOFlagger's flags on some visibilities, and is tested on others."""

import dataclasses
from pathlib import Path

import numpy as np

from rfijax.classical.precision import single_precision
from rfijax.datasets.dataset import Example, Record
from rfijax.datasets.recorded import Recorded, ascending
from rfijax.errors import RfijaxError
from rfijax.flagging.missing import find_missing
from rfijax.formats import Block, Observation
from tools.reproduce import baselines, plots, tables
from tools.reproduce.study import Results, Study, score


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Flagged(Recorded):
    """Visibilities labelled by AOFlagger. What the file itself flags is missing."""

    # Large enough to leave most waterfalls whole. The padding is cut off again.
    times: int = 1024
    channels: int = 4096

    def _label(self, observation: Observation, block: Block) -> Record:
        data, missing = single_precision(block.data), find_missing(block.data, block.flags)
        return ascending(block, Record(data, missing, (baselines.aoflagger().detect(data, missing, 1.0),)))


def labelled(path: str, *, validation: float, test: float) -> dict[str, list[Example]]:
    """The splits of the visibilities in `path`, with AOFlagger's flags as their labels."""
    records = _Flagged(path=path, validation_share=validation, test_share=test).splits()
    splits = {split: [_unpadded(record) for record in found] for split, found in records.items()}
    if not splits["train"] or not np.iscomplexobj(splits["train"][0].data) or (test and not splits["test"]):
        raise RfijaxError(f"{path}: has too few unflagged complex visibilities")
    return splits


def _unpadded(record: Record) -> Example:
    times, channels = (np.flatnonzero(~record.missing.all(axis))[-1] + 1 for axis in (1, 0))
    return Example(*(array[:times, :channels].copy() for array in (record.data, record.missing, *record.truths)))


def measure(study: Study) -> Results:
    results = {}
    for paths in study.visibilities:
        path, *others = paths.split(",")
        name = Path(path).name
        # The paper held out a third of its LOFAR observation.
        splits = labelled(path, validation=0.1, test=1 / 3)
        tests = {"held-out third": splits.pop("test")}
        tests |= {Path(other).name: labelled(other, validation=0, test=0)["train"] for other in others}
        changes = {"dataset": "files", "dataset_options": {"path": path}}
        methods = {
            "LeNet": study.train(f"lenet_{name}", "lenet", changes, splits).folder,
            "amplitude threshold": baselines.best_threshold(splits["train"]),
            "3-sigma clip": baselines.sigma_clip(3),
            "flag everything": baselines.everything(),
        }
        shown, examples = list(tests.items())[-1]
        busiest = max(examples, key=lambda example: example.truth.sum())
        title = f"Trained on {name}, tested on {shown}; the labels are AOFlagger's"
        plots.masks(study.output / f"observed_{name}.png", title, busiest, {"LeNet": methods["LeNet"]})
        results[name] = {
            "training samples": sum(int((~example.missing).sum()) for example in splits["train"]),
            "scores": {label: score(methods, examples) for label, examples in tests.items()},
        }
    return results


def report(results: Results, output: Path) -> list[str]:
    return [
        tables.comparison(
            f"Agreement with AOFlagger after training on {found['training samples']:,} visibilities of {name}",
            found["scores"],
        )
        for name, found in results.items()
    ]

"""The RFI-Net paper's comparisons of methods: Table 4 on HIDE, and Tables 5 and 6 on observations."""

from pathlib import Path

import numpy as np

from rfijax.datasets import loading
from rfijax.datasets.dataset import Example, Source
from rfijax.formats.observation import file_errors
from tools.reproduce import baselines, plots, published, tables
from tools.reproduce.study import LABELS, Results, Study, score

RULES = {"paper": "The paper's truth rule (500 ADU)", "1sigma": "The 1-sigma truth rule"}

# The paper's last 76 files run from 05:00 to midnight, and HIDE's day from 06:00 to 22:00.
_PAPER_DAYTIME = 5 / 6


def on_hide(study: Study) -> Results:
    """Table 4 under each truth rule, with models trained for that rule."""
    results = {}
    for rule, title in RULES.items():
        sets = {"held-out tiles": study.hide_test(truth=rule)}
        if study.hide:
            sets["genuine HIDE"] = genuine(Path(study.hide), rule)
        suffix, changes = ("", {}) if rule == "paper" else (f"_{rule}", {"dataset_options.truth": rule})
        methods = {label: study.train_on_hide(model + suffix, model, changes).folder for model, label in LABELS.items()}
        methods |= {"seek": "seek"}
        plots.masks(
            study.output / f"hide_{rule}.png", f"{title}, on a held-out tile", sets["held-out tiles"][0], methods
        )
        methods |= {"flag everything": baselines.everything()}
        results[rule] = {name: score(methods, source) for name, source in sets.items()}
    return results


def report_hide(results: Results, output: Path) -> list[str]:
    return [
        tables.comparison(title, results[rule], published.HIDE if rule == "paper" else None)
        for rule, title in RULES.items()
    ]


def genuine(path: Path, rule: str) -> Source:
    """HIDE's own output: tiles of its files, or the whole waterfalls of an .npz of `data`, `paper_mask` and `inr`."""
    if path.suffix != ".npz":
        return loading.load("hide", "all", path=path, truth=rule, validation_share=0, test_share=0)
    with file_errors(path), np.load(path) as arrays:
        truths = arrays["paper_mask"] if rule == "paper" else arrays["inr"] >= 1
        return [Example(data, np.zeros_like(truth), truth) for data, truth in zip(arrays["data"], truths, strict=True)]


def seek_by_day(study: Study) -> Results:
    """`seek` on tiles with as much daytime as the paper's test set seems to have had. Its recall depends on that."""
    tiles = study.hide_test(daytime=_PAPER_DAYTIME, num_train=0, num_validation=0)
    return {"five tiles in six by day": score({"seek": "seek", "flag everything": baselines.everything()}, tiles)}


def report_seek(results: Results, output: Path) -> list[str]:
    return [tables.comparison(RULES["paper"], results, published.HIDE)]


def on_surveys(study: Study) -> Results:
    """Tables 5 and 6, for whichever of the two surveys the user has."""
    surveys = {
        "fast": ("files", {"path": study.fast, "labels": study.fast_labels}),
        "bleien": ("bleien", {"path": study.bleien, "reduce": study.bleien_reduce}),
    }
    results = {}
    for name, (dataset, options) in surveys.items():
        if options["path"]:
            train, test = (loading.load(dataset, split, **options) for split in ("train", "test"))
            changes = {"dataset": dataset, "dataset_options": options}
            methods = {label: study.train(f"{name}_{model}", model, changes).folder for model, label in LABELS.items()}
            seek = baselines.best_seek(train)
            methods |= {"seek": seek}
            plots.masks(study.output / f"{name}.png", f"A held-out tile of --{name}", test[0], methods)
            scores = score(methods | {"flag everything": baselines.everything()}, test)
            results[name] = {"seek": dict(seek.settings), "scores": scores}
    return results


def report_surveys(results: Results, output: Path) -> list[str]:
    return [
        tables.comparison(f"The files of --{name}", {"held-out tiles": found["scores"]}, published.SURVEYS[name])
        for name, found in results.items()
    ]

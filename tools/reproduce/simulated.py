"""Sun et al.'s simulation: LeNet, trained on RFI set 2, on the three RFI sets and their clean twins."""

from pathlib import Path

from rfijax.datasets import loading
from rfijax.datasets.dataset import Source
from tools.reproduce import baselines, plots, published, tables
from tools.reproduce.study import Results, Study, score

_TRAINED_ON = 2
_SETS = (1, 2, 3)


def measure(study: Study) -> Results:
    def load(split: str, rfi_set: int, clean: bool = False) -> Source:
        return loading.load("ska_low", split, **study.size.ska_low, rfi_set=rfi_set, clean=clean)

    aoflagger = baselines.aoflagger()
    data = {"dataset_options": {**study.size.ska_low, "rfi_set": _TRAINED_ON}}
    threshold = baselines.best_threshold(load("train", _TRAINED_ON))
    methods = {
        "LeNet": study.train("lenet", "lenet", data).folder,
        "LeNet, amplitude only": study.train("lenet_amplitude", "lenet", {**data, "scaling": "amplitude"}).folder,
        "amplitude threshold": threshold,
        "AOFlagger": aoflagger,
        **{f"{sigmas}-sigma clip": baselines.sigma_clip(sigmas) for sigmas in (3, 5)},
    }
    shown = {label: methods[label] for label in ("LeNet", "amplitude threshold", "AOFlagger", "3-sigma clip")}
    plots.masks(study.output / "ska_low.png", "An observation of set 1, the faintest", load("all", 1)[0], shown)
    return {
        "threshold": dict(threshold.settings),
        "rfi": {
            "set 2, held out": score(methods, load("test", _TRAINED_ON)),
            **{f"set {number}": score(methods, load("all", number)) for number in _SETS if number != _TRAINED_ON},
        },
        "clean": {f"twin of set {number}": score(methods, load("all", number, clean=True)) for number in _SETS},
    }


def report(results: Results, output: Path) -> list[str]:
    clean = results["clean"]
    rows = [
        [
            method,
            f"{published.CLEAN[method]:g}" if method in published.CLEAN else "",
            *(f"{100 * scores[method]['flagged']:.4f}" for scores in clean.values()),
        ]
        for method in next(iter(clean.values()))
    ]
    title = f"The RFI sets, with the amplitude threshold at {results['threshold']['sigmas']:.2f} sigma"
    return [
        tables.comparison(title, results["rfi"], published.SET_2),
        tables.table("Per cent flagged in the clean sets", ["method", "paper", *clean], rows),
    ]

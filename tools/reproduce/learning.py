"""The RFI-Net paper's sections 5.4 to 5.6: less training data, overfitting, and convergence."""

from pathlib import Path

from tools.reproduce import plots, published, tables
from tools.reproduce.study import LABELS, Results, Study, score

NETWORKS = ("rfinet", "unet")
SHARES = (0.25, 0.5, 0.75, 1.0)
# The model, and the setting that is switched off.
VARIANTS = {
    "RFI-Net": ("rfinet", ""),
    "no batch norm": ("rfinet", "batch_norm"),
    "no residual units": ("rfinet", "residual"),
    "U-Net": ("unet", ""),
}


def fractions(study: Study) -> Results:
    """Test scores after the same number of steps on each share of the training tiles."""
    return {
        f"{share:.0%}": score(
            {LABELS[model]: study.train_in_series(model, share=share).folder for model in NETWORKS}, study.hide_test()
        )
        for share in SHARES
    }


def report_fractions(results: Results, output: Path) -> list[str]:
    panels = [
        plots.Panel(
            {LABELS[m]: (list(results), [100 * s[LABELS[m]][key] for s in results.values()]) for m in NETWORKS},
            {"xlabel": "share of the training tiles", "title": f"test {name} (%)"},
            "o-",
        )
        for key, name in (("precision", "precision"), ("recall", "recall"), ("f1", "F1"))
    ]
    plots.curves(output / "fractions.png", panels)
    return [tables.comparison("Held-out tiles, by the share of the training tiles used", results)]


def overfitting(study: Study) -> Results:
    """The scores of Table 4's networks on training tiles and on test tiles."""
    return {LABELS[model]: study.train_on_hide(model, model).result.scores for model in NETWORKS}


def report_overfitting(results: Results, output: Path) -> list[str]:
    rows = [
        [label, split, tables.joined(published.SPLITS[label][split]), tables.triple(scores)]
        for label, splits in results.items()
        for split, scores in splits.items()
    ]
    return [tables.table(f"Training and test tiles, as {tables.TRIPLE}", ["method", "tiles", "paper", "rfijax"], rows)]


def convergence(study: Study) -> Results:
    """Each variant's training loss, and its validation accuracy and F1, by step."""
    results = {}
    for label, (model, without) in VARIANTS.items():
        history = study.train_in_series(model, without=without).result.history
        results[label] = {
            split: {key: [entry[key] for entry in history[split]] for key in ("step", *keys)}
            for split, keys in (("train", ["loss"]), ("validation", ["loss", "accuracy", "f1"]))
        }
    return results


def report_convergence(results: Results, output: Path) -> list[str]:
    panels = [
        plots.Panel(
            {label: (history[split]["step"], history[split][key]) for label, history in results.items()},
            {"xlabel": "step", **axes},
        )
        for split, key, axes in (
            ("train", "loss", {"title": "training loss", "yscale": "log"}),
            ("validation", "accuracy", {"title": "validation accuracy"}),
        )
    ]
    plots.curves(output / "convergence.png", panels)
    rows = []
    for label, history in results.items():
        steps, losses, _, f1 = history["validation"].values()
        reached = next((f"{step}" for step, value in zip(steps, f1, strict=True) if value >= 0.95), "never")
        rows.append([label, reached, f"{losses[-1]:.3f}", f"{100 * f1[-1]:.2f}"])
    header = ["variant", "first step with an F1 of 95%", "last loss", "last F1 (%)"]
    return [tables.table("Validation tiles", header, rows)]

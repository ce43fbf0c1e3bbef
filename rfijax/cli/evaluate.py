"""`rfijax evaluate`."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from rfijax import runtime
from rfijax.arguments import utf8
from rfijax.cli import parsing
from rfijax.errors import UsageError
from rfijax.methods import methods
from rfijax.report import figures
from rfijax.training.config import parse_value

USAGE = """
usage: rfijax evaluate METHOD... [--dataset NAME] [--split NAME] [--option KEY=VALUE ...] [flags]

Scores flagging methods against a data set's truth. A METHOD is a name, such as sumthreshold,
or a trained model's path.
"""

_COLUMNS = {
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "accuracy": "accuracy",
    "flagged": "flagged",
    "roc_auc": "ROC area",
    "pr_auc": "PR area",
    "best_f1": "best F1",
}


def main(argv: Sequence[str]) -> int:
    values = _flags()
    names = parsing.parse(values, argv, USAGE) + values.method
    if not names:
        raise UsageError("name at least one method, as in `rfijax evaluate sumthreshold runs/rfinet`")
    options = dict(map(_option, values.option))
    _check_plot(values)
    utf8("--data_dir", values.data_dir or runtime.cache_dir())
    for name in names:
        methods.check(name)
    runtime.start(values.platform)

    from rfijax.datasets import loading
    from rfijax.report import progress
    from rfijax.training import evaluation, items

    loading.configure(values.dataset, **options)
    flaggers = {name: methods.resolve(name) for name in names}
    source = loading.load(values.dataset, values.split, data_dir=values.data_dir, **options)
    source = items.spread(source, values.limit or len(source))
    found = evaluation.evaluate(flaggers, source, curves=values.curves, reporter=progress.Reporter())

    results = {name: result.to_json() for name, result in found.items()}
    title = f"{values.dataset}, {values.split} split, {len(source)} waterfalls"
    record = {"dataset": values.dataset, "split": values.split, "options": options, "waterfalls": len(source)}
    print(f"{title}\n{_table(results)}", file=sys.stderr if values.json else sys.stdout)
    if values.json:
        print(json.dumps({**record, "methods": results}))
    if values.plot:
        from rfijax.report.curves import plot_curves

        plot_curves(results, values.plot, title=title)
    return 0


def _flags() -> flags.FlagValues:
    values = flags.FlagValues()
    flags.DEFINE_multi_string("method", [], "The same as a METHOD argument.", flag_values=values)
    flags.DEFINE_string("dataset", "hide", "The data set.", flag_values=values)
    flags.DEFINE_enum("split", "test", ["train", "validation", "test", "all"], "Its split.", flag_values=values)
    flags.DEFINE_multi_string("option", [], "KEY=VALUE, an option of the data set; repeatable.", flag_values=values)
    flags.DEFINE_string("data_dir", None, "Where prepared data sets are kept. Default: the cache.", flag_values=values)
    flags.DEFINE_integer("limit", None, "Score at most this many waterfalls, evenly spaced.", 1, flag_values=values)
    flags.DEFINE_bool("curves", True, "Find the curves and their areas; --nocurves is faster.", flag_values=values)
    flags.DEFINE_bool("json", False, "Print the scores and the curves as JSON.", flag_values=values)
    flags.DEFINE_string("plot", None, "Draw the curves in this .png, .pdf or .svg file.", flag_values=values)
    parsing.define_platform(values)
    return values


def _option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--option must be KEY=VALUE, not '{text}'")
    return key, parse_value(value, key)


def _check_plot(values: flags.FlagValues) -> None:
    if not values.plot:
        return
    path = Path(values.plot)
    if not values.curves:
        raise UsageError("--plot draws the curves, so it cannot go with --nocurves")
    if path.suffix.lower() not in figures.SIGNED or not path.parent.is_dir():
        raise UsageError(f"--plot must be a .png, .pdf or .svg file in a folder that exists, not '{path}'")
    figures.check_target(path)


def _table(results: Mapping[str, Mapping[str, Any]]) -> str:
    columns = [key for key in _COLUMNS if any(key in result for result in results.values())]
    width = max(map(len, ["method", *results]))
    rows = [("method", [_COLUMNS[key] for key in columns])]
    rows += [(name, [f"{result[key]:.4f}" for key in columns]) for name, result in results.items()]
    return "\n".join(name.ljust(width) + "".join(cell.rjust(11) for cell in cells) for name, cells in rows)

"""Markdown tables of scores."""

from collections.abc import Iterable, Mapping, Sequence

from tools.reproduce.study import Scores

TRIPLE = "precision / recall / F1 in per cent"


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([f"{title}:", "", *lines, ""])


def joined(percentages: Iterable[float]) -> str:
    return " / ".join(f"{value:.2f}" for value in percentages)


def triple(scores: Mapping[str, float]) -> str:
    return joined(100 * scores[name] for name in ("precision", "recall", "f1"))


def comparison(title: str, columns: Mapping[str, Scores], paper: Mapping[str, Sequence[float]] | None = None) -> str:
    """A row for each method, with the `paper`'s figures, and ours on each data set of `columns`."""
    rows = [
        [method, *([joined(paper.get(method, ()))] if paper else []), *(triple(s[method]) for s in columns.values())]
        for method in next(iter(columns.values()))
    ]
    return table(f"{title}, as {TRIPLE}", ["method", *(["paper"] if paper else []), *columns], rows)

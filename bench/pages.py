"""python -m bench.pages [JSON]

Rewrites the tables in docs/benchmarks.md, and draws the README's chart, from docs/benchmarks.json.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parents[1] / "docs"
Row = dict[str, Any]

_RATES = {"path": "path", "shape": "shape", "rfijax": "rfijax", "peer": "peer's", "ratio": "ratio", "limit": "floor's"}
_NETWORKS = {"path": "path", "unit": "unit", "rfijax": "rfijax", "name": "peer", "peer": "peer's", "ratio": "ratio"}
_NETWORKS |= {"stock_rate": "stock PyTorch", "limit": "floor's"}
# For each part, its rows' keys and their headings.
COLUMNS = {
    "flaggers": _RATES,
    "wide": _RATES,
    "lenet": {"path": "path", "shape": "shape"} | _NETWORKS,
    "networks": _NETWORKS,
    "readers": {"path": "format", "rfijax": "GB/s", "peer": "plain read, GB/s", "msamples": "Msamples/s"},
    "commands": {"path": "input", "cold": "cold", "warm": "warm", "peak_mb": "peak MB", "peer_seconds": "aoflagger"}
    | {"ratio": "ratio", "first_call": "API, first call", "second_call": "second call", "api_peak_mb": "peak MB"},
    "memory": {"path": "file", "peak_mb": "peak MB", "unlimited_peak_mb": "with no limit", "equal": "flags equal"}
    | {"seconds": "seconds", "nanoseconds": "ns a sample"},
    "imaging": {"case": "scene", "path": "flags", "noise": "noise over the twin's", "over_best": "over the best mask's"}
    | {"lines_kept": "line flux kept", "flagged": "flagged", "clean_lost": "clean data lost"},
}
_FORMATS = {
    "ratio": "{:,.2f}x",
    "equal": "{:.4%}",
    "flagged": "{:.1%}",
    "clean_lost": "{:.1%}",
    "lines_kept": "{:.1%}",
    "noise": "{:.2f}",
    "over_best": "{:.2f}",
}
_HEADLINE = re.compile(r"lite|sumthreshold|bare kernel|2 GB Measurement Set|(RFI-Net|U-Net) .*|LeNet training")


def table(part: str, results: dict[str, Any]) -> str:
    """One table for each platform that was measured."""
    columns, tables = COLUMNS[part], []
    for platform, parts in results.items():
        if part in parts:
            rows = _by_scene(parts[part]["rows"]) if part == "imaging" else map(_derived, parts[part]["rows"])
            cells = [[_cell(key, row) for key in columns] for row in rows]
            lines = [f"| {' | '.join(line)} |" for line in (columns.values(), ["---"] * len(columns), *cells)]
            tables.append("\n".join([*([f"{platform.upper()}:", ""] if len(results) > 1 else []), *lines]))
    return "\n\n".join(tables) or "Not measured."


def _by_scene(rows: list[Row]) -> list[Row]:
    """Each scene's rows together, with their noise over that of its best mask."""
    best = {row["case"]: row["noise"] for row in rows if row["path"] == "best mask"}
    scenes = list(dict.fromkeys(row["case"] for row in rows))
    return [
        row | ({"over_best": row["noise"] / best[row["case"]]} if row["case"] in best else {})
        for row in sorted(rows, key=lambda row: scenes.index(row["case"]))
    ]


def _derived(row: Row) -> Row:
    extra = {"name": row.get("peer"), "peer": row.get("peer_rate")}
    if "samples" in row:
        extra["nanoseconds"] = 1e9 * row["seconds"] / row["samples"]
    return row | extra | {"path": ", ".join(filter(None, [row["path"], row.get("case")]))}


def _cell(key: str, row: Row) -> str:
    if (value := row.get(key)) is None or isinstance(value, str):
        return value or ""
    return _FORMATS.get(key, "{:,.0f}" if abs(value) >= 100 else "{:.3g}").format(value)


def headline(parts: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Ratios by peer, then by label. LeNet's table over PyTorch is no comparison of like with like, and is left out."""
    ratios: dict[str, dict[str, float]] = {"AOFlagger": {}, "PyTorch": {}}
    for row in (
        row for part in ("flaggers", "commands", "networks", "lenet") for row in parts.get(part, {}).get("rows", ())
    ):
        if "ratio" in row and _HEADLINE.fullmatch(row["path"]) and not row.get("case"):
            shape = f", {row['shape'].partition(' x ')[2]}" if row["peer"] == "AOFlagger" else ""
            ratios["PyTorch" if "PyTorch" in row["peer"] else "AOFlagger"][row["path"] + shape] = row["ratio"]
    return {peer: dict(sorted(rows.items(), key=lambda item: _rank(item[0]))) for peer, rows in ratios.items()}


def _rank(label: str) -> int:
    return next(rank for rank, start in enumerate(("lite", "2 GB", "sum", "bare", "")) if label.startswith(start))


def chart(results: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.3 * len(results)), layout="constrained")
    for axes, (platform, parts) in zip(figure.subplots(len(results), 2, squeeze=False), results.items(), strict=True):
        machine = next(iter(parts.values()))["machine"]
        where = f"{machine['cores']} CPU cores" if platform == "cpu" else machine["devices"][0]
        for plot, (peer, ratios) in zip(axes, headline(parts).items(), strict=True):
            plot.bar_label(plot.barh(list(ratios), list(ratios.values()), color="#2a6fb0"), fmt="%.1fx", padding=3)
            plot.axvline(1, color="0.3", linestyle=":")
            plot.set(title=f"Speed over {peer}, on {where}", xticks=[1], xticklabels=[peer], ylim=(9.6, -0.6))
            plot.margins(x=0.12)
            plot.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main(source: Path = DOCS / "benchmarks.json") -> None:
    results, page = json.loads(source.read_text()), DOCS / "benchmarks.md"
    marked = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
    page.write_text(marked.sub(lambda m: f"<!-- {m[1]} -->\n{table(m[1], results)}\n<!-- end -->", page.read_text()))
    chart(results, DOCS / "speed.png")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

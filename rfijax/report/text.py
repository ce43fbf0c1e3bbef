"""A report as plain text, of about the same length for any file."""

import math
import textwrap

from rfijax.arguments import printable
from rfijax.report import leftovers
from rfijax.report.sections import percent, sections
from rfijax.report.tables import KIND, Tables, percentages

_LISTED = 16
_BAR = 20
_NAME_WIDTH, _LINE_WIDTH = 56, 100


def as_text(report: Tables) -> str:
    compared = report.after is not None
    shown = slice(0 if compared else 1, 2)
    topics = sections(report, _LISTED)
    every = [listing for listings in topics.values() for listing in listings]
    levels = leftovers.tables(report.left)
    names = [name for table in every for name in (table.title, *table.names)]
    names += [name for table in levels for name in (table.title, *table.names)]
    longest = max((len(printable(name)) for name in names), default=0)
    width = min(longest, _NAME_WIDTH)

    def row(name: str, cells: list[str], bar: str = "") -> str:
        return f"  {printable(name):{width}}{''.join(f'{cell:>9}' for cell in cells)}  {bar}".rstrip()

    total = " -> ".join(map(percent, percentages(report.counts)[shown]))
    lines = [f"{KIND}: {printable(report.file)} ({report.format}, {printable(report.column)})"]
    lines += [f"  {name}: {printable(words)}" for name, words in sources(report).items()]
    lines.append(f"  {total} of {report.samples:,} samples flagged")
    lines += [line for remark in leftovers.remarks(report) for line in _wrapped(remark)]
    for topic, listings in topics.items():
        lines += ["", f"By {topic}"]
        for index, listing in enumerate(listings):
            lines += [""] * bool(index) + [row(listing.title, ["before", "after"] if compared else ["flagged"])]
            for name, shares in zip(listing.names, percentages(listing.counts), strict=True):
                before, after = (round(share * _BAR / 100) for share in shares)
                lines.append(row(name, list(map(percent, shares[shown])), ("=" * before).ljust(after, "+")[:after]))
            lines += _wrapped(listing.note)
    for table in levels:
        heads = ["before", "after", "noise"] if compared else ["kept", "noise"]
        lines += ["", "RMS, the sky included, beside the expected noise", row(table.title, heads)]
        for name, values in zip(table.names, table.values[:, shown.start :], strict=True):
            lines.append(row(name, [f"{value:.3g}" if math.isfinite(value) else "-" for value in values]))
    return "\n".join(lines)


def _wrapped(sentence: str) -> list[str]:
    return textwrap.wrap(printable(sentence), _LINE_WIDTH, initial_indent="  ", subsequent_indent="    ")


def sources(report: Tables) -> dict[str, str]:
    """Which flags were counted."""
    return {"counted": report.before} if report.after is None else {"before": report.before, "after": report.after}

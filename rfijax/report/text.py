"""A report as plain text, of about the same length for any file."""

import textwrap

from rfijax.arguments import printable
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
    longest = max((len(printable(name)) for listing in every for name in (listing.title, *listing.names)), default=0)
    width = min(longest, _NAME_WIDTH)

    def row(name: str, cells: list[str], bar: str = "") -> str:
        return f"  {printable(name):{width}}{''.join(f'{cell:>9}' for cell in cells)}  {bar}".rstrip()

    total = " -> ".join(map(percent, percentages(report.counts)[shown]))
    lines = [f"{KIND}: {printable(report.file)} ({report.format}, {printable(report.column)})"]
    lines += [f"  {name}: {printable(words)}" for name, words in sources(report).items()]
    lines.append(f"  {total} of {report.samples:,} samples flagged")
    for topic, listings in topics.items():
        lines += ["", f"By {topic}"]
        for index, listing in enumerate(listings):
            lines += [""] * bool(index) + [row(listing.title, ["before", "after"] if compared else ["flagged"])]
            for name, shares in zip(listing.names, percentages(listing.counts), strict=True):
                before, after = (round(share * _BAR / 100) for share in shares)
                lines.append(row(name, list(map(percent, shares[shown])), ("=" * before).ljust(after, "+")[:after]))
            lines += textwrap.wrap(printable(listing.note), _LINE_WIDTH, initial_indent="  ", subsequent_indent="    ")
    return "\n".join(lines)


def sources(report: Tables) -> dict[str, str]:
    """Which flags were counted."""
    return {"counted": report.before} if report.after is None else {"before": report.before, "after": report.after}

"""A report as one HTML page, which runs no script and loads nothing."""

import base64
import dataclasses
import html
from collections.abc import Iterator

import rfijax
from rfijax.arguments import printable
from rfijax.report import leftovers, plots
from rfijax.report.result import Report
from rfijax.report.sections import Listing, percent, sections, spectrum
from rfijax.report.tables import percentages
from rfijax.report.text import sources
from rfijax.report.waterfalls import Waterfall

_LISTED = 128
_SPECTRA = 8  # plots of the RMS
_ROWS = 16  # of a table; a longer listing continues in the next
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_REASONS = {"only": "", "worst": "Most flagged: ", "typical": "Typical: "}
_STYLE = f"""
body {{ font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 1080px; margin: auto;
  padding: 4px 14px 24px; overflow-wrap: anywhere }}
h1 {{ font-size: 1.5em; margin-bottom: 0 }}
h2 {{ font-size: 1.2em; margin-top: 1.8em; border-bottom: 1px solid #ccc }}
h3 {{ font-size: 1em; margin-bottom: 0 }}
p {{ margin: .3em 0 }}
.total {{ font-size: 1.25em; margin: .6em 0 }}
.note {{ color: #555; font-size: .9em }}
.grid {{ display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 400px), 1fr)); gap: 14px 32px;
  align-items: start }}
figure {{ margin: 0 }}
figcaption {{ text-align: center; margin-top: .4em }}
img {{ width: 100%; display: block }}
table {{ width: 100%; border-collapse: collapse; font-size: .9em; font-variant-numeric: tabular-nums }}
th, td {{ padding: 2px 0 2px 10px; text-align: right; white-space: nowrap; width: 4.2em }}
tr {{ border-bottom: 1px solid #eee }}
tr > :first-child {{ padding-left: 0; text-align: left; white-space: normal; width: auto }}
tr > :last-child {{ width: 16% }}
@media (max-width: 460px) {{ tr > :last-child {{ display: none }} }}
.bar {{ display: flex; height: .8em; background: #eee }}
.key {{ display: inline-block; width: .8em; height: .8em; margin-right: .3em }}
.earlier {{ background: {plots.EARLIER} }}
.new {{ background: {plots.NEW} }}
.absent {{ background: {plots.ABSENT}; outline: 1px solid #ccc }}
"""


def as_html(report: Report) -> str:
    """The page, from its <html> tag on."""
    compared = report.after is not None
    total = " &rarr; ".join(f"<b>{_text(percent(share))}</b>" for share in percentages(report.counts)[not compared :])
    keys = ("earlier", "new")
    parts = [
        '<html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{_text(report.file.name)}: flags</title><style>{_STYLE}</style></head><body>",
        f"<h1>{_text(report.file.name or report.file)}</h1>",
        f'<p class="note">{_text(report.file)} ({_text(report.format)}, {_text(report.column)})</p>',
        f'<p class="total">{total} of {report.samples:,} samples flagged</p>',
        *(
            f'<p><span class="key {key}"></span>{name}: {_text(words)}</p>'
            for key, (name, words) in zip(keys, sources(report).items(), strict=False)
        ),
        *(f"<p>{_text(remark)}</p>" for remark in leftovers.remarks(report)),
    ]
    topics = sections(report, _LISTED)
    time_label = "time from the start (s)" if report.by_time["unit"] == "s" else "time step"
    occupancy = []
    if "channel" in topics:
        positions, counts, unit = spectrum(report.by_channel)
        png = plots.occupancy(positions, counts, "frequency (MHz)" if unit == "MHz" else unit, compared)
        occupancy.append(_figure(png, "percentage flagged by channel"))
    if "time" in topics:
        png = plots.occupancy(report.by_time["time"], report.by_time.counts, time_label, compared)
        occupancy.append(_figure(png, "percentage flagged by time"))
    parts += ["<h2>Occupancy</h2>", _grid(occupancy), *_rms(report), "<h2>Waterfalls</h2>"]
    if report.array_mean:
        parts += _array_mean(report.array_mean, time_label, compared)
    for reason, picture in report.waterfalls.items():
        parts += _waterfall(report, reason, picture, time_label)
    parts.append(
        '<p class="note">Grey is the mean amplitude, or the mean of real data. The more of a pixel is flagged, the'
        ' deeper its tint. <span class="key absent"></span>No data.</p>'
    )
    for topic, listings in topics.items():
        cells = [table for listing in listings for table in _tables(listing, compared)]
        if topic == "baseline" and len(report.by_baseline) > 1:
            png = plots.baseline_matrix(report.by_antenna, report.by_baseline, compared)
            cells.insert(0, _figure(png, "percentage flagged for each pair of antennas"))
        parts += [f"<h2>By {topic}</h2>", _grid(cells)]
    parts.append(f'<hr><p class="note">Made by rfijax {rfijax.__version__}.</p></body></html>')
    return "\n".join(parts)


def _rms(report: Report) -> list[str]:
    spectra = leftovers.worst_first(report.left)
    if not spectra:
        return []
    figures = [
        _figure(plots.rms(one, report.after is not None), "RMS", "" if one.field is None else f"field {one.field}")
        for one in spectra[:_SPECTRA]
    ]
    note = "The RMS includes the sky, so a bright source lifts it evenly above the noise."
    if len(spectra) > _SPECTRA:
        note += f" The JSON report has {len(spectra) - _SPECTRA:,} more fields or bands."
    return ["<h2>RMS and noise</h2>", _grid(figures), f'<p class="note">{note}</p>']


def _array_mean(mean: Waterfall, time_label: str, compared: bool) -> list[str]:
    """Only pixels with nothing left are tinted, since a tint would hide what is."""
    mean = dataclasses.replace(mean, before=1.0 * (mean.before == 1), after=1.0 * (mean.after == 1))
    figures = [
        _figure(plots.waterfall(mean, time_label, after=False, flags=compared), "mean waterfall", "all samples"),
        _figure(plots.waterfall(mean, time_label, after=True), "mean waterfall", "samples that are not flagged"),
    ]
    return ["<h3>The mean over all baselines</h3>", _grid(figures)]


def _waterfall(report: Report, reason: str, picture: Waterfall, time_label: str) -> list[str]:
    compared = report.after is not None
    names = dict(zip(report.by_antenna["number"].tolist(), report.by_antenna["name"], strict=True))
    baseline = picture.baseline and "baseline " + " & ".join(names[number] for number in picture.baseline)
    pol = "" if picture.pol is None else f"polarisation {picture.pol}"
    title = ", ".join(filter(None, (baseline, picture.label, pol)))
    before, after = map(percent, percentages(picture.counts))
    captions = (f"before: {before} flagged", f"after: {after} flagged") if compared else ("data", f"{after} flagged")
    figures = [
        _figure(plots.waterfall(picture, time_label, after=False, flags=compared), "waterfall", captions[0]),
        _figure(plots.waterfall(picture, time_label, after=True), "waterfall with its flags", captions[1]),
    ]
    lead = "Most new flags: " if compared and reason == "worst" else _REASONS[reason]
    return [f"<h3>{lead}{_text(title)}</h3>", _grid(figures)]


def _tables(listing: Listing, compared: bool) -> Iterator[str]:
    rows = []
    for name, (before, after) in zip(listing.names, percentages(listing.counts), strict=True):
        numbers = "".join(f"<td>{_text(percent(share))}</td>" for share in (before, after)[not compared :])
        widths = {"earlier": min(before, after), "new": max(after - before, 0)}
        bar = "".join(f'<span class="{kind}" style="width:{width:.1f}%"></span>' for kind, width in widths.items())
        rows.append(f'<tr><td>{_text(name)}</td>{numbers}<td><div class="bar">{bar}</div></td></tr>')
    heads = "".join(f"<th>{head}</th>" for head in (("before", "after") if compared else ("flagged",)))
    length = len(rows) if len(rows) <= _ROWS else -(-len(rows) // 2)
    for start in range(0, len(rows) or 1, length or 1):
        note = f'<p class="note">{_text(listing.note)}</p>' if listing.note else ""
        body = "\n".join(rows[start : start + length])
        yield f"<div><table><tr><th>{_text(listing.title)}</th>{heads}<th></th></tr>\n{body}</table>{note}</div>"


def _figure(png: bytes, description: str, caption: str = "") -> str:
    image = f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
    return f"<figure>{caption and f'<figcaption>{_text(caption)}</figcaption>'}{image}</figure>"


def _grid(cells: list[str]) -> str:
    return "\n".join(['<div class="grid">', *cells, "</div>"])


def _text(words: object) -> str:
    return html.escape(printable(words))

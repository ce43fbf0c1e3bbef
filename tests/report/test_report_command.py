import dataclasses
import html.parser
import json
import subprocess
import sys

import numpy as np
import pytest
from casacore import tables

import rfijax
from rfijax.cli.main import main
from rfijax.report import page, sections, writing
from rfijax.report.tables import Table
from tests.formats.samples import Threshold, grid_rows, snapshot, write_ms

ODD_NAME = '<script>$\\frac{$ "&amp; \u5929\x1b[2J\n'


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def ms(tmp_path):
    return write_ms(tmp_path / "a.ms", grid_rows())


def totals(result):
    return result.samples, result.flagged_before, result.flagged_after


def test_a_set_flagged_in_place_is_compared_with_its_backup(ms, tmp_path):
    first = rfijax.flag_file(ms, method=Threshold(), report=tmp_path / "during.json")
    report = rfijax.report_file(ms)
    assert totals(report) == totals(first)
    assert first.flagged_before < first.flagged_after
    during, later = json.loads((tmp_path / "during.json").read_text()), json.loads(report.as_json())
    assert {key for key in during if during[key] != later[key]} == {"before", "after"}

    second = rfijax.flag_file(ms, method=Threshold(), sensitivity=50)
    assert totals(rfijax.report_file(ms)) == totals(second)
    assert totals(rfijax.report_file(ms, version=first.backup)) == (*totals(first)[:2], second.flagged_after)


def test_present_flags_are_counted_until_there_is_a_mask(ms, tmp_path):
    before = snapshot(tmp_path)
    present = rfijax.report_file(ms)
    assert snapshot(tmp_path) == before
    summary = rfijax.flag_file(ms, method=Threshold(), output=tmp_path)
    assert (present.after, totals(present)) == (None, (*totals(summary)[:2], summary.flagged_before))
    assert "after" not in str(present)
    assert totals(rfijax.report_file(ms)) == totals(summary)


def test_the_command_prints_text_and_writes_three_files_without_jax(ms, tmp_path):
    summary = rfijax.flag_file(ms, method=Threshold())
    code = "import sys; from rfijax.cli.main import main; sys.exit(main() or 'jax' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, "report", ms], capture_output=True, text=True, check=True)
    assert done.stdout == (tmp_path / "a.ms.report.txt").read_text()
    assert f"-> {summary.flagged_after / summary.samples:.2%} of 288 samples" in done.stdout
    assert all(f"By {topic}" in done.stdout for topic in ("channel", "time", "antenna", "baseline", "scan"))
    assert json.loads((tmp_path / "a.ms.report.json").read_text())["format_version"] == 1
    links = Page((tmp_path / "a.ms.report.html").read_text()).links
    assert len(links) == 10
    assert all(link.startswith("data:image/png;base64,") for link in links)


def test_one_bad_file_does_not_stop_the_others(ms, tmp_path, capsys):
    before = snapshot(tmp_path)
    assert main(["report", str(tmp_path / "absent"), str(ms), "--json", "--dry_run"]) == 1
    out, err = capsys.readouterr()
    assert json.loads(out)["samples"] == 288
    assert "absent: No such file" in err
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("a.ms --output=a.pdf", 2, "must end in .html, .json or .txt"),
        ("a.ms --output=mine.txt", 1, "is not a report that rfijax wrote"),
        ("a.ms --output=mine.txt/a.html", 1, "is not a folder"),
        ("a.ms --output=a.ms/a.html", 1, "must lie outside the input"),
        ("a.ms b.npy --output=both.html", 2, "must be a folder"),
        ("a.ms --mask=b.npy --version=x", 2, "not both"),
        ("a.ms --mask=b.npy", 1, "holds no bool"),
        ("a.ms --mask=absent.h5", 1, "No such file"),
        ("a.ms --version=absent", 1, "a.ms: "),
        ("b.npy --version=x", 1, "has no saved versions"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(ms, tmp_path, monkeypatch, capsys, words, status, cause):
    monkeypatch.chdir(tmp_path)
    np.save("b.npy", np.ones((4, 4)))
    (tmp_path / "mine.txt").write_text("my notes")
    before = snapshot(tmp_path)
    assert main(["report", *words.split()]) == status
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert snapshot(tmp_path) == before


def test_an_earlier_report_is_replaced(ms, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "as_html", lambda report: report.before)
    report = rfijax.report_file(ms, output=f"{tmp_path}/new/")
    for suffix in writing.SUFFIXES:
        target = writing.default_path(ms, suffix, tmp_path / "new")
        writing.write(dataclasses.replace(report, before="second"), target)
        assert "second" in target.read_text()


def test_names_stay_text(tmp_path):
    ms = write_ms(tmp_path / "<b>$_$ \u00e9.ms", grid_rows(baselines=[(0, 1)]))
    with tables.table(f"{ms}/ANTENNA", readonly=False, ack=False) as antennas:
        antennas.addrows(2)
        antennas.putcol("NAME", [ODD_NAME, "plain"])
    report = rfijax.report_file(ms, output=tmp_path / "a.html")
    shown = Page((tmp_path / "a.html").read_text(encoding="utf-8"))
    escaped = ODD_NAME.replace("\x1b", "\\x1b").replace("\n", "\\n")
    assert "script" not in shown.tags
    assert all(f"{escaped} & plain" in text and ms.name in text for text in (shown.text, str(report)))
    assert json.loads(report.as_json())["by_antenna"]["name"] == [ODD_NAME, "plain"]


@pytest.mark.parametrize("data", [np.full((1, 1), np.nan), np.zeros((40, 2), np.int8), np.full((2, 700), -1e300)])
def test_data_with_nothing_to_see_gets_a_page(tmp_path, data):
    np.save(tmp_path / "a.npy", data)
    np.save(tmp_path / "mask.npy", np.ones(data.shape, bool))
    rfijax.report_file(tmp_path / "a.npy", mask=tmp_path / "mask.npy", output=tmp_path / "a.html")
    assert f"100.00% of {data.size:,} samples" in Page((tmp_path / "a.html").read_text()).text


@pytest.mark.parametrize("windows", [1, 64])
def test_text_stays_short_and_names_the_worst(ms, windows):
    counts = np.tile([1000, 10, 20], (32768, 1))
    counts[1500], counts[:100] = (1000, 10, 900), 1000
    freqs = 856e6 + 25e3 * np.arange(32768)
    parts = zip(np.split(counts, windows), np.split(freqs, windows), strict=True)
    report = dataclasses.replace(
        rfijax.report_file(ms),
        after="a mask",
        by_channel=[Table(part, {"name": "", "frequency_hz": band}) for part, band in parts],
        by_baseline=Table(counts[:2016], {"name": [f"pair {number}" for number in range(2016)]}),
    )
    lines = str(report).splitlines()
    assert len(lines) < 80
    assert max(map(len, lines[1:])) <= 100
    for title, name in (("worst of 32,768 channels", "(893.50 MHz)"), ("worst of 2,016 baselines", "pair 1500")):
        worst = next(lines[index + 1] for index, line in enumerate(lines) if title in line)
        assert name in worst
        assert worst.split()[-3:-1] == ["1.00%", "90.00%"]
    assert str(report).count("100 already flagged in full") == 2


def test_percentages_are_not_rounded_to_none_or_all():
    assert list(map(sections.percent, (0, 1e-4, 99.9999, 100))) == ["0.00%", "<0.01%", ">99.99%", "100.00%"]

"""Frequency ranges as people type them, and the channels that they touch."""

import csv
import dataclasses
import numbers
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rfijax import arguments
from rfijax.errors import UsageError

Range = tuple[float, float]  # Hz, the lower first
Ranges = str | Iterable[Any]  # a string, a pair in Hz, or several of either

_UNITS = {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
_FREQUENCY = r"((?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:e[+-]?[0-9]++)?) ?([kmg]?hz)?"
_RANGE = re.compile(rf"{_FREQUENCY}(?:(?: ?(?:[-:~\u2010-\u2015\u2212]|to) ?| ){_FREQUENCY})?")
_UNIT = re.compile(r"(?<![a-z])[kmg]?hz(?![a-z]|-[a-z]| wide)")
# In a remark, a unit is that of the lines below only if it stands apart: "Radars (MHz)", "all in MHz", "Radars, MHz".
_STATED_UNIT = re.compile(r"(?:\bin |[(\[/_:=,;]) *([kmg]?hz) *(?=$|[)\],;.:])")
_NUMBER = re.compile(rf"(?i)[0-9][0-9,.' ]*(?:[kmg]?hz)?|{_RANGE.pattern}")  # or what was meant for one
_RANGE_WORDS = 5  # as in "1 GHz to 2 GHz"
# The words of headings, each perhaps after "f" or "freq".
_LOWER, _UPPER = r"start|begin|from|low(?:er)?|lo|min|first", r"stop|end|to|high(?:er)?|hi|upper|max|last"
_WIDTH = r"(?:band|half)?widths?|span|bw|fwhm|delta|df|extent|size|tolerance"
_LABEL = r"names?|label|comments?|notes?|description|source|service|id"
_OTHER = r"f|nu|freqs?|frequenc(?:y|ies)|bands?|ranges?|cent(?:re|er|ral)|mid|units?|[kmg]?hz|in|and|of|each|the|all"
_ERROR_CELL = re.compile(r"#(N/A|NAME\?|(DIV/0|VALUE|REF|NUM|NULL)!)")
LEAST_BARE = 1e6  # a smaller number without a unit is more likely MHz than Hz
_HIGHEST = 1e13
_FILE_BYTES, _LINE_LETTERS = 2**22, 500


class Touched(NamedTuple):
    ranges: tuple[Range, ...]  # those that the band overlaps
    channels: np.ndarray  # bool [freq]: those that any of them touches


@dataclasses.dataclass(frozen=True)
class _Heading:
    """What the headings so far say of a file's next lines."""

    unit: str | None = None
    is_csv: bool = False  # commas part columns, and are no decimal marks
    is_vague: bool = False  # there are two columns, and their names do not say that they are the ends
    has_one_end: bool = False  # there is a column of names, and only one other


NOTHING = Touched((), np.zeros(0, bool))


def parse(ranges: Any, *, single: bool = False) -> tuple[Range, ...]:
    """The distinct ranges, in order, from a pair in Hz, text such as "1416:1419MHz,1.5:1.6GHz", or several of either.

    With `single`, the text may name one frequency in place of a range.
    """
    return tuple(sorted(set(_parsed(ranges, single))))


def ends(text: str, unit: str | None = None, *, single: bool = False) -> tuple[float, float]:
    """The two frequencies in `text`, in Hz and in the order given. With `single`, one may stand for both."""
    if not (match := _RANGE.fullmatch(" ".join(text.lower().split()))) or not (single or match[3]):
        raise UsageError(f"a frequency range is written as in 1416:1419MHz, with Hz, kHz, MHz or GHz, not '{text:.80}'")
    first, first_unit, second, second_unit = match.groups()
    units = first_unit or second_unit or unit, second_unit or first_unit or unit
    start, stop = (round(float(x) * _UNITS[u or "hz"], 3) for x, u in zip((first, second or first), units, strict=True))
    if max(start, stop) > _HIGHEST:
        raise UsageError(f"the frequency range '{text:.80}' reaches {max(start, stop):.4g} Hz; check its unit")
    if not units[0] and max(start, stop) < LEAST_BARE:
        raise UsageError(f"the frequency range needs a unit, as in {text.strip()}MHz")
    return start, stop


def read(path: str | os.PathLike[str]) -> tuple[Range, ...]:
    """The ranges in a text file, one a line. "#" starts a comment. A heading may name the unit of the lines below."""
    try:
        with Path(arguments.place("a file of ranges", path)).open("rb") as file:
            content = file.read(_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if len(content) > _FILE_BYTES:
        raise UsageError(f"{path}: is over {_FILE_BYTES >> 20} MiB, too large for a list of frequency ranges")
    if b"\0" in content:
        raise UsageError(f"{path}: is not UTF-8 text; save it as that")
    found: list[Range] = []
    heading = _Heading()
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        try:
            if len(text := line.partition("#")[0].strip()) > _LINE_LETTERS:
                raise UsageError(f"is over {_LINE_LETTERS} characters; write one range a line")
            if error_cell := _ERROR_CELL.search(line):
                raise UsageError(f"{error_cell[0]} stands in the place of a number")
            if not text.strip(' \t,;"'):
                heading = _after_comment(heading, line.partition("#")[2][:_LINE_LETTERS].lower().strip('#, \t;"'))
            elif not re.search(r"[0-9]", text) or _names_columns(re.sub(r"(?<=[a-z_])[12]\b", "", text.lower())):
                heading = _after_heading(heading, text.lower(), is_comment=False)
            else:
                found.append(_row(text, heading))
        except UsageError as error:
            raise UsageError(f"{path}, line {number}: {error}") from None
    if not found:
        raise UsageError(f"{path}: lists no frequency range")
    return tuple(sorted(set(found)))


def touched(freqs: np.ndarray, ranges: Sequence[Range]) -> Touched:
    """Where `ranges` meet the band, in time and memory that grow with their number plus the channels'."""
    known = np.isfinite(freqs)
    centres, index = np.unique(freqs[known], return_inverse=True)
    # A channel reaches half way to its nearer neighbour, so a gap in the band belongs to no channel.
    gaps = np.diff(centres, prepend=np.nan, append=np.nan)
    half = np.nan_to_num(np.fmin(gaps[:-1], gaps[1:])) / 2
    low, high = np.reshape(ranges, (-1, 2)).T
    first, stop = np.array([np.searchsorted(centres + half, low), np.searchsorted(centres - half, high, "right")])
    (met,) = np.nonzero(first < stop)
    opened, closed = (np.bincount(edge[met], minlength=len(centres) + 1).cumsum() for edge in (first, stop))
    channels = np.zeros(len(freqs), bool)
    channels[known] = (opened > closed)[index]
    return Touched(tuple(ranges[i] for i in met.tolist()), channels)


def check_units(freqs: np.ndarray, ranges: Sequence[Range]) -> None:
    """Refuse ranges that miss the band only because they, or its frequencies, are in MHz or GHz."""
    suspects = ranges if (freqs < LEAST_BARE).all() else [band for band in ranges if band[1] < LEAST_BARE]
    if suspects and not touched(freqs, suspects).ranges:
        for factor in (1e6, 1e9, 1e-6, 1e-9):
            for low, high in touched(freqs * factor, suspects).ranges:
                band = f"{np.nanmin(freqs):g} to {np.nanmax(freqs):g}"
                raise UsageError(f"the range {low:g} to {high:g} is far from the band, {band}; give both in Hz")


def _typed(text: str, unit: str | None, *, single: bool) -> Range:
    start, stop = ends(text, unit, single=single)
    if start > 2 * stop:
        raise UsageError(
            f"'{text.strip():.80}' falls too far for a range; give its two ends, the lower first, in one unit"
        )
    if (pair := re.match(r"\s*([0-9]{1,3})[^\S\t]([0-9]{3})(?![0-9])", text)) and 0 < 10 * int(pair[1]) <= int(pair[2]):
        raise UsageError(f"the space in '{text.strip():.80}' is ambiguous; drop it, or write ':' between the ends")
    return _ordered((start, stop))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text)


def _has(text: str, words: str) -> bool:
    return any(re.fullmatch(rf"(?:f|freq|nu)?(?:{words})(?:freq|frequency)?", word) for word in _words(text))


def _names_columns(text: str) -> bool:
    return all(_has(word, "|".join((_LOWER, _UPPER, _WIDTH, _LABEL, _OTHER))) for word in _words(text))


def _after_comment(heading: _Heading, comment: str) -> _Heading:
    """A comment is a heading if it has only a heading's words, as those that NumPy writes do."""
    if _names_columns(comment):
        return _after_heading(heading, comment, is_comment=True)
    units = set(_STATED_UNIT.findall(comment))
    if not units or _has(comment, _WIDTH):  # a width's unit says nothing of the ends'
        return heading
    return dataclasses.replace(heading, unit=units.pop() if len(units) == 1 else None)


def _after_heading(heading: _Heading, text: str, *, is_comment: bool) -> _Heading:
    units, columns = set(_UNIT.findall(text)), [cell for cell in _cells(text) if cell]
    has_ends = _has(text, _LOWER) and _has(text, _UPPER)
    is_table = len(columns) > 1 or (len(_words(text)) > 1 and _names_columns(text))
    if len(units) > 1 or (is_table and _has(text, _WIDTH) and not has_ends):
        raise UsageError("the columns must be each range's two ends, in one unit")
    heading = dataclasses.replace(heading, unit=units.pop() if units else heading.unit)
    if len(columns) < 2 or is_comment:
        return heading
    others = [cell for cell in columns if not _has(cell, _LABEL)]
    is_csv = heading.is_csv or bool(re.fullmatch(r"[^;]*\S,\S[^;]*", text))
    return _Heading(heading.unit, is_csv, len(others) > 1 and not has_ends, len(others) == 1)


def _cells(line: str) -> list[str]:
    """The columns of a spreadsheet's export. A name may hold any mark, so the one that gives most numbers counts."""
    marks = [mark for mark in ";\t," if mark in re.sub('"[^"]*"', "", line)] or [","]
    readings = (next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in marks)
    tidy = ([" ".join(cell.split()) for cell in cells] for cells in readings)
    return max(tidy, key=lambda cells: sum(bool(_NUMBER.fullmatch(cell)) for cell in cells))


def _row(line: str, heading: _Heading) -> Range:
    """The range in a line that may also hold names, before or after it."""
    cells = [_without_name(cell) for cell in _cells(line)]
    figures = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    if not figures:
        raise UsageError(f"'{line:.80}' is no range, written as in 1416:1419MHz; put # before a title or a remark")
    first = cells.index(figures[0])
    if len(figures) > 2 and "," not in line:
        raise UsageError(f"'{line:.80}' has {len(figures)} columns of numbers; keep only each range's two ends")
    if len(figures) > 2 or any("," in cell for cell in figures) or (not heading.is_csv and _may_be_one_number(line)):
        raise UsageError(
            f"the commas in '{line:.80}' are ambiguous; write only the two ends, with decimal points and ':' between"
        )
    if len(figures) > 1 and heading.has_one_end:
        raise UsageError(f"'{line:.80}' has two numbers, and its heading only one column for them")
    if len(figures) == 1 and not heading.has_one_end and not _has_two_ends(figures[0]):
        # A word in the place of one end must not pass for the name of a single frequency.
        if first and not cells[first - 1]:
            raise UsageError("the range has an end but no start")
        if first or any(cells[1:2]):
            raise UsageError(f"only '{figures[0]}' is a number in '{line:.80}'; give both ends, or put # before a name")
    text = "\t".join(figures)
    start, stop = ends(text, heading.unit, single=True)
    if heading.is_vague and not start <= stop <= 2 * start:
        raise UsageError(f"'{line:.80}' may be a frequency and a width; head the two ends 'start' and 'stop'")
    return _typed(text, heading.unit, single=True)


def _without_name(cell: str) -> str:
    """A name may follow a whole range, or a frequency with its unit, after a space."""
    words = cell.lower().split()
    for count in range(min(len(words), _RANGE_WORDS), 0, -1):
        text, name = " ".join(words[:count]), " ".join(words[count:])
        if _RANGE.fullmatch(text):
            is_whole = _has_two_ends(text) or text.endswith("hz")
            is_name = re.match(r"(?!to\b)\S*[^\W0-9]", name) and not _has(name, f"{_WIDTH}|.?hz")
            return text if is_whole and is_name else cell
    return cell


def _has_two_ends(text: str) -> bool:
    return bool((match := _RANGE.fullmatch(text.lower())) and match[3])


def _may_be_one_number(line: str) -> bool:
    """As "1,420", "960,5" and "2,3 GHz" may. Two columns ascend, and a band seldom spans an octave."""
    pair = re.search(r"(?:^|(?<=[-,;:~\t]))\s*([0-9]+),([0-9]+)(?:[kmg]?hz)?(?![\w.])", line.lower().replace('"', ""))
    return bool(pair and not 10 <= float(pair[1]) <= float(pair[2]) < 2 * float(pair[1]))


def _parsed(ranges: Any, single: bool) -> list[Range]:
    if isinstance(ranges, str):
        return [_typed(text, None, single=single) for text in ranges.split(",")]
    items = list(ranges) if np.iterable(ranges) and not isinstance(ranges, bytes | dict) else [None]
    if all(isinstance(item, str) or np.iterable(item) for item in items):
        return [band for item in items for band in _parsed(item, single)]
    is_pair = len(items) == 2 and all(isinstance(item, numbers.Real) and 0 <= float(item) < np.inf for item in items)
    arguments.require("a frequency range", ranges, is_pair, "a pair in Hz, or text such as '1416:1419MHz'")
    return [_ordered(items)]


def _ordered(pair: Iterable[Any]) -> Range:
    low, high = sorted(map(float, pair))
    return low, high

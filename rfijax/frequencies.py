"""Frequency ranges as people type them, and the channels that they touch."""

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
_UNIT = re.compile(r"(?<![a-z])[kmg]?hz(?![a-z])")
_ERROR_CELL = re.compile(r"#(N/A|NAME\?|(DIV/0|VALUE|REF|NUM|NULL)!)")
LEAST_BARE = 1e6  # a smaller number without a unit is more likely MHz than Hz
_HIGHEST = 1e13
_FILE_BYTES, _LINE_LETTERS = 2**22, 500


class Touched(NamedTuple):
    ranges: tuple[Range, ...]  # those that the band overlaps
    channels: np.ndarray  # bool [freq]: those that any of them touches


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
    unit, is_csv = None, False
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        try:
            if len(text := line.partition("#")[0].strip()) > _LINE_LETTERS:
                raise UsageError(f"is over {_LINE_LETTERS} characters; write one range a line")
            if error_cell := _ERROR_CELL.search(line):
                raise UsageError(f"{error_cell[0]} stands in the place of a number")
            if not re.search(r"[0-9]", text):
                # A remark such as "# GPS, near 1.5 GHz" is no heading.
                units = set() if re.search(r"[0-9]", line) else set(_UNIT.findall(line.lower()))
                if len(units) > 1 or (units and re.search(r"(?i)width|cent(re|er)", line)):
                    raise UsageError("the columns must be each range's two ends, in one unit")
                unit, is_csv = units.pop() if units else unit, is_csv or bool(re.fullmatch(r"[^;]*\S,\S[^;]*", text))
            else:
                found.append(_typed(_two_columns(text, is_csv), unit, single=True))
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


def _two_columns(line: str, is_csv: bool) -> str:
    """A line of a spreadsheet's export, as plain text. `is_csv` if a heading has shown that commas part columns."""
    line = line.replace('"', "")
    if re.fullmatch(r"[,;] *[0-9.]+ *", line):
        raise UsageError("the range has an end but no start")
    line = line.strip(" \t,;")
    if named := re.match(r"(?i)([^,;\t]+[,;\t][^,;\t]+)[,;\t] *(?![kmg]?hz)[^\W0-9]", line):  # a third column of names
        line = named[1]
    # "1,420", "960,5" and "2,3 GHz" may each be one number. Two columns ascend, and a band seldom spans an octave.
    pair = None if is_csv else re.search(r"(?<![0-9.eE+])([0-9]+),([0-9]+)(?![0-9.])", line)
    one_number = pair and not 10 <= float(pair[1]) <= float(pair[2]) < 2 * float(pair[1])
    if one_number or line.count(",") + line.count(";") > 1:
        raise UsageError(f"the commas in '{line:.80}' are ambiguous; write decimal points, and ':' between the ends")
    return re.sub(" *[,;] *", "\t", line)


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

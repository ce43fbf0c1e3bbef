"""What to read from a file, as the user typed it."""

import dataclasses
import fnmatch
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rfijax.errors import UsageError

Items = str | int | Iterable[str | int]  # numbers, ranges such as 2~5 or 2-5, and names; "!" leaves one out

_SENSE = re.compile(r"(?is)(?:(name|number)\s*=\s*)?(.*)")  # says how to read digits that could be either
_NUMBERS = re.compile(r"([0-9]{1,18})(?:\s*[-~:]\s*([0-9]{1,18}))?")
_MOST_SHOWN = 20  # in a message of one line


@dataclasses.dataclass(frozen=True, kw_only=True)
class Selection:
    """Each format takes some of these, and refuses the others. None leaves the choice to the format."""

    column: str | None = None  # a data column, or the difference of two, as in "DATA-MODEL_DATA"
    array: str | None = None  # an array's name, in a file that may hold several
    axes: str | None = None  # its axes in order, as in "freq,time"
    freqs: str | None = None  # its channels' frequencies: another array's name, or the first and last with a unit
    fields: Items | None = None
    scans: Items | None = None
    windows: Items | None = None
    antennas: Items | None = None
    autos: bool = True

    def __post_init__(self) -> None:
        for name in ("fields", "scans", "windows", "antennas"):
            if (items := getattr(self, name)) is not None and not isinstance(items, str):
                object.__setattr__(self, name, ",".join(map(str, items if np.iterable(items) else [items])))

    @property
    def given(self) -> dict[str, Any]:
        """The choices that differ from the default. Fit for JSON."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def chosen(self, option: str, *numbers: np.ndarray, names: Mapping[int, str] | None = None) -> np.ndarray:
        """Which rows the items in `option` select, given each row's number, or its two antennas' numbers.

        A row is chosen if one of its numbers is named, or if none is, and none of its numbers is left out.
        """
        if (text := getattr(self, option)) is None:
            return np.ones(len(numbers[0]), bool)
        present = np.unique(np.concatenate([np.unique(column) for column in numbers])).tolist()
        named: set[int] = set()
        left_out: set[int] = set()
        for item in [item.strip() for item in re.split("[,;]", text) if item.strip()] or [""]:
            found = _matching(option, item.removeprefix("!").strip(), present, names or {})
            if not found:
                raise UsageError(f"'{item}' is none of its {option}: {_listed(present, names or {})}")
            (left_out if item.startswith("!") else named).update(found)
        wanted, unwanted = ([np.isin(x, list(ids)) for x in numbers] for ids in (named or present, left_out))
        return np.any(wanted, 0) & ~np.any(unwanted, 0)


def _matching(option: str, item: str, present: list[int], names: Mapping[int, str]) -> list[int]:
    """The numbers that `item` stands for. A name may hold * and ?. Refuses digits that have two meanings."""
    match = _SENSE.fullmatch(item)
    assert match
    sense, text = (match[1] or "").lower(), match[2]
    span = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if (ends := _NUMBERS.fullmatch(text)) else range(0)
    pattern = text.lower().replace("[", "[[]")

    def is_meant(name: str) -> bool:
        return fnmatch.fnmatchcase(name.lower(), pattern) or (name.isdecimal() and int(name) in span)

    numbered = [number for number in present if number in span and sense != "name"]
    named = [number for number in present if names.get(number) and is_meant(names[number]) and sense != "number"]
    if numbered and named and numbered != named:
        raise UsageError(
            f"of its {option}, '{text}' is by number {_listed(numbered, names)} and by name {_listed(named, names)}; "
            f"write number={text} or name={text}"
        )
    return numbered or named


def _listed(numbers: list[int], names: Mapping[int, str]) -> str:
    shown = [f"{number} ({names[number]})" if names.get(number) else str(number) for number in numbers[:_MOST_SHOWN]]
    return ", ".join(shown) + (", ..." if len(numbers) > _MOST_SHOWN else "")

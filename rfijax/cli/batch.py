"""What the commands that take many files share. One bad file does not stop the others."""

import collections
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from rfijax.cli import streams
from rfijax.errors import RfijaxError, UsageError
from rfijax.formats import naming
from rfijax.formats.casa import probe, tables
from rfijax.report import writing

Result = TypeVar("Result")


def inputs(names: Sequence[str], command: str) -> list[Path]:
    """The files named, each once. A shell's * also names what an earlier command wrote, which is left out."""
    if not names:
        raise UsageError(f"name at least one file; see `rfijax {command} --help`")
    distinct: dict[str, Path] = {}
    for name in names:
        distinct.setdefault(os.path.realpath(name), Path(name))
    paths = list(distinct.values())
    if 0 < len(skipped := set(filter(naming.is_output, paths))) < len(paths):
        paths = [path for path in paths if path not in skipped]
        more = f" and {len(skipped) - 1} more" if len(skipped) > 1 else ""
        streams.complain(f"skipping what rfijax itself writes: {min(skipped)}{more}")
    with contextlib.suppress(OSError):  # which opening the file will report
        if any(map(tables.is_table, paths)):
            probe.start()
    return paths


def place(option: str, value: str | None, paths: list[Path]) -> str | None:
    """The `value` of an option that names one input's file. For several inputs it is a folder."""
    if value is None or len(paths) == 1:
        return value
    if Path(value).is_file():
        raise UsageError(f"--{option} must be a folder for several inputs, but {value} is a file")
    name, count = collections.Counter(path.name for path in paths).most_common(1)[0]
    if count > 1:
        raise UsageError(f"{count} inputs of one name, {name}, would share one file in {value}")
    return value + os.sep


def report_place(option: str, value: str | None, paths: list[Path]) -> str | None:
    """The same for reports, whose suffix says what to write."""
    if value and not value.endswith(os.sep) and not Path(value).is_dir():
        if len(paths) == 1:
            writing.check_target(value)
        elif Path(value).suffix.lower() in writing.SUFFIXES:
            raise UsageError(f"--{option} must be a folder for several inputs, not {value}")
    return place(option, value, paths)


def each(paths: Iterable[Path], work: Callable[[Path], Result]) -> Iterator[Result | RfijaxError]:
    for path in paths:
        try:
            yield work(path)
        except RfijaxError as error:
            yield error
        except streams.MISHAPS as error:
            yield RfijaxError(f"{path}: {streams.cause(error)}")


def show(results: Iterable[Any], text: Callable[[Any], str] = str) -> int:
    """Print each result, or each error on standard error, and return the exit status."""
    status = 0
    for result in results:
        if isinstance(result, RfijaxError):
            streams.complain(result)
            status = 1
        else:
            print(text(result), flush=True)
    return status

"""Finds the observations that a path, a pattern, a folder or a list of them stands for."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from rfijax.errors import RfijaxError
from rfijax.formats import masks, tables

TRUTH_SUFFIX = ".truth.h5"

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

# What lies beside observations in a folder, and is not one.
_COMPANIONS = (masks.SUFFIX, TRUTH_SUFFIX, ".flagversions", ".txt", ".md", ".json", ".log", ".csv", ".png", ".pdf")


def find_observations(paths: Paths, *, ignore: tuple[str, ...] = ()) -> list[Path]:
    """Each observation once, in the order named. Folders and patterns are sorted, and skip the suffixes `ignore`."""
    found: dict[Path, Path] = {}
    for name in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(name).expanduser()
        if _is_observation(path):
            matches = [path]
        else:
            entries = path.iterdir() if path.is_dir() else map(Path, glob.glob(str(path)))  # noqa: PTH207
            matches = list(_search(entries, _COMPANIONS + ignore))
        if not matches:
            raise RfijaxError(f"{path}: {'holds no observation' if path.is_dir() else 'no such file or folder'}")
        for match in matches:
            found.setdefault(match.resolve(), match)
    return list(found.values())


def _is_observation(path: Path) -> bool:
    return path.is_file() or tables.is_table(path)


def _search(entries: Iterator[Path], ignore: tuple[str, ...]) -> Iterator[Path]:
    for entry in sorted(entries):
        if not entry.name.startswith(".") and not entry.name.endswith(ignore):
            yield from [entry] if _is_observation(entry) else _search(entry.iterdir(), ignore)

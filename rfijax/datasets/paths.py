"""Finds the observations that a path, a pattern, a folder or a list of them stands for."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from rfijax.errors import RfijaxError
from rfijax.formats import masks
from rfijax.formats.applying import FORMS
from rfijax.formats.casa import tables
from rfijax.formats.naming import COPIES

TRUTH_SUFFIX = ".truth.h5"
RUN = "run.json"  # marks a training run's work folder

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

# What lies beside observations in a folder, and is not one.
_COMPANIONS = (
    *(masks.SUFFIX, TRUTH_SUFFIX, ".mask.npy", ".flagversions", FORMS["uvflag"], ".mask", ".stats", ".inf"),
    *(".flag", ".index", ".txt", ".md", ".json", ".log", ".csv", ".html", ".png", ".pdf", ".svg"),
)


def find_observations(paths: Paths, *, ignore: tuple[str, ...] = ()) -> list[Path]:
    """Each observation once, in the order named. Folders and patterns are sorted, and skip the suffixes `ignore`.

    A flagged copy is left out beside its original, or the same data could be trained on and held out.
    """
    found: dict[Path, Path] = {}
    for name in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(name).expanduser()
        if _is_observation(path) or (path.suffix == ".flagversions" and path.is_dir()):
            matches = [path]
        else:
            entries = path.iterdir() if path.is_dir() else map(Path, glob.glob(str(path)))  # noqa: PTH207
            matches = list(_search(entries, _COMPANIONS + ignore))
        if not matches:
            raise RfijaxError(f"{path}: {'holds no observation' if path.is_dir() else 'no such file or folder'}")
        for match in matches:
            found.setdefault(match.resolve(), match)
    # A shell's * names the companions too.
    observations = [path for path in found.values() if not path.name.endswith(_COMPANIONS + ignore)]
    names = {path.absolute() for path in observations}
    return [path for path in observations if _original(path) not in names] or list(found.values())


def _original(path: Path) -> Path | None:
    """The file of which `rfijax apply` would make this one."""
    path = path.absolute()
    if path.parent.name == COPIES:
        return path.parent.parent / path.name
    if path.parent.parent.name == COPIES:  # FAST's copies lie in a further folder, named for their date
        return path.parent.parent.parent / path.name
    stem, mark, suffix = path.name.rpartition(FORMS["copy"])
    return path.parent / (stem + suffix) if mark else None


def _is_observation(path: Path) -> bool:
    return path.is_file() or tables.is_table(path)


def _search(entries: Iterator[Path], ignore: tuple[str, ...]) -> Iterator[Path]:
    for entry in sorted(entries):
        if not entry.name.startswith(".") and not entry.name.endswith(ignore) and not (entry / RUN).is_file():
            yield from [entry] if _is_observation(entry) else _search(entry.iterdir(), ignore)

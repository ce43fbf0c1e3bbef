"""Writes a report as a page, as JSON or as text, by the path's suffix."""

import os
from pathlib import Path

from rfijax.errors import RfijaxError, UsageError
from rfijax.formats import naming
from rfijax.formats.durable import staged
from rfijax.formats.naming import PathLike
from rfijax.formats.observation import file_errors
from rfijax.report.result import Report
from rfijax.report.tables import KIND

# How each kind of report begins, which tells it from a file of the user's.
_OPENINGS = {".html": f"<!DOCTYPE html>\n<!-- {KIND} -->\n", ".json": f'{{"kind": "{KIND}"', ".txt": f"{KIND}: "}
SUFFIXES = tuple(_OPENINGS)


def default_path(path: PathLike, suffix: str = ".html", folder: Path | None = None) -> Path:
    """FILE.report.html, beside the file or in `folder`."""
    return naming.beside(Path(path), f".report{suffix}", folder)


def targets(path: Path, place: PathLike | None, folder: Path | None = None) -> tuple[Path, ...]:
    """Where the reports on `path` go, checked: the file `place`, or one of each kind if that is a folder or None."""
    with file_errors(Path(place or path)):
        found = dict.fromkeys(naming.placed(path, default_path(path, kind, folder), place) for kind in SUFFIXES)
    for target in found:
        check_target(target)
    return tuple(found)


def check_target(path: PathLike) -> None:
    """Refuse a path at which `write` would fail, or would replace anything but an earlier report."""
    path = Path(path)
    if (opening := _OPENINGS.get(path.suffix.lower())) is None:
        raise UsageError(f"{path}: a report's name must end in .html, .json or .txt")
    with file_errors(path):
        if os.path.lexists(path) and not _begins(path, opening.encode()):
            raise RfijaxError(f"{path}: exists and is not a report that rfijax wrote; move it, or choose another name")
        check_folder(path)


def check_folder(path: Path) -> None:
    """Refuse a file whose folder can be neither made nor written in."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise RfijaxError(f"{path}: cannot be written, since {folder} is not a folder that you may write in")


def write(report: Report, path: PathLike) -> None:
    """The file appears whole or not at all."""
    path = Path(path)
    check_target(path)
    if (suffix := path.suffix.lower()) == ".html":
        from rfijax.report.page import as_html

        content = _OPENINGS[suffix] + as_html(report)
    else:
        content = report.as_json() if suffix == ".json" else str(report)
    with file_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with staged(path) as draft:
            draft.write_text(content + "\n", encoding="utf-8")


def _begins(path: Path, opening: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(opening)) == opening

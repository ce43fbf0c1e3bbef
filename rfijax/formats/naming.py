"""Where the files that belong to an observation go."""

import os
import re
from pathlib import Path

from rfijax.errors import RfijaxError

PathLike = str | os.PathLike[str]

COPIES = "flagged"  # the folder for copies that must not lie beside their originals

# The ends of the names of masks, flag versions, reports and what is exported for other tools. A copy is an observation.
_OUTPUT = re.compile(
    r"(\.(mask|truth|flags)\.h5|\.flagversions|\.report\.(html|json|txt)|_rfifind\.(mask|stats))$",
)


def beside(path: Path, suffix: str, folder: Path | None = None) -> Path:
    """The file's name and `suffix`, in the file's own folder or in `folder`."""
    if path.name in ("", ".."):
        path = path.resolve()
    return (folder or path.parent) / (path.name + suffix)


def placed(path: Path, default: Path, place: PathLike | None) -> Path:
    """The file `place`; or `default`'s name in it, if it is a folder or ends in a slash; or `default`.

    It must lie outside the observation at `path`.
    """
    if place is None:
        return default
    is_folder = os.fspath(place).endswith(os.sep) or Path(place).is_dir()
    target = Path(place) / default.name if is_folder else Path(place)
    if target.resolve().is_relative_to(path.resolve()):
        raise RfijaxError(f"{path}: {place} must lie outside the input")
    return target


def is_output(path: Path) -> bool:
    """Whether rfijax writes such a file beside an observation, or `path` is a folder of such files or of copies."""
    if _OUTPUT.search(path.name):
        return True
    try:
        names = [entry.name for entry in path.iterdir() if not entry.name.startswith(".")]
    except OSError:  # it is no folder, or whoever opens it will say what is wrong
        return False
    is_table = "table.dat" in names
    return (path.name == COPIES and not is_table) or (bool(names) and all(map(_OUTPUT.search, names)))

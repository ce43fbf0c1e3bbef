"""Files that a table shares with a copy of it, as `cp -al` and `cp -as` leave them. A write would change both."""

import contextlib
import os
import shutil
from pathlib import Path

from rfijax.formats import durable


def is_shared(file: Path) -> bool:
    return file.is_symlink() or file.stat().st_nlink > 1


def unshare(file: Path) -> None:
    if is_shared(file):
        with durable.staged(file) as draft:
            shutil.copyfile(file, draft)
            inherit(draft, file)


def inherit(draft: Path, file: Path) -> None:
    """Give `draft` the permissions, group and owner of the `file` that it is to replace."""
    status = file.stat()
    shutil.copymode(file, draft)
    for owner in (-1, status.st_uid):  # only the superuser can give a file away
        with contextlib.suppress(OSError):
            os.chown(draft, owner, status.st_gid)

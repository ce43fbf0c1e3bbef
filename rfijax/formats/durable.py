"""Outputs that appear whole or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a free path at which to build a file or folder. On success it is synced to disk and moved to `path`."""
    folder = Path(tempfile.mkdtemp(prefix=".rfijax-", suffix=".partial", dir=path.parent))
    try:
        draft = folder / path.name
        yield draft
        for part in (*draft.rglob("*"), draft):
            _sync(part)
        draft.replace(path)
        _sync(path.parent)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

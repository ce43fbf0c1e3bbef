"""Finds the method that a name or a path stands for."""

import os
from pathlib import Path

from rfijax.errors import UsageError
from rfijax.flagging.method import Method

DEFAULT_METHOD = "sumthreshold"
NAMES = ("sumthreshold", "seek", "sigma_clip")

MethodLike = str | os.PathLike[str] | Method


def resolve(method: MethodLike) -> Method:
    """The method with this name, or the trained model at this path. Imports JAX only once the name is known good."""
    if not isinstance(method, str | os.PathLike):
        return method
    if method in NAMES:
        from rfijax.flagging import builtin

        return builtin.METHODS[str(method)]
    path = Path(method).expanduser()
    if not path.exists():
        raise UsageError(f"unknown method '{method}': choose from {', '.join(NAMES)}, or give a trained model's path")
    from rfijax.flagging import trained

    return trained.load(path)

"""Finds the method that a name or a path stands for."""

import os
from pathlib import Path

from rfijax import arguments, runtime
from rfijax.errors import UsageError
from rfijax.methods.method import Method, Surveyor
from rfijax.methods.simple import SimpleMethod, adapted

DEFAULT_METHOD = "lite"
_BUILTIN = ("sumthreshold", "seek", "sigma_clip")
NAMES = ("lite", *_BUILTIN)
_LITE = Path(__file__).parents[1] / "models" / "weights" / "lite.npz"

MethodLike = str | os.PathLike[str] | Method | SimpleMethod


def check(method: str | os.PathLike[str]) -> None:
    """Refuse what is neither a method's name nor an existing path, without importing JAX."""
    if method not in NAMES and not os.path.exists(model_path(method)):  # noqa: PTH110 (a name may be too long)
        raise UsageError(f"unknown method '{method}': choose from {', '.join(NAMES)}, or give a trained model's path")


def resolve(method: MethodLike) -> Method:
    """The method with this name, or the trained model at this path."""
    if isinstance(method, Method):
        return method
    if isinstance(method, SimpleMethod):
        return adapted(method)
    arguments.require("method", method, isinstance(method, str | os.PathLike), "a name or a path")
    check(method)
    if method in _BUILTIN:
        from rfijax.methods import builtin

        return builtin.METHODS[str(method)]
    from rfijax.methods import trained

    runtime.claim_jax()
    return trained.load(model_path(method))


def surveyor(*, is_complex: bool) -> Surveyor:
    """What surveys a scan for a method that `surveys`: one for cross-correlations, and one for powers."""
    runtime.claim_jax()
    if is_complex:
        from rfijax.methods import array_survey

        return array_survey.load()
    from rfijax.methods import beam_survey, trained

    return beam_survey.BeamSurveyor(trained.load(_LITE))


def model_path(method: str | os.PathLike[str]) -> Path:
    """Where the trained model `method` is: "lite" ships in the package."""
    return _LITE if method == "lite" else Path(arguments.place("method", method))

"""The least that a user's own method needs, and the adapter that makes a whole `Method` of it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol, cast, runtime_checkable

import numpy as np

from rfijax.methods.context import BARE, Context
from rfijax.methods.method import Method


@runtime_checkable
class SimpleMethod(Protocol):
    """A method that goes by the samples alone. Its members are as `rfijax.methods.method.Method` describes them."""

    @property
    def name(self) -> str: ...

    @property
    def settings(self) -> Mapping[str, Any]: ...

    def detect(self, data: np.ndarray, missing: np.ndarray, sensitivity: float) -> np.ndarray: ...


@runtime_checkable
class SimpleScoringMethod(SimpleMethod, Protocol):
    def score(self, data: np.ndarray, missing: np.ndarray) -> np.ndarray: ...


def adapted(method: SimpleMethod) -> Method:
    return _ScoringAdapter(method) if isinstance(method, SimpleScoringMethod) else _Adapter(method)


@dataclasses.dataclass(frozen=True)
class _Adapter:
    simple: SimpleMethod

    bytes_per_sample: ClassVar[int] = 110  # a guess, in the range of the shipped methods
    fixed_bytes: ClassVar[int] = 0
    surveys: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return self.simple.name

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.simple.settings

    def detect(self, data: np.ndarray, missing: np.ndarray, sensitivity: float, context: Context = BARE) -> np.ndarray:
        return self.simple.detect(data, missing, sensitivity)


class _ScoringAdapter(_Adapter):
    def score(self, data: np.ndarray, missing: np.ndarray, context: Context = BARE) -> np.ndarray:
        return cast(SimpleScoringMethod, self.simple).score(data, missing)

"""What every data set gives, and what it must say about itself to be prepared."""

import abc
import dataclasses
import numbers
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from rfijax.errors import UsageError

SPLITS = ("train", "validation", "test")


class Example(NamedTuple):
    """One waterfall: float32 or complex64 `data` [time, freq], frequency ascending, and two bool masks of its shape.

    Samples that are `missing` hold 0, are not `truth`, and are neither trained on nor scored.
    """

    data: np.ndarray
    missing: np.ndarray
    truth: np.ndarray


class Source(Protocol):
    """A random-access sequence of examples of one shape and type."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Example: ...


class Record(NamedTuple):
    """An example as it is prepared: with a mask for each of its data set's truth rules."""

    data: np.ndarray
    missing: np.ndarray
    truths: tuple[np.ndarray, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dataset(abc.ABC):
    """A data set. Its fields are its options. One named `truth` picks among `RULES`, and needs no new preparation."""

    RULES: ClassVar[tuple[str, ...]] = ("",)
    # Raise it when the same options and files come to give other examples, so that prepared copies are not reused.
    REVISION: ClassVar[int] = 1

    def inputs(self) -> list[Path]:
        """The files and folders that the examples are made from."""
        return []

    @abc.abstractmethod
    def splits(self) -> dict[str, Iterator[Record]]:
        """The records of each of `SPLITS`, which are read in that order."""

    def _require_choice(self, option: str, choices: Collection[Any]) -> None:
        if getattr(self, option) not in tuple(choices):
            self._refuse(option, f"one of {', '.join(map(str, choices))}")

    def _require_whole(self, *options: str, least: int = 1, most: int = 2**31 - 1) -> None:
        for option in options:
            value = getattr(self, option)
            if not (isinstance(value, numbers.Integral) and least <= int(value) <= most):
                self._refuse(option, f"a whole number from {least} to {most}")

    def _require_share(self, *options: str) -> None:
        for option in options:
            value = getattr(self, option)
            if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
                self._refuse(option, "a number from 0 to 1")

    def _require_paths(self, *options: str, several: bool = False) -> None:
        for option in options:
            value = getattr(self, option)
            names = value if several and isinstance(value, list | tuple) else [value]
            if not all(isinstance(name, str | os.PathLike) for name in names):
                self._refuse(option, "a path or a list of paths" if several else "a path")

    def _refuse(self, option: str, wanted: str) -> None:
        raise UsageError(f"the data set's option {option} must be {wanted}, not {getattr(self, option)!r}")


def partition(count: int, *, validation: float, test: float) -> dict[str, range]:
    """Cuts `count` things in order into `SPLITS`. A share above 0 gets at least one, while there are enough."""
    tested, validated = (max(round(share * count), share > 0) for share in (test, validation))
    tested = min(tested, max(count - 1 - (validated > 0 and count > 2), 0))
    validated = min(validated, max(count - 1 - tested, 0))
    trained = count - tested - validated
    return {"train": range(trained), "validation": range(trained, count - tested), "test": range(count - tested, count)}

"""Writes a simulated observation as a Measurement Set, with its truth beside it."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from rfijax.datasets.paths import TRUTH_SUFFIX
from rfijax.errors import RfijaxError
from rfijax.formats import open_observation
from rfijax.formats.casa import ms_writer
from rfijax.formats.durable import staged
from rfijax.formats.masks import TRUTH, create_mask
from rfijax.formats.observation import file_errors
from rfijax.formats.placement import Region


class Simulation(Protocol):
    @property
    def settings(self) -> Mapping[str, Any]:
        """What the truth records of how it was made."""

    @property
    def rows(self) -> int: ...

    def setup(self) -> ms_writer.Setup: ...

    def row_blocks(self) -> Iterator[ms_writer.RowBlock]: ...

    def truth_blocks(self) -> Iterator[np.ndarray]:
        """bool [row, freq, pol], for the same rows in the same order."""


def write(
    path: Path, simulation: Simulation, *, progress: Callable[[int, int], None] = lambda done, total: None
) -> tuple[Path, int]:
    """Write `simulation` at `path`, whole or not at all. Returns the truth's path and the number of samples with RFI.

    `progress` is called with the rows written and their total.
    """
    truth_path = Path(f"{path}{TRUTH_SUFFIX}")
    _require_free(path, truth_path)
    with file_errors(path), staged(truth_path) as truth_draft, staged(path) as draft:
        ms_writer.write_ms(draft, simulation.setup(), _shown(simulation, progress))
        # A mask file records the fingerprint of the finished set, so the truth is drawn again rather than kept.
        with_rfi = _write_truth(truth_draft, draft, simulation)
        _require_free(path, truth_path)
    return truth_path, with_rfi


def _require_free(*paths: Path) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise RfijaxError(f"{path}: already exists; remove it, or choose another name")


def _shown(simulation: Simulation, progress: Callable[[int, int], None]) -> Iterator[ms_writer.RowBlock]:
    done = 0
    for block in simulation.row_blocks():
        yield block
        done += len(block.time)
        progress(done, simulation.rows)


def _write_truth(path: Path, ms_path: Path, simulation: Simulation) -> int:
    start, with_rfi = 0, 0
    with open_observation(ms_path) as observation, create_mask(path, observation, TRUTH, simulation.settings) as store:
        for cells in simulation.truth_blocks():
            rows, channels, pols = cells.shape
            store(Region((slice(start, start + rows), slice(0, channels), slice(0, pols)), "btf"), cells)
            start += rows
            with_rfi += int(np.count_nonzero(cells))
    return with_rfi

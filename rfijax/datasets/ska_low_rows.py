"""The simulated SKA1-LOW-like observation, as the rows of a Measurement Set."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from rfijax.formats.casa import ms_writer
from rfijax.simulate import ska_low
from rfijax.simulate import ska_low_array as array

BLOCK_SAMPLES = 2**19


@dataclasses.dataclass(frozen=True, kw_only=True)
class SkaLowRows:
    """A `Simulation` of every cross-correlation. With `clean`, it has the same sky and noise and no RFI."""

    antennas: int
    times: int
    channels: int
    polarisations: int
    rfi_set: int = 2
    clean: bool = False
    seed: int = 0

    @property
    def settings(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @property
    def rows(self) -> int:
        return self.times * math.comb(self.antennas, 2)

    def setup(self) -> ms_writer.Setup:
        return ms_writer.Setup(
            telescope="SKA1-LOW-like",
            positions=array.geocentric_positions(self.antennas),
            diameter=array.STATION_DIAMETER,
            direction=(array.RIGHT_ASCENSION, array.DECLINATION),
            freqs=array.freqs(self.channels),
            channel_width=array.CHANNEL_WIDTH,
            correlations=array.CORRELATIONS[self.polarisations],
            start=array.START - array.INTEGRATION / 2,
            duration=self.times * array.INTEGRATION,
            integration=array.INTEGRATION,
            noise=array.SIGMA / math.sqrt(2),
        )

    def row_blocks(self) -> Iterator[ms_writer.RowBlock]:
        for (time, antenna1, antenna2), (uvw, data) in _simulated(self, ("uvw", "data")):
            yield ms_writer.RowBlock(array.START + array.INTEGRATION * time, antenna1, antenna2, uvw, data)

    def truth_blocks(self) -> Iterator[np.ndarray]:
        for _, (truth,) in _simulated(self, ("truth",)):
            yield np.repeat(truth[..., None], self.polarisations, -1)


def _simulated(simulation: SkaLowRows, fields: tuple[str, ...]) -> Iterator[tuple[list[np.ndarray], list[np.ndarray]]]:
    """For each block of rows: its time steps and antennas, and those `fields` of `ska_low.Rows`."""
    key = ska_low.observation_key(simulation.seed, simulation.rfi_set)
    strengths = None if simulation.clean else array.RFI_SETS[simulation.rfi_set]
    first, second = np.triu_indices(simulation.antennas, 1)
    size = min(simulation.rows, max(1, BLOCK_SAMPLES // (simulation.channels * simulation.polarisations)))
    for start in range(0, simulation.rows, size):
        # The last block runs past the end, so that it shares the others' compiled program.
        time, baseline = np.divmod(start + np.arange(size), len(first))
        indices = [x.astype(np.int32) for x in (time, first[baseline], second[baseline])]
        values = jax.device_get(_fields(key, indices, strengths, simulation.channels, simulation.polarisations, fields))
        count = min(size, simulation.rows - start)
        yield [x[:count] for x in indices], [x[:count] for x in values]


@functools.partial(jax.jit, static_argnames=("channels", "pols", "fields"))
def _fields(
    key: jax.Array,
    indices: list[np.ndarray],
    strengths: tuple[float, float] | None,
    channels: int,
    pols: int,
    fields: tuple[str, ...],
) -> list[jax.Array]:
    """Compiled as a whole, so that what the `fields` do not need is not computed."""
    rows = ska_low.rows(key, *indices, channels=channels, pols=pols, strengths=strengths)
    return [getattr(rows, field) for field in fields]

"""A preset of the observatory simulator, as the rows of a Measurement Set."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from rfijax.formats.casa import ms_writer
from rfijax.simulate.observatory.scan import Role
from rfijax.simulate.observatory.track import Track
from rfijax.simulate.ska_low_array import CORRELATIONS, GREENWICH_SIDEREAL_TIME, START

TRUTH_SIGMAS = 0.5  # interference counts from this strength up


@dataclasses.dataclass(frozen=True)
class SceneRows:
    """A `Simulation`. With `clean`, it has the same sky and noise and no RFI. The array stands at longitude 0."""

    track: Track
    clean: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self.track), "clean": self.clean}

    @property
    def rows(self) -> int:
        return self.track.times * self.track.preset.windows * math.comb(self.track.antennas, 2)

    def setup(self) -> ms_writer.Setup:
        from astropy.coordinates import EarthLocation

        track, setup = self.track, self.track.setup()
        site = EarthLocation.from_geodetic(0, math.degrees(setup.latitude))
        return ms_writer.Setup(
            telescope=f"rfijax {track.scene}",
            positions=np.array([x.to_value("m") for x in site.geocentric]) + setup.positions,
            diameter=track.preset.diameter,
            mount=track.preset.mount,
            direction=((GREENWICH_SIDEREAL_TIME - setup.hour_angle) % (2 * math.pi), setup.declination),
            freqs=setup.freqs.reshape(setup.windows, -1),
            channel_width=setup.channel_width,
            correlations=CORRELATIONS[track.polarisations],
            start=START,
            duration=track.times * setup.dump,
            integration=setup.dump,
            noise=1.0,
        )

    def row_blocks(self) -> Iterator[ms_writer.RowBlock]:
        for rows in self.track.rows(self._roles):
            time = np.full(len(rows.pairs), START + (rows.step + 0.5) * self.track.preset.dump)
            first, second = rows.pairs.T
            for window, cells in enumerate(self.cells(rows.data)):
                yield ms_writer.RowBlock(time, first, second, rows.uvw, cells, window, rows.scan + 1, rows.exposure)

    def truth_blocks(self) -> Iterator[np.ndarray]:
        for rows in self.track.rows(self._roles & {Role.INTERFERENCE}):
            yield from self.cells(np.abs(rows.interference) >= TRUTH_SIGMAS)

    def cells(self, samples: np.ndarray) -> list[np.ndarray]:
        """Each window's [row, freq, pol], from [baseline, pol, freq]."""
        return [np.ascontiguousarray(x) for x in np.split(samples.swapaxes(1, 2), self.track.preset.windows, 1)]

    @property
    def _roles(self) -> set[Role]:
        return set(Role) - {Role.INTERFERENCE} if self.clean else set(Role)

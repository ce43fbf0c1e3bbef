"""What a method may know of its waterfalls, besides their samples."""

import dataclasses
from typing import Protocol, Self

import numpy as np

from rfijax.formats.observation import Kind

SKY = ("lines", "pulses", "bursts", "transits")  # what may be kept, besides steady continuum
USUALLY_KEPT: dict[Kind, frozenset[str]] = {
    "visibilities": frozenset({"lines"}),
    "search": frozenset({"pulses"}),
    "dish": frozenset({"lines", "transits"}),
    "solar": frozenset({"bursts"}),
    "array": frozenset({"lines", "pulses", "transits"}),
}


class Findings(Protocol):
    """What a survey concluded about one window during one segment of a scan. Frequency ascends."""

    @property
    def lines(self) -> np.ndarray:
        """bool [freq]: the channels that hold a spectral line of the sky."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Context:
    """Describes a stack [batch, pol, time, freq]. None means unknown, and the defaults are those of a bare array."""

    freqs: np.ndarray | None = None  # [freq], Hz, in the order of the data
    times: np.ndarray | None = None  # [time], finite seconds from any origin
    kind: Kind = "array"
    keep: frozenset[str] = USUALLY_KEPT["array"]  # some of SKY
    keep_was_asked: bool = False  # whether the user named `keep`. If not, a bare array keeps only slow transits.
    flag_impulses: bool = False  # whether undispersed broadband events go, although pulses are kept
    rest_freqs: tuple[float, ...] = ()  # Hz: the rest frequencies that the file itself names
    lengths: np.ndarray | None = None  # [batch], the baselines' lengths in metres
    findings: Findings | None = None

    @property
    def descends(self) -> bool:
        return self.freqs is not None and bool(self.freqs[0] > self.freqs[-1])

    def ascending(self) -> Self:
        """The context of the data once its band is turned, if it `descends`."""
        return (
            dataclasses.replace(self, freqs=np.flip(self.freqs)) if self.freqs is not None and self.descends else self
        )


BARE = Context()

"""Which kinds of sky are kept: those that the user names, or those usual for the kind of data."""

import dataclasses
import re
from collections.abc import Iterable

import numpy as np

from rfijax import arguments
from rfijax.formats.observation import Kind
from rfijax.methods.context import SKY, USUALLY_KEPT, Context

Keep = str | Iterable[str] | None

_DATA: dict[Kind, str] = {
    "visibilities": "visibilities",
    "search": "pulsar-search data",
    "dish": "a dish's spectra",
    "solar": "a solar spectrograph",
    "array": "a plain array",
}


@dataclasses.dataclass(frozen=True)
class Keeping:
    """What is kept of one file or array."""

    kind: Kind
    asked: tuple[str, ...] | None = None  # as `parse` gives it
    tracks: bool = False  # whether a dish stays on one position, so that nothing transits its beam
    flag_impulses: bool = False

    @property
    def kinds(self) -> tuple[str, ...]:
        if self.asked is not None:
            return self.asked
        usual = USUALLY_KEPT[self.kind] - {"transits"} if self.tracks else USUALLY_KEPT[self.kind]
        return tuple(name for name in SKY if name in usual)

    @property
    def why(self) -> str:
        if self.asked is not None:
            return "as asked"
        return f"the default for {'a dish that tracks one position' if self.tracks else _DATA[self.kind]}"

    @property
    def impulses(self) -> bool:
        """Whether short undispersed broadband events are kept, since they may be a nearby pulsar's."""
        return self.kind == "search" and "pulses" in self.kinds and not self.flag_impulses

    @property
    def refuses_lines(self) -> bool:
        """Whether the user left lines out, and with them the Milky Way's hydrogen."""
        return self.asked is not None and "lines" not in self.asked

    @property
    def context(self) -> Context:
        return Context(
            kind=self.kind,
            keep=frozenset(self.kinds),
            keep_was_asked=self.asked is not None,
            flag_impulses=self.flag_impulses,
        )


def parse(keep: Keep) -> tuple[str, ...] | None:
    """The kinds of sky in a string such as "lines,pulses" or "none", or in several. None leaves the default."""
    if keep is None:
        return None
    wanted = f"any of {', '.join(SKY)}; or none"
    texts = list(keep) if np.iterable(keep) and not isinstance(keep, str) else [keep]
    arguments.require("keep", keep, all(isinstance(text, str) for text in texts), wanted)
    words = {word for text in texts for word in re.split(r"\s*[,\s]\s*", str(text).strip().lower())}
    arguments.require("keep", keep, words <= set(SKY) or words == {"none"}, wanted)
    return tuple(name for name in SKY if name in words)

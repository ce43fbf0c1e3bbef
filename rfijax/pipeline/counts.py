"""Takes each block's mask: stores it, and keeps count of what was flagged and left."""

import dataclasses
from collections.abc import Callable

import numpy as np

from rfijax.flagging.recipe import Recipe
from rfijax.formats import Block, Observation
from rfijax.formats.placement import Placement
from rfijax.frequencies import Range
from rfijax.report.noise import NoiseMeter
from rfijax.report.tally import Tally


@dataclasses.dataclass
class Counts:
    """Give it each block with its mask, from one thread."""

    observation: Observation
    recipe: Recipe
    meter: NoiseMeter
    tally: Tally | None
    progress: Callable[[int, int], None] | None
    write: Callable[[Placement, np.ndarray], None] | None = None
    samples: int = 0
    before: int = 0
    after: int = 0
    protected: set[Range] = dataclasses.field(default_factory=set)
    static: set[Range] = dataclasses.field(default_factory=set)

    def add(self, block: Block, mask: np.ndarray) -> None:
        if self.write:
            self.write(block.place, mask)
        if self.tally:
            self.tally.add(block, mask)
        if np.iscomplexobj(block.data):  # nothing else is judged
            self.meter.add(block, mask)
        padding = mask.size - block.place.samples
        self.samples += block.place.samples
        self.before += 0 if block.flags is None else int(np.count_nonzero(block.flags)) - padding
        self.after += int(np.count_nonzero(mask)) - padding
        self.protected.update(self.recipe.protection.touched(block.freqs).ranges)
        self.static.update(self.recipe.static_channels(block.freqs).ranges)
        self.show()

    def show(self) -> None:
        if self.progress:
            self.progress(self.samples, self.observation.samples)

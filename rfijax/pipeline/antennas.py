"""Finds a file's dead and very noisy antennas before it is flagged, so that they enter no survey."""

import math
from collections.abc import Callable

import numpy as np

from rfijax.flagging import probes
from rfijax.formats.observation import Block, Observation, file_errors
from rfijax.report.antennas import BadAntenna
from rfijax.report.noise import NoiseMeter

_STEPS = 4  # of each scan that is probed: the noise is measured between neighbours


def find(observation: Observation, amend: Callable[[Block], Block], block_samples: int) -> tuple[BadAntenna, ...]:
    """From every baseline of a few scans and windows. `amend` gives a block the flags from which the run starts."""
    meter = NoiseMeter(observation)
    with file_errors(observation.path):
        for stack in probes.some([stack for stack in observation.stacks if stack.layout and stack.layout().is_cross]):
            place = probes.middle(stack, _STEPS)
            for part in place.split(block_samples // math.prod(place.shape[1:]), _STEPS):
                block = amend(stack.read(part))
                meter.add(block, np.zeros(part.shape, bool) if block.flags is None else block.flags)
    return meter.result().bad_antennas

"""Telescope files behind one interface: an observation yields blocks of waterfalls, and takes their masks. No JAX."""

from rfijax.formats.masks import open_mask
from rfijax.formats.observation import Block, Observation
from rfijax.formats.registry import open_observation

__all__ = ["Block", "Observation", "open_mask", "open_observation"]

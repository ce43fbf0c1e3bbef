"""The public name of the interface that a user's own method needs."""

from rfijax.methods.simple import SimpleMethod as Method
from rfijax.methods.simple import SimpleScoringMethod as ScoringMethod

__all__ = ["Method", "ScoringMethod"]

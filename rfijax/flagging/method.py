"""The public name of the interface that `rfijax.methods.method` defines."""

from rfijax.methods.method import Method, ScoringMethod

__all__ = ["Method", "ScoringMethod"]

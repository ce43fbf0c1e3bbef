"""The public name of the loader that `rfijax.methods.trained` defines."""

from rfijax.methods.trained import load

__all__ = ["load"]

"""Process-wide JAX settings, for entry points. The Python API changes none of them."""

import os
from pathlib import Path

from rfijax.errors import RfijaxError

PLATFORMS = ("cpu", "gpu", "tpu")
_EXTRAS = {"gpu": "cuda", "tpu": "tpu"}


def cache_dir() -> Path:
    """Where compiled programs and prepared data sets are kept."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rfijax"


def start(platform: str | None = None) -> None:
    """Select `platform` (default: the best present) and keep compiled programs between runs."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
    elif platform and jax.default_backend() != platform:
        raise RfijaxError(
            f"--platform={platform}: JAX sees no {platform.upper()}; "
            f"check the driver, and install rfijax with its '{_EXTRAS[platform]}' extra"
        )

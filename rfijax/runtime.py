"""Process-wide settings, for entry points. The Python API changes none of them."""

import contextlib
import functools
import os
import stat
import sys
import tempfile
from pathlib import Path

from rfijax import heap
from rfijax.arguments import require
from rfijax.errors import RfijaxError

PLATFORMS = ("cpu", "gpu", "tpu")
_REMEDIES = {
    "gpu": "check the driver, and pip install 'jax[cuda12]' (rfijax's 'cuda' extra) or 'jax[cuda13]'",
    "tpu": "pip install 'jax[tpu]' (rfijax's 'tpu' extra)",
}
_NVIDIA = Path("/dev/nvidiactl")
_CHECKED = "checked"  # a file in the cache, as old as the newest program there that is known to be whole

_users: list[int] = []  # the process in which rfijax first used JAX; a forked one inherits the list
_kept_programs: Path | None = None


def cache_dir() -> Path:
    """Where compiled programs and prepared data sets are kept."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "rfijax"  # noqa: PTH111


def datasets_dir() -> Path:
    """Where data sets are prepared: in the cache or, if that cannot be written, in a folder that ends with the run."""
    return folder if _writable(folder := cache_dir() / "datasets") else Path(_scratch().name)


def programs_dir() -> Path | None:
    """Where whole compiled programs are kept, once `start` has found a safe place for them."""
    return _kept_programs


def start(platform: str | None = None) -> None:
    """Select `platform` (default: the best present), keep compiled programs between runs, and reuse freed memory."""
    require("platform", platform, platform in (None, *PLATFORMS), f"one of {', '.join(PLATFORMS)}")
    global _kept_programs
    heap.keep_freed_memory()
    _kept_programs = _private(cache_dir() / "programs")
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None and _writable(folder := cache_dir() / "compiled"):
        _drop_partial_programs(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
        return
    claim_jax()
    try:
        found = jax.default_backend()
    except (RuntimeError, AssertionError) as error:  # the second, if JAX_PLATFORMS names only a GPU that is absent
        cause = str(error).partition("\n")[0] or f"it finds no device for JAX_PLATFORMS={os.getenv('JAX_PLATFORMS')}"
        raise RfijaxError(f"JAX cannot start: {cause}; --platform=cpu does without") from None
    if platform and platform != found:
        raise RfijaxError(f"--platform={platform}: JAX sees no {platform.upper()}; {_REMEDIES[platform]}")
    if found == "cpu" and _NVIDIA.exists() and not jax.config.values["jax_platforms"]:
        print(f"rfijax: using the CPU, since JAX cannot see the NVIDIA GPU; {_REMEDIES['gpu']}", file=sys.stderr)


def claim_jax() -> None:
    """Call before using JAX. Its threads do not survive a fork, so a forked process would wait for them for ever."""
    if not _users:
        _users.append(os.getpid())
    if _users[0] != os.getpid():
        raise RfijaxError(
            "JAX cannot run in a process that was forked after it had started; start the workers with "
            "multiprocessing.get_context('spawn'), or pass all the waterfalls in one call, which uses every core"
        )


def _drop_partial_programs(folder: Path) -> None:
    """JAX writes a program in place and never replaces one, so a killed job's would be compiled anew in every run."""
    from jax._src import compilation_cache

    marker = folder / _CHECKED
    # Jobs share the folder. What one of them cannot check now is checked by the next.
    with contextlib.suppress(OSError):
        since = marker.stat().st_mtime_ns if marker.exists() else 0
        new = {path: written for path in folder.glob("*-cache") if (written := path.stat().st_mtime_ns) > since}
        for path in new:
            try:
                is_whole = bool(compilation_cache.decompress_executable(path.read_bytes()))
            except Exception:  # each codec has an error of its own
                is_whole = False
            if not is_whole:
                path.unlink(missing_ok=True)
        if new:
            marker.touch()
            os.utime(marker, ns=(max(new.values()),) * 2)


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="rfijax-")


def _private(folder: Path) -> Path | None:
    """`folder`, if it is this user's alone. Loading a program runs code, so no one else may put one there."""
    if not _writable(folder.parent):
        return None
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        statuses = folder.lstat(), folder.parent.stat()
        if all(status.st_uid == os.getuid() and not status.st_mode & stat.S_IWOTH for status in statuses):
            return None if statuses[0].st_mode & stat.S_IWGRP else folder
    return None


def _writable(folder: Path) -> bool:
    # "~" stays as it is for a user with no home, and XLA takes only UTF-8.
    if not folder.is_absolute() or not str(folder).isprintable():
        return False
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)

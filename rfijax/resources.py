"""How many cores and how much memory this job may use."""

import contextlib
import contextvars
import math
import numbers
import os
import re
from collections.abc import Iterator
from pathlib import Path

from rfijax.arguments import shown
from rfijax.errors import UsageError

_SIZE = re.compile(r"\s*([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*(?:([kmgt])(i?))?b?\s*")
_LEAST_BARE = 10**6  # a smaller number without a unit is more likely gigabytes or megabytes than bytes
_SHARE: contextvars.ContextVar[int | None] = contextvars.ContextVar("share", default=None)
# The most samples that one call of a method may compute at once, on all cores together.
IN_FLIGHT = contextvars.ContextVar("IN_FLIGHT", default=2**27)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory(root: Path = Path("/")) -> int:
    """Bytes: the machine's, or less if a control group, as of Slurm or a container, sets a limit."""
    limits = (text for file in _limit_files(root) if file.is_file() and (text := file.read_text().strip()).isdigit())
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(machine, _SHARE.get() or machine, *map(int, limits))


@contextlib.contextmanager
def sharing(share: int) -> Iterator[None]:
    """Inside, this thread's job may use only `share` bytes, since others run beside it."""
    token = _SHARE.set(share)
    try:
        yield
    finally:
        _SHARE.reset(token)


def parse_bytes(size: str | float) -> int:
    """A number of bytes, or text such as "2GB", "500M" or "1.5GiB"."""
    if isinstance(size, str) and (match := _SIZE.fullmatch(size.lower())):
        number = float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " ")
    else:
        number = float(size) if isinstance(size, numbers.Real) else math.nan
    if not _LEAST_BARE <= number < math.inf:
        raise UsageError(f"memory is a size with its unit, as in 2GB, 1500MB or 1.5GiB, not {shown(size)}")
    return int(number)


def _limit_files(root: Path) -> Iterator[Path]:
    """A limit on any group above this process's own binds it too."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if "memory" in controllers.split(","):
            mount, names = root / "sys/fs/cgroup/memory", ["memory.limit_in_bytes"]
        elif not controllers:
            mount, names = root / "sys/fs/cgroup", ["memory.max", "memory.high"]
        else:
            continue
        group = Path(path.lstrip("/"))
        yield from (mount / folder / name for folder in (group, *group.parents) for name in names)

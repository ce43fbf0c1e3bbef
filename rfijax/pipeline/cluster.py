"""Spreads files over the workers of a Dask cluster that is already running. They must see the same file system."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rfijax import resources, runtime
from rfijax.errors import RfijaxError
from rfijax.formats.casa import flagversions
from rfijax.methods import methods
from rfijax.pipeline.files import flag_file
from rfijax.report.summary import Summary

_log = logging.getLogger(__name__)

_CONNECT_SECONDS = 15


def flag_files(
    paths: Sequence[Path], scheduler: str, method: str, platform: str | None, options: Mapping[str, Any]
) -> Iterator[Summary | RfijaxError]:
    """Each file's summary or error, as it is finished. `options` are `flag_file`'s."""
    try:
        import distributed
    except ImportError:
        raise RfijaxError("--scheduler needs Dask: pip install distributed (rfijax's 'dask' extra)") from None
    # A worker has a working folder of its own.
    method = method if method in methods.NAMES else str(methods.model_path(method).absolute())
    options = {**options, **{name: _absolute(options.get(name)) for name in ("output", "report")}}
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RfijaxError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        if not client.nthreads():
            _log.warning("the scheduler at %s has no workers; waiting for one", scheduler)
        jobs = {
            client.submit(_flag, path.absolute(), _runs(path), method, platform, options, pure=False): path
            for path in paths
        }
        for job in distributed.as_completed(list(jobs), loop=client.loop):
            try:
                yield job.result()
            except distributed.KilledWorker:
                yield RfijaxError(f"{jobs[job]}: every worker that took it died; see their logs, or lower --memory")
            except Exception as error:
                yield RfijaxError(
                    f"{jobs[job]}: failed on the cluster: {type(error).__name__}: {error}".splitlines()[0]
                )
            # Dask would compute a result that is still wanted again, if the worker that holds it died.
            job.release()


def _flag(path: Path, runs: int, method: str, platform: str | None, options: dict[str, Any]) -> Summary | RfijaxError:
    """Dask repeats a task whose worker died, even one that had just finished. That must not flag a file twice."""
    import distributed

    worker = distributed.get_worker()
    share = (worker.memory_manager.memory_limit or resources.memory()) // worker.state.nthreads
    options = {**options, "redo": options.get("redo") or _runs(path) > runs}
    try:
        runtime.start(platform)
        with resources.sharing(share):
            return flag_file(path, method=method, **options)
    except RfijaxError as error:
        return RfijaxError(str(error))  # without its cause, which may not pickle


def _runs(path: Path) -> int:
    """How often rfijax has flagged `path` in place to the end. A run that is taken up again makes no new backup."""
    with contextlib.suppress(RfijaxError, OSError):
        begun = [name for name in flagversions.list_versions(path) if name.startswith(flagversions.BEFORE_FLAGGING)]
        return len(begun) - (flagversions.unfinished(path) in begun[-1:])
    return 0


def _absolute(place: Any) -> Any:
    # Not by way of Path, which drops the slash that marks a folder.
    return f"{Path.cwd()}{os.sep}{place}" if isinstance(place, str) and not place.startswith(os.sep) else place

"""Keeps the disk and the cores busy together."""

import collections
import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from rfijax.flagging.passes import Submit
from rfijax.resources import IN_FLIGHT


@contextlib.contextmanager
def overlapping(*, workers: int, in_flight: int) -> Iterator[Submit]:
    """Runs `workers` jobs at once, while the caller reads the next one's block or finishes the last one's.

    The calling thread does all the reading and finishing, so a format need not be thread-safe.
    """
    pending: collections.deque[tuple[Future[Any], Callable[[Any], None] | None]] = collections.deque()

    def finish_oldest() -> None:
        running, finish = pending.popleft()
        result = running.result()
        if finish:
            finish(result)

    def submit(job: Callable[[], Any], finish: Callable[[Any], None] | None = None) -> Future[Any]:
        running = pool.submit(job)
        pending.append((running, finish))
        if len(pending) > workers:
            finish_oldest()
        return running

    pool = ThreadPoolExecutor(workers, initializer=IN_FLIGHT.set, initargs=(in_flight,))
    try:
        yield submit
        while pending:
            finish_oldest()
    except Exception:
        pool.shutdown(cancel_futures=True)  # the next file needs the memory
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # a block may take minutes, which Ctrl-C does not wait for

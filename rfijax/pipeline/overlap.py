"""Keeps the disk and the cores busy together."""

import collections
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from rfijax.resources import IN_FLIGHT

Item = TypeVar("Item")
Result = TypeVar("Result")


def overlap(
    items: Iterable[Item],
    compute: Callable[[Item], Result],
    finish: Callable[[Item, Result], None],
    *,
    workers: int,
    in_flight: int,
) -> None:
    """Compute on `workers` items at once, while another is read or finished. They are finished in order.

    The calling thread does all the reading and finishing, so a format need not be thread-safe.
    """
    pending: collections.deque[tuple[Item, Future[Result]]] = collections.deque()

    def finish_oldest() -> None:
        item, result = pending.popleft()
        finish(item, result.result())

    pool = ThreadPoolExecutor(workers, initializer=IN_FLIGHT.set, initargs=(in_flight,))
    try:
        for item in items:
            pending.append((item, pool.submit(compute, item)))
            if len(pending) > workers:
                finish_oldest()
        while pending:
            finish_oldest()
    except Exception:
        pool.shutdown(cancel_futures=True)  # the next file needs the memory
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # a block may take minutes, which Ctrl-C does not wait for

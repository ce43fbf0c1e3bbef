"""Tells the user how a long job is going, on standard error: a bar in a terminal, and plain lines in a log."""

import contextlib
import datetime
import time
from collections.abc import Callable, Iterator, Mapping

import rich.progress
from rich.console import Console

from rfijax.datasets.dataset import Example, Source

_LINE_SECONDS = 15


class Reporter:
    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True)

    def say(self, line: str) -> None:
        self._console.print(line)

    def scores(self, title: str, scores: Mapping[str, float]) -> None:
        self.say(f"{title}: precision {scores['precision']:.4f}, recall {scores['recall']:.4f}, F1 {scores['f1']:.4f}")

    @contextlib.contextmanager
    def task(self, title: str, total: int) -> Iterator[Callable[[int, str], None]]:
        """Gives a function to call with how much of `total` is done, and a remark."""
        columns = (
            rich.progress.TextColumn(title, markup=False),
            rich.progress.BarColumn(),
            rich.progress.TextColumn("{task.description}", markup=False),
        )
        terminal = self._console.is_terminal
        with rich.progress.Progress(*columns, console=self._console, transient=True, disable=not terminal) as bar:
            task = bar.add_task("starting", total=total)
            first: tuple[float, int] | None = None
            last_line = time.monotonic()

            def update(done: int, remark: str) -> None:
                nonlocal first, last_line
                now = time.monotonic()
                # The pace is taken from the first update onwards, which leaves out compilation.
                first = first or (now, done)
                parts = [f"{done}/{total}", remark]
                if done > first[1]:
                    left = (total - done) * (now - first[0]) / (done - first[1])
                    parts.append(f"{datetime.timedelta(seconds=round(left))} left")
                text = ", ".join(filter(None, parts))
                bar.update(task, completed=done, description=text)
                if not terminal and now - last_line >= _LINE_SECONDS:
                    self.say(f"{title} {text}")
                    last_line = now

            yield update

    def reading(self, title: str, source: Source) -> Iterator[Example]:
        """The examples of `source`, in order."""
        with self.task(title, len(source)) as update:
            for index in range(len(source)):
                yield source[index]
                update(index + 1, "")

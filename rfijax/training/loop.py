"""The training loop of every network: steps, validation, checkpoints and curves."""

import collections
import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from rfijax.errors import RfijaxError
from rfijax.report.progress import Reporter
from rfijax.training import devices, workdir
from rfijax.training.steps import State, Variables

if TYPE_CHECKING:
    from ml_collections import ConfigDict

History = dict[str, list[dict[str, float]]]  # "train" and "validation": entries with a "step" each


class Fitted(NamedTuple):
    variables: Variables  # the ones to export, on the host
    exported_step: int
    step: int
    history: History


class Engine(Protocol):
    """What runs the steps: `engine.Engine`, or `survey.SurveyEngine`."""

    steps_per_epoch: int
    steps_per_dispatch: int
    initial_state: Any  # gives the state at step 0
    all_finite: Any  # tells whether a state has only finite numbers

    def abstract_state(self) -> State: ...

    def advance(self, state: State, first_step: int, count: int) -> tuple[State, jax.Array]: ...

    def score(self, variables: Variables, held_out: Any, /) -> dict[str, float]: ...


class _Diverged(Exception):
    """Says what stopped being finite."""


def fit(config: "ConfigDict", engine: Engine, validation: Any, folder: Path, reporter: Reporter) -> Fitted:
    """Train up to `config.num_steps`, from the latest checkpoint in `folder` if there is one."""
    keep_best = config.export == "best" and validation is not None
    with contextlib.closing(workdir.Checkpoints(folder)) as checkpoints:
        start = checkpoints.latest or 0
        state, best, history = _starting_point(engine, checkpoints, keep_best)
        if start:
            reporter.say(f"resuming from step {start}")
        eval_every = config.eval_every or engine.steps_per_epoch
        periods = (config.log_every, eval_every, config.checkpoint_every)

        def due(step: int, period: int) -> bool:
            return step % period == 0 or step == config.num_steps

        try:
            with _curves(config, folder, start) as draw, reporter.task("step", config.num_steps) as update:
                log = Log(history, config.log_every, draw, update)
                run = steps(engine, state, range(start, config.num_steps), periods, log)
                for step, state in run:
                    if validation is not None and due(step, eval_every):
                        log.catch_up()
                        log.add("validation", step, engine.score(state.variables, validation))
                        reporter.scores(f"step {step}, validation", history["validation"][-1])
                        if keep_best and _best_step(history) == step:
                            best = jax.tree.map(jnp.copy, state.variables)
                    if due(step, config.checkpoint_every):
                        log.catch_up()
                        if not engine.all_finite(state):
                            raise _Diverged(f"the weights are not finite at step {step}")
                        checkpoints.save(step, {"state": state, "best": best}, history)
                        if devices.is_leader():
                            workdir.write(folder / workdir.HISTORY, history)
        except _Diverged as cause:
            kept = f"the checkpoint of step {checkpoints.latest} is kept" if checkpoints.latest else "nothing was saved"
            raise RfijaxError(f"{cause}, so training stopped; {kept}. Try a lower learning_rate") from None

    step = max(start, config.num_steps)
    if keep_best and history["validation"]:
        return Fitted(jax.device_get(best), _best_step(history), step, history)
    return Fitted(jax.device_get(state.variables), step, step, history)


def steps(
    engine: Engine, state: State, span: range, periods: tuple[int, ...], log: "Log"
) -> Iterator[tuple[int, State]]:
    """Start the steps of `span`, and give the step reached and the state, at least at each multiple of a period."""
    for first, count in dispatches(span.start, span.stop, engine.steps_per_dispatch, periods):
        state, losses = engine.advance(state, first, count)
        log.expect(first, count, losses)
        yield first + count, state


def dispatches(step: int, stop: int, longest: int, periods: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    """Cut the steps from `step` to `stop` into (first, count) runs that cross no multiple of any period."""
    while step < stop:
        count = min(longest, stop - step, *(period - step % period for period in periods))
        yield step, count
        step += count


def _starting_point(engine: Engine, checkpoints: workdir.Checkpoints, keep_best: bool) -> tuple[State, Any, History]:
    """The state, the best variables so far (None unless `keep_best`) and the history."""
    if checkpoints.latest is None:
        state = engine.initial_state()
        return state, jax.tree.map(jnp.copy, state.variables) if keep_best else None, {"train": [], "validation": []}
    like = engine.abstract_state()
    arrays, history = checkpoints.restore({"state": like, "best": like.variables if keep_best else None})
    return arrays["state"], arrays["best"], history


def _best_step(history: History) -> int:
    return int(max(history["validation"], key=lambda entry: (entry["f1"], -entry["loss"]))["step"])


@contextlib.contextmanager
def _curves(config: "ConfigDict", folder: Path, start: int) -> Iterator[Callable[[str, float, int], None]]:
    """Gives a function that adds a point to a TensorBoard curve."""
    if not (config.tensorboard and devices.is_leader()):
        yield lambda tag, value, step: None
        return
    from tensorboardX import SummaryWriter

    # `purge_step` hides what a killed run drew after its last checkpoint.
    with SummaryWriter(str((folder / workdir.TENSORBOARD).absolute()), purge_step=start + 1, flush_secs=10) as writer:
        yield writer.add_scalar


class Log:
    """Keeps the history. It reads losses one dispatch late, so the devices never wait for the host, and the next
    batches are fetched while they work."""

    def __init__(
        self, history: History, every: int, draw: Callable[[str, float, int], None], update: Callable[[int, str], None]
    ) -> None:
        self._history, self._every, self._draw, self._update = history, every, draw, update
        self._pending: collections.deque[tuple[int, int, jax.Array]] = collections.deque()
        self._total, self._count = 0.0, 0  # of the losses since the last entry
        self._step = 0
        self._began = time.monotonic() - (history["train"][-1]["seconds"] if history["train"] else 0)

    def expect(self, first: int, count: int, losses: jax.Array) -> None:
        self._pending.append((first, count, losses))
        if len(self._pending) > 1:
            self._read()

    def catch_up(self) -> None:
        while self._pending:
            self._read()
        self._add_loss()

    def add(self, split: str, step: int, values: dict[str, float]) -> None:
        self._history[split].append({"step": step, "seconds": round(time.monotonic() - self._began, 3), **values})
        for name, value in values.items():
            self._draw(f"{split}/{name}", value, step)

    def _read(self) -> None:
        first, count, pending = self._pending.popleft()
        losses = np.asarray(pending)[:count]
        if not np.isfinite(losses).all():
            raise _Diverged(f"the loss is not finite at step {first + 1 + np.isfinite(losses).argmin()}")
        self._total, self._count = sum(losses.tolist(), self._total), self._count + count
        self._step = first + count
        self._update(self._step, f"loss {self._total / self._count:.4f}")
        if self._step % self._every == 0:
            self._add_loss()

    def _add_loss(self) -> None:
        if self._count:
            self.add("train", self._step, {"loss": self._total / self._count})
            self._total, self._count = 0.0, 0

"""Trains the survey's network on fresh scans. It stands in for `Engine` in the training loop, on one device."""

import functools
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rfijax import resources
from rfijax.errors import UsageError
from rfijax.kernels.fusion import WIDE_VECTORS
from rfijax.models.survey import inputs
from rfijax.models.survey.network import PATCH, Survey
from rfijax.training import steps, survey_examples
from rfijax.training.metrics import Counts
from rfijax.training.steps import State, Variables
from rfijax.training.survey_examples import BASELINES, UNKNOWN, Example

if TYPE_CHECKING:
    from ml_collections import ConfigDict

NAME = "survey"

_STEPS_A_ROUND = 8  # so each scan is seen about that often, and simulating takes a third of the time
_WINDOW = 300  # rounds that a step draws from; a round takes 5 MB
_AHEAD = 8  # rounds that are simulated before they are needed
_CLEAN_WEIGHT = 1.7  # clean data has other uses than this image, and the harm's estimate errs on the high side
_LINE_WEIGHT = 7.0  # how much more a bright line's sample is worth than a clean one
_LINE_LOSS = 0.8  # the weight of naming the lines, beside that of deciding the samples
_CLEAN_HARM, _PLAIN_HARM = 0.3, 3.0  # samples between these count in no score


class SurveyEngine:
    """`config.batch_size` is the number of baselines of each scan that a step decides."""

    steps_per_dispatch = 1

    def __init__(self, config: "ConfigDict") -> None:
        if config.model_settings or config.start_from or config.dataset or jax.process_count() > 1:
            raise UsageError("the survey trains in one process, and takes no model_settings, start_from or dataset")
        model = Survey()
        self.steps_per_epoch: int = config.num_steps
        self._seed, self._baselines = config.seed, min(config.batch_size, BASELINES)
        self._rounds: dict[int, Future[list[Example]]] = {}
        self._simulators = ThreadPoolExecutor(resources.cores())
        tx = steps.optimizer(config)
        self.initial_state = jax.jit(functools.partial(_initial_state, model, tx, config.seed))
        self.all_finite = jax.jit(steps.all_finite)
        step = functools.partial(_train_step, model, tx, config.easy_loss)
        self._train = jax.jit(step, donate_argnums=0, compiler_options=WIDE_VECTORS)
        self._eval = jax.jit(functools.partial(_eval_step, model))

    def abstract_state(self) -> State:
        return self.initial_state.eval_shape()

    def advance(self, state: State, first_step: int, count: int) -> tuple[State, jax.Array]:
        return self._train(state, self._batch(first_step))

    def validation(self, count: int) -> list[Example]:
        """`count` rounds of scans that training never sees."""
        rounds = self._simulators.map(functools.partial(survey_examples.round_of, self._seed), range(-count, 0))
        return [example for examples in rounds for example in examples]

    def score(self, variables: Variables, examples: list[Example]) -> dict[str, float]:
        """The mean loss, and the mask's scores on the samples that are plainly harmful or plainly clean."""
        results = jax.device_get([self._eval(variables, example) for example in examples])
        counts = sum((Counts(*part.tolist()) for _, part in results), Counts())
        return {"loss": float(np.mean([loss for loss, _ in results])), **counts.scores()}

    def close(self) -> None:
        self._simulators.shutdown(cancel_futures=True)

    def _batch(self, step: int) -> list[Example]:
        rng, newest = np.random.default_rng([self._seed, step]), step // _STEPS_A_ROUND
        oldest = max(newest - _WINDOW, 0)
        self._rounds.pop(oldest - 1, None)
        for index in range(oldest, newest + _AHEAD):
            if index not in self._rounds:
                self._rounds[index] = self._simulators.submit(survey_examples.round_of, self._seed, index)

        def drawn(shape: int) -> Example:
            example = self._rounds[int(rng.integers(oldest, newest + 1))].result()[shape]
            some = rng.permutation(BASELINES)[: self._baselines]
            own = {name: getattr(example, name)[some] for name in ("baselines", "harm", "line_sigmas")}
            return example._replace(**own)

        return [drawn(shape) for shape in range(len(survey_examples.SHAPES))]


def _blank_inputs() -> tuple[inputs.ArrayInputs, jax.Array]:
    """The smallest inputs that the network takes."""
    columns, planes = jnp.zeros((1, PATCH, inputs.COLUMN_DEPTH)), jnp.zeros((1, PATCH, PATCH, inputs.PLANE_DEPTH))
    return inputs.ArrayInputs(columns, planes), jnp.zeros((1, 1, 1, PATCH, inputs.BASELINE_DEPTH))


def _initial_state(model: Survey, tx: optax.GradientTransformation, seed: int) -> State:
    variables = dict(model.init(jax.random.key(seed), *_blank_inputs()))
    return State(jnp.zeros((), jnp.int32), variables, tx.init(variables["params"]))


def _loss(model: Survey, variables: Variables, example: Example) -> tuple[jax.Array, jax.Array]:
    """The scan's mean loss, and the log odds [baseline, time, freq].

    Each sample weighs what a wrong decision on it would cost an image, so the odds pass 1 where flagging pays.
    """
    array, baselines, harm, line_sigmas, is_line = jax.tree.map(lambda x: x.astype(jnp.float32)[None], example)
    result: Any = model.apply(variables, array, baselines)
    odds, line_odds = result
    known = harm != UNKNOWN
    worth = 1 + _LINE_WEIGHT * jnp.minimum(line_sigmas, 1)[:, :, None]
    if_flagged = known * _CLEAN_WEIGHT * jnp.maximum(1 - harm, 0) * worth
    # The harm has no limit. Counted in full, the mere chance of a bright sample would flag everything.
    if_kept = jnp.minimum(harm - 1, 2 + 2 * jnp.log(jnp.maximum(harm, 1))).clip(0)
    samples = (if_flagged + if_kept) * jax.nn.softplus(odds) - if_kept * odds
    lines = (is_line != UNKNOWN) * (1 + is_line) * optax.sigmoid_binary_cross_entropy(line_odds, is_line.clip(0))
    return samples.sum() / jnp.maximum(known.sum(), 1) + _LINE_LOSS * lines.mean(), odds[0]


def _train_step(
    model: Survey, tx: optax.GradientTransformation, easy_loss: float, state: State, examples: list[Example]
) -> tuple[State, jax.Array]:
    def objective(params: Any) -> jax.Array:
        losses = jnp.stack([_loss(model, {"params": params}, example)[0] for example in examples])
        weights = np.sqrt([len(example.is_line) for example in examples])
        return (easy_loss * jnp.log1p(losses / easy_loss) * weights / weights.sum()).sum()

    params = state.variables["params"]
    loss, grads = jax.value_and_grad(objective)(params)
    updates, opt_state = tx.update(grads, state.opt_state, params)
    return State(state.step + 1, {"params": optax.apply_updates(params, updates)}, opt_state), loss[None]


def _eval_step(model: Survey, variables: Variables, example: Example) -> tuple[jax.Array, jax.Array]:
    loss, odds = _loss(model, variables, example)
    kinds = example.harm > _PLAIN_HARM, (example.harm != UNKNOWN) & (example.harm < _CLEAN_HARM)
    return loss, jnp.stack([(side & kind).sum() for side in (odds > 0, odds <= 0) for kind in kinds])

"""The pure part of training: the state, the optimiser, the loss, and the functions that are compiled."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

if TYPE_CHECKING:
    from ml_collections import ConfigDict

# The values of a label. SKY is clean, and holds a line or a pulse; STRONG is RFI that would do much harm if left.
CLEAN, RFI, IGNORED, SKY, STRONG = range(5)
_EXTRA_WEIGHT = 2.5  # of SKY and STRONG

Batch = tuple[jax.Array, jax.Array]  # features [batch, ..., channel] and labels [batch, ...]
Variables = dict[str, Any]  # "params" and, with batch norm, "batch_stats"


class State(NamedTuple):
    step: jax.Array
    variables: Variables
    opt_state: optax.OptState


def schedule(config: "ConfigDict") -> optax.Schedule:
    """The learning rate by step. Its shape is stretched over `num_steps`."""
    rate, steps = config.learning_rate, config.num_steps
    decay = {
        "constant": optax.constant_schedule(rate),
        "staircase": optax.exponential_decay(rate, -(-steps // config.stairs), config.stair_ratio, staircase=True),
        "cosine": optax.cosine_decay_schedule(rate, steps),
    }[config.schedule]
    warmup = max(config.warmup * steps, 1)
    return lambda step: decay(step) * jnp.minimum((step + 1) / warmup, 1)


def optimizer(config: "ConfigDict") -> optax.GradientTransformation:
    rate = schedule(config)
    rule = {"adam": optax.adam, "sgd": optax.sgd, "muon": _muon}[config.optimizer](rate, config.momentum)
    clip = optax.clip_by_global_norm(config.clip_norm)
    penalty = optax.add_decayed_weights(config.l2, lambda tree: jax.tree.map(lambda w: w.shape[:2] == (3, 3), tree))
    return optax.chain(clip if config.clip_norm else optax.identity(), penalty if config.l2 else optax.identity(), rule)


def _muon(rate: optax.Schedule, momentum: float) -> optax.GradientTransformation:
    """Orthogonalised momentum for the kernels with at least 16 inputs and outputs, and Adam for the rest."""
    from optax import contrib

    def as_matrix(weights: jax.Array) -> contrib.MuonDimensionNumbers | None:
        wide = weights.ndim == 4 and min(weights.shape[2:]) >= 16
        return contrib.MuonDimensionNumbers((0, 1, 2), 3) if wide else None

    layout = functools.partial(jax.tree.map, as_matrix)
    return contrib.muon(
        rate, beta=momentum, weight_decay=0.1, consistent_rms=0.2, adam_b2=0.99, muon_weight_dimension_numbers=layout
    )


def initial_state(
    model: nn.Module,
    tx: optax.GradientTransformation,
    seed: int,
    item_shape: tuple[int, ...],
    start: Variables | None = None,
) -> State:
    variables = start or model.init(jax.random.key(seed), jnp.zeros((1, *item_shape)), train=False)
    variables = jax.tree.map(lambda leaf: leaf.astype(jnp.float32), variables)  # even with jax_enable_x64
    return State(jnp.zeros((), jnp.int32), dict(variables), tx.init(variables["params"]))


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Each sample's two-class cross-entropy, in float32. It is 0 where IGNORED, and counts more on SKY and STRONG."""
    losses = optax.sigmoid_binary_cross_entropy(_log_odds(logits), _is_rfi(labels).astype(jnp.float32))
    return jnp.where(labels == IGNORED, 0, jnp.where(labels >= SKY, _EXTRA_WEIGHT * losses, losses))


def train_step(
    model: nn.Module,
    tx: optax.GradientTransformation,
    seed: int,
    state: State,
    batch: Batch | list[Batch],
    easy_loss: float = 0.0,
) -> tuple[State, jax.Array]:
    """One update, and the mean loss before it. A model without batch norm can take batches of several shapes."""
    batches = batch if isinstance(batch, list) else [batch]
    params = state.variables["params"]
    rngs = {"dropout": jax.random.fold_in(jax.random.key(seed), state.step)}

    def batch_loss(params: Any, features: jax.Array, labels: jax.Array) -> tuple[jax.Array, Any]:
        variables = {**state.variables, "params": params}
        logits, stats = model.apply(variables, features, train=True, rngs=rngs, mutable=["batch_stats"])
        losses = cross_entropy(logits, labels).reshape(len(labels), -1).mean(1)
        if easy_loss:
            losses = easy_loss * jnp.log1p(losses / easy_loss)
        return losses.sum() * labels[0].size / jnp.maximum((labels != IGNORED).sum(), 1), stats

    def objective(params: Any) -> tuple[jax.Array, Any]:
        losses, stats = zip(*(batch_loss(params, *part) for part in batches), strict=True)
        weights = jnp.array([labels.size**0.75 for _, labels in batches])  # small images count beyond their size
        return (jnp.stack(losses) * (weights / weights.sum())).sum(), stats[0]

    (loss, stats), grads = jax.value_and_grad(objective, has_aux=True)(params)
    updates, opt_state = tx.update(grads, state.opt_state, params)
    return State(state.step + 1, {**stats, "params": optax.apply_updates(params, updates)}, opt_state), loss


def train_steps(
    step: Callable[[State, Any], tuple[State, jax.Array]],
    take: Callable[[Any, Any], Batch | list[Batch]],
    capacity: int,
    state: State,
    supply: Any,
    count: jax.Array,
) -> tuple[State, jax.Array]:
    """`count` steps on the batches `take(supply, 0)` onwards, and their losses [capacity].

    `count` is traced, so one compiled program serves every dispatch, and the weights do not depend on where a run
    stops to log or to save.
    """
    if capacity == 1:
        state, loss = step(state, take(supply, 0))
        return state, loss[None]

    def body(index: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
        state, loss = step(carry[0], take(supply, index))
        return state, carry[1].at[index].set(loss)

    return jax.lax.fori_loop(0, count, body, (state, jnp.zeros(capacity)))


def eval_step(model: nn.Module, variables: Variables, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """The batch's summed loss, and its true positives, false positives, false negatives and true negatives [4]."""
    features, labels = batch
    logits: Any = model.apply(variables, features, train=False)
    mask = _log_odds(logits) > 0
    counts = [
        (side & kind).sum() for side in (mask, ~mask) for kind in (_is_rfi(labels), (labels == CLEAN) | (labels == SKY))
    ]
    return cross_entropy(logits, labels).sum(), jnp.stack(counts)


def all_finite(tree: Any) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def _is_rfi(labels: jax.Array) -> jax.Array:
    return (labels == RFI) | (labels == STRONG)


def _log_odds(logits: jax.Array) -> jax.Array:
    return logits[..., 1].astype(jnp.float32) - logits[..., 0].astype(jnp.float32)

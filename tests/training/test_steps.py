import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from scipy.special import softmax

from rfijax.training import config as configuration
from rfijax.training import steps
from rfijax.training.metrics import Counts, count


class Linear(nn.Module):
    @nn.compact
    def __call__(self, inputs, train):
        return nn.Dense(2, use_bias=False, name="layer")(inputs)


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(40, 3)).astype(np.float32), rng.integers(0, 3, 40).astype(np.uint8)
    state = steps.initial_state(Linear(), optax.sgd(0.5), 0, (3,))
    return state, np.asarray(state.variables["params"]["layer"]["kernel"]), features, labels


def test_a_step_is_gradient_descent_on_softmax_cross_entropy_of_the_samples_present(problem):
    state, kernel, features, labels = problem
    after, loss = jax.jit(lambda: steps.train_step(Linear(), optax.sgd(0.5), 0, state, (features, labels)))()
    x, y = features[labels != steps.IGNORED], np.eye(2)[labels[labels != steps.IGNORED]]
    probabilities = softmax(x @ kernel, axis=1)
    assert loss == pytest.approx(-np.log((probabilities * y).sum(1)).mean(), rel=1e-5)
    expected = kernel - 0.5 * x.T @ (probabilities - y) / len(x)
    np.testing.assert_allclose(after.variables["params"]["layer"]["kernel"], expected, rtol=1e-5)


def test_a_batch_that_is_all_missing_has_no_loss_and_no_gradient(problem):
    state, kernel, features, labels = problem
    batch = features, np.full_like(labels, steps.IGNORED)
    after, loss = jax.jit(lambda: steps.train_step(Linear(), optax.sgd(0.5), 0, state, batch))()
    assert loss == 0
    np.testing.assert_array_equal(after.variables["params"]["layer"]["kernel"], kernel)


def test_counts_on_the_device_are_those_on_the_host(problem):
    state, kernel, features, labels = problem
    _, counts = jax.jit(lambda: steps.eval_step(Linear(), state.variables, (features, labels)))()
    mask = (features @ kernel).argmax(1) == 1
    assert Counts(*counts.tolist()) == count(mask, labels == steps.RFI, labels == steps.IGNORED)


@pytest.mark.parametrize(
    ("name", "overrides", "rates"),
    [
        ("rfinet", {"num_steps": 100}, {0: 1e-4, 9: 1e-4, 10: 9e-5, 99: 1e-4 * 0.9**9}),
        ("unet", {}, {31: 0.2, 32: 0.19, 3199: 0.2 * 0.95**99}),
        ("lenet", {}, {0: 1e-3, 10**6: 1e-3}),
        ("rfinet_small", {"num_steps": 100, "learning_rate": 1, "warmup": 0.1}, {0: 0.1, 50: 0.5, 100: 0}),
    ],
)
def test_learning_rates(name, overrides, rates):
    schedule = steps.schedule(configuration.load(name, overrides))
    assert {step: float(schedule(step)) for step in rates} == pytest.approx(rates, rel=1e-4, abs=1e-9)


def test_the_l2_penalty_shrinks_only_3x3_kernels():
    params = {"conv": np.ones((3, 3, 1, 1), np.float32), "head": np.ones((1, 1, 1, 2), np.float32)}
    tx = steps.optimizer(configuration.load("unet"))
    updates, _ = tx.update(jax.tree.map(np.zeros_like, params), tx.init(params), params)
    np.testing.assert_allclose(updates["conv"], -0.2 * 1e-3, rtol=1e-5)
    assert not updates["head"].any()


def test_a_large_gradient_is_clipped():
    params = {"bias": np.zeros(2, np.float32)}
    tx = steps.optimizer(configuration.load("unet", {"clip_norm": 5}))
    updates, _ = tx.update({"bias": np.array([30, 40], np.float32)}, tx.init(params), params)
    np.testing.assert_allclose(updates["bias"], [-0.6, -0.8], rtol=1e-5)

"""The CPU's formulations against XLA's and Flax's own, values and gradients."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal

from rfijax.models import ops


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_same_with_gradients(function, reference, *args):
    def evaluate(f):
        y, pull_back = jax.vjp(f, *args)
        return y, *pull_back(normal(*y.shape, seed=9))

    for found, expected in zip(
        jax.jit(lambda: evaluate(function))(), jax.jit(lambda: evaluate(reference))(), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("image", "kernel", "padding"),
    [
        ((2, 5, 32), (3, 3, 2, 4), (1, 1)),
        ((1, 4, 16), (3, 3, 8, 2), (1, 1)),
        ((2, 3, 12), (3, 3, 5, 3), (1, 1)),
        ((2, 3, 7), (3, 3, 3, 8), (1, 1)),
        ((1, 3, 4), (3, 3, 40, 33), (1, 1)),
        ((2, 4, 2), (3, 3, 5, 6), (1, 1)),
        ((2, 3, 8), (1, 1, 4, 8), (0, 0)),
        ((3, 1, 2), (1, 2, 1, 4), (1, 1)),
        ((3, 4, 3), (1, 2, 4, 4), (1, 1)),
    ],
)
def test_cpu_convolution_equals_the_plain_one(image, kernel, padding):
    args = normal(*image, kernel[2]), normal(*kernel, seed=1)
    assert_same_with_gradients(lambda *a: ops.conv_cpu(*a, padding), lambda *a: ops.conv_plain(*a, padding), *args)


def test_convolution_is_a_correlation():
    x, kernel = normal(1, 6, 8, 1), normal(3, 3, 1, 1, seed=1)
    expected = signal.correlate2d(x[0, ..., 0], kernel[..., 0, 0], "same")
    np.testing.assert_allclose(ops.conv(x, kernel, (1, 1))[0, ..., 0], expected, atol=1e-5)


def test_transposed_convolution():
    def reference(x, kernel):
        return jax.lax.conv_transpose(x, kernel[::-1, ::-1], (2, 2), "VALID")

    assert_same_with_gradients(ops.conv_transpose, reference, normal(2, 3, 4, 6), normal(2, 2, 6, 3, seed=1))


def test_max_pool():
    assert_same_with_gradients(ops.max_pool, lambda x: nn.max_pool(x, (2, 2), (2, 2)), normal(2, 4, 6, 3))


@pytest.mark.parametrize(("shape", "relu"), [((2, 3, 16, 4), True), ((2, 3, 6, 5), False), ((4, 1, 3, 64), True)])
def test_batch_norm(shape, relu):
    def reference(x, scale, bias):
        y = (x - x.mean((0, 1, 2))) / jnp.sqrt(x.var((0, 1, 2)) + 1e-4) * scale + bias
        return nn.relu(y) if relu else y

    x, scale, bias = 3 + 2 * normal(*shape), normal(shape[-1], seed=1), normal(shape[-1], seed=2)
    assert_same_with_gradients(lambda *a: ops.batch_norm(*a, 1e-4, relu)[0], reference, x, scale, bias)
    _, mean, variance = jax.jit(ops.batch_norm, static_argnums=(3, 4))(x, scale, bias, 1e-4, relu)
    np.testing.assert_allclose([mean, variance], [x.mean((0, 1, 2)), x.var((0, 1, 2))], rtol=1e-4)

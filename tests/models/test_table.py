"""The table that decides in LeNet's place, and its input."""

import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rfijax
from rfijax.methods import trained
from rfijax.methods.table import Table
from rfijax.models import scaling


class Hinges:
    """A random piecewise-linear function, which counts the samples that it is asked for."""

    def __init__(self, seed, planes):
        rng = np.random.default_rng(seed)
        self.slopes, (self.offsets, self.weights) = rng.normal(size=(planes, 40)), rng.normal(size=(2, 40))
        self.asked = 0

    def __call__(self, samples):
        self.asked += len(samples)
        hinges = np.maximum((samples[:, :, None] * self.slopes).sum(1) + self.offsets, 0)
        return (hinges * self.weights).sum(1).astype(np.float32)


def decide(table, samples, threshold):
    return table.decide([jnp.asarray(plane) for plane in samples.T], np.zeros(len(samples), bool), float(threshold))


def visibilities(*shape, seed=0):
    rng = np.random.default_rng(seed)
    level = np.where(rng.random(shape) < 0.05, 10 ** rng.uniform(0, 4, shape), 1)
    return (level * (rng.normal(size=shape) + 1j * rng.normal(size=shape))).astype(np.complex64)


@given(seed=st.integers(0, 10**6), planes=st.sampled_from([1, 2]), share=st.floats(0.01, 0.99))
def test_agreement_in_and_beyond_the_range(seed, planes, share):
    rng, function = np.random.default_rng(seed), Hinges(seed, planes)
    samples = rng.normal(size=(20_000, planes)).astype(np.float32)
    samples[:1000] *= 10 ** rng.uniform(1, 12, (1000, 1))
    samples[:3] = np.array([[-32], [32], [np.nextafter(np.float32(32), 0)]])
    scores = function(samples)
    threshold = np.quantile(scores, share)
    assert (decide(Table(function, planes), samples, threshold) == (scores > threshold)).mean() >= 0.9999


def test_even_wrong_decisions_do_not_depend_on_history():
    def rippled(samples):  # too fine for the table's points to see
        return (samples[:, 0] + 0.2 * np.sin(16 * np.pi * samples[:, 1])).astype(np.float32)

    samples = np.random.default_rng(0).normal(size=(20_000, 2)).astype(np.float32)
    expected = decide(Table(rippled, 2), samples, 0.1)
    assert (expected != (rippled(samples) > 0.1)).any()
    shared = Table(rippled, 2)
    decide(shared, samples[::-1] * 2, -0.3)
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(lambda part: decide(shared, part, 0.1), np.split(samples, 20))
    np.testing.assert_array_equal(np.concatenate(list(parts)), expected)
    np.testing.assert_array_equal(decide(shared, samples, 0.1), expected)


@pytest.mark.parametrize(("count", "most"), [(1000, 1000), (10**6, 10_000)])
def test_the_network_is_asked_for_little(count, most):
    rng, function = np.random.default_rng(0), Hinges(0, 2)
    samples = np.column_stack([np.arcsinh(rng.rayleigh(1, count)), rng.uniform(-np.pi, np.pi, count)]).astype("f4")
    threshold = np.quantile(Hinges(0, 2)(samples[:1000]), 0.98)
    decide(Table(function, 2), samples, threshold)
    assert 0 < function.asked < most


@pytest.mark.parametrize("kind", ["amplitude_phase", "raw"])
def test_flag_decides_as_the_network_does(random_model, kind):
    model, data = random_model("lenet", {"width": 4}, kind), visibilities(24, 30, 47)
    data[0, 3] = np.nan
    method = trained.from_model(model)
    scores = method.score(data[:, None], np.isnan(data)[:, None])[:, 0]
    assert method.table.points == 0
    for share in (0.1, 0.5, 0.9):
        sensitivity = math.exp(-np.quantile(scores, share) / 2)
        mask = rfijax.flag(data, method=method, sensitivity=sensitivity)
        plain = rfijax.flag(data, method=dataclasses.replace(method, table=None), sensitivity=sensitivity)
        assert (mask == plain).mean() >= 0.9999
        assert mask.mean() == pytest.approx(1 - share, abs=0.01)
    assert method.table.points > 0
    alone = rfijax.flag(data[17], method=trained.from_model(model), sensitivity=sensitivity)
    np.testing.assert_array_equal(alone, mask[17])


def test_the_phase_is_the_angle():
    data = visibilities(100, 100) * 10 ** np.linspace(-30, 30, 100, dtype=np.float32)
    data[0, :8] = 0, -1, complex(-1, -0.0), 1j, -1j, 1 + 1j, -3e38 + 3e38j, 1e30 + 1e-30j
    planes = jax.jit(scaling.scale, static_argnums=2)(data, np.zeros(data.shape, bool), "amplitude_phase")
    np.testing.assert_allclose(planes[..., 1], np.angle(data.astype(complex)), atol=4e-7, rtol=0)

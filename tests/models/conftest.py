import jax
import numpy as np
import pytest

from rfijax.models import registry, saved, scaling


@pytest.fixture(scope="session")
def random_model():
    """Makes a saved network with random weights and batch-norm statistics, without compiling its initialisers."""

    def make(name, settings, kind="asinh", seed=0):
        rng = np.random.default_rng(seed)

        def draw(path, leaf):
            if path[-1].key == "kernel":
                return rng.normal(0, np.sqrt(2 / np.prod(leaf.shape[:-1])), leaf.shape).astype(np.float32)
            low, high = (0.7, 1.3) if path[-1].key in ("scale", "variance") else (-0.2, 0.2)
            return rng.uniform(low, high, leaf.shape).astype(np.float32)

        network = registry.build(name, settings)
        shape = (1, scaling.planes(kind)) if network.pointwise else (1, 16, 16, scaling.planes(kind))
        layout = jax.eval_shape(network.init, jax.random.key(0), np.zeros(shape, np.float32))
        return saved.SavedModel(name, settings, kind, jax.tree.map_with_path(draw, layout))

    return make

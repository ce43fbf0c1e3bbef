import jax
import pytest

from rfijax import runtime


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(private_cache):
    """Runs with one config, in this process or another, compile it once."""
    runtime.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"):
            patch.setenv(name.upper(), str(jax.config.values[name]))
        yield

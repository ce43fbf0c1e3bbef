"""Keeps whole compiled programs between runs.

JAX's own cache spares compiling, but finds a program only after tracing and lowering it, which takes longer than
flagging most files. Here a program is found by the package's source and its arguments' shapes.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import threading
import uuid
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
from jax.experimental import serialize_executable

from rfijax import runtime
from rfijax.formats.durable import staged
from rfijax.resources import cores

_LIBRARIES = "jax", "jaxlib", "flax"
_SETTINGS = "jax_enable_x64", "jax_default_matmul_precision"  # those that change what is compiled
_CPU_INFO = Path("/proc/cpuinfo")


def jit(function: Callable[..., Any], *, statics: int, options: dict[str, Any]) -> Callable[..., Any]:
    """`jax.jit`, whose first `statics` arguments are static, with those compiler `options`.

    After `runtime.start`, on one CPU device, its programs are kept. Static arguments must have a full `repr`.
    """
    compiler = functools.partial(jax.jit, static_argnums=tuple(range(statics)), compiler_options=options)
    jitted = compiler(function)
    loaded: dict[Any, Callable[..., Any]] = {}
    loading = threading.Lock()

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        folder = runtime.programs_dir()
        if folder is None or jax.default_backend() != "cpu" or jax.device_count() > 1 or not _CPU_INFO.exists():
            return jitted(*arguments)
        leaves, tree = jax.tree.flatten(arguments[statics:])
        settings = tuple(getattr(jax.config, name) for name in _SETTINGS)
        signature = arguments[:statics], tree, tuple((leaf.shape, leaf.dtype) for leaf in leaves), settings
        with loading:
            if signature not in loaded:
                description = _build(), _named(function), options, [*map(_named, signature[0])], signature[1:]
                path = folder / hashlib.sha256(repr(description).encode()).hexdigest()
                program = _read(path)
                if program is None:
                    program = compiler(_renamed(function)).lower(*arguments).compile()
                    _write(path, program)
                loaded[signature] = program
        return loaded[signature](*arguments[statics:])

    return call


def _read(path: Path) -> Callable[..., Any] | None:
    """The program at `path`, unless it is absent or damaged."""
    try:
        return serialize_executable.deserialize_and_load(*pickle.loads(path.read_bytes()))
    except Exception:  # a damaged pickle raises almost anything
        return None


def _write(path: Path, program: jax.stages.Compiled) -> None:
    # A full disk, or another job that wrote it first, costs only the next run's time.
    with contextlib.suppress(OSError), staged(path) as draft:
        draft.write_bytes(pickle.dumps(serialize_executable.serialize(program)))


def _renamed(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` under a name that JAX's own cache cannot know. A program from there is serialised without its code."""

    def renamed(*arguments: Any) -> Any:
        return function(*arguments)

    renamed.__name__ = f"program_{uuid.uuid4().hex}"
    return renamed


def _named(value: Any) -> str:
    """A function's `repr` holds its address, which differs from run to run."""
    return f"{value.__module__}.{value.__qualname__}" if hasattr(value, "__qualname__") else repr(value)


@functools.cache
def _build() -> str:
    """Tells apart all else that decides a program: the source, the libraries, XLA's flags and the CPU."""
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    lines = _CPU_INFO.read_text().splitlines()
    features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return repr((digest.hexdigest(), [*map(metadata.version, _LIBRARIES)], os.getenv("XLA_FLAGS"), features, cores()))

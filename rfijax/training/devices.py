"""Data parallelism: one mesh over every device of every process, with the batch split along its only axis."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from rfijax.errors import UsageError


def join(
    coordinator: str | None,
    num_processes: int | None,
    process_id: int | None,
    *,
    bind_address: str | None = None,
    detect: bool = False,
) -> None:
    """Join the other processes of a run, before any computation. Only with `detect` does JAX look for a cluster."""
    try:
        jax.distributed.initialize(
            coordinator,
            num_processes,
            process_id,
            coordinator_bind_address=bind_address,
            cluster_detection_method=None if detect else "deactivate",
        )
    except ValueError as error:
        raise UsageError(f"cannot tell which processes to join: {error}") from None


def check_batch_size(batch_size: int) -> None:
    devices = jax.device_count()
    if batch_size % devices:
        raise UsageError(
            f"a batch of {batch_size} does not divide among {devices} devices; "
            f"try --config.batch_size={-(-batch_size // devices) * devices}"
        )


def replicated() -> NamedSharding:
    return _sharding()


def split(axis: int = 0) -> NamedSharding:
    """Each device holds its share of `axis`."""
    return _sharding(*[None] * axis, "batch")


def put(array: np.ndarray, sharding: NamedSharding) -> jax.Array:
    """An array that every process holds, on the mesh. Each process sends only what its own devices need."""
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def is_leader() -> bool:
    """Whether this is the process that writes files and reports progress."""
    return jax.process_index() == 0


def on_leader(action: Callable[[], Any]) -> None:
    """Run `action` in the leader once all processes have got here. The others wait for it."""
    _meet()
    if is_leader():
        action()
    _meet()


def _meet() -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("rfijax")


def _sharding(*spec: str | None) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), ("batch",), axis_types=(AxisType.Auto,)), PartitionSpec(*spec))

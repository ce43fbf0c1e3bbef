"""Tiny data and configs for the trainer's tests. As a script, it trains in a process of its own."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np

from rfijax.datasets.dataset import Example
from rfijax.training import config as configuration

COMMON = {"num_steps": 12, "log_every": 2, "eval_every": 4, "checkpoint_every": 3}
CONFIGS = {
    # Between them: dropout, crops, batch norm, momentum, a schedule and both kinds of item.
    "unet": {
        "model_settings": {"width": 4, "levels": 2, "dropout": 0.1},
        "crop": (8, 8),
        "batch_size": 4,
        "learning_rate": 0.05,
    },
    "lenet": {"model_settings": {"width": 8}},
}


def config(name, **overrides):
    return configuration.load(name, COMMON | CONFIGS[name] | overrides)


def examples(count, seed, shape=(16, 16)):
    """Noise with bright samples in it, and a few that are missing."""
    rng = np.random.default_rng(seed)
    made = []
    for _ in range(count):
        missing = rng.random(shape) < 0.05
        truth = (rng.random(shape) < 0.2) & ~missing
        data = np.where(missing, 0, rng.normal(size=shape) + 50 * truth)
        made.append(Example(data.astype(np.float32), missing, truth))
    return made


def sources():
    return {"train": examples(10, 0), "validation": examples(3, 1), "test": examples(3, 2)}


def start(runs, *, devices=1, **job):
    """Train each of `runs`, a list of (name, folder, overrides), in a new process."""
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
    arguments = [sys.executable, __file__, json.dumps({"runs": runs, **job}, default=str)]
    return subprocess.Popen(arguments, env=env, stderr=subprocess.PIPE, text=True)


def finish(*processes):
    """The exit status and standard error of each."""
    try:
        logs = [process.communicate(timeout=600)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [(process.returncode, log) for process, log in zip(processes, logs, strict=True)]


def die_at(event, pattern):
    """Get SIGKILL just before this file operation (an audit event) on a path that matches `pattern`."""

    def hook(name, arguments):
        if name == event and Path(str(arguments[0])).match(pattern):
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def main(runs, die=None):
    sys.modules["torch"] = None  # tensorboardX would spend seconds importing it
    from rfijax import runtime
    from rfijax.training.trainer import train

    runtime.start("cpu")
    if die:
        die_at(*die)
    for name, folder, overrides in runs:
        train(config(name, **overrides), folder, sources=sources())


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))

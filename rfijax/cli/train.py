"""`rfijax train`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from rfijax import runtime
from rfijax.arguments import utf8
from rfijax.cli import parsing
from rfijax.errors import UsageError
from rfijax.report.progress import Reporter
from rfijax.training import config as configuration

USAGE = """
usage: rfijax train --config=NAME_OR_FILE [--workdir DIR] [--config.KEY=VALUE ...] [flags]

Trains a model and exports it, for `rfijax flag FILE --method WORKDIR`. Run it again to resume.

--config.KEY=VALUE changes any setting of configs/base.py, such as --config.num_steps=100,
--config.model_settings.width=8 or --config.dataset_options.truth=1sigma.
"""


def main(argv: Sequence[str]) -> int:
    values = _flags()
    overrides, rest = _split_overrides(argv)
    if extra := parsing.parse(values, rest, USAGE):
        raise UsageError(f"unexpected argument '{extra[0]}'; name the config with --config")
    if not values.config:
        raise UsageError(f"--config is needed: a Python file, or one of {', '.join(configuration.shipped())}")
    config = configuration.load(values.config, overrides)
    folder = values.workdir or Path("runs", Path(values.config).stem)
    utf8("--workdir", folder)
    utf8("config.data_dir", config.data_dir or runtime.cache_dir())
    distributed = _is_distributed(values)

    from rfijax.training import devices

    if distributed:
        devices.join(
            values.coordinator_address,
            values.num_processes,
            values.process_id,
            bind_address=values.coordinator_bind_address,
            detect=values.detect_cluster,
        )
    runtime.start(values.platform)

    from rfijax.training import trainer

    trainer.train(config, folder)
    advice = f"to use the model: rfijax flag FILE --method {shlex.quote(str(folder))}"
    if config.model == "survey":
        advice = f"to use the survey, copy {folder}/model.npz over rfijax/models/weights/survey.npz"
    Reporter(quiet=not devices.is_leader()).say(advice)
    return 0


def _flags() -> flags.FlagValues:
    values = flags.FlagValues()
    shipped = ", ".join(configuration.shipped())
    flags.DEFINE_string("config", None, f"A config file, or one of {shipped}.", flag_values=values)
    flags.DEFINE_string("workdir", None, "The run's folder. Default: runs/ and the config's name.", flag_values=values)
    parsing.define_platform(values)
    flags.DEFINE_string("coordinator_address", None, "Several hosts: HOST:PORT of process 0.", flag_values=values)
    flags.DEFINE_integer("num_processes", None, "Several hosts: how many processes.", 1, flag_values=values)
    flags.DEFINE_integer("process_id", None, "Several hosts: this process's number, from 0.", 0, flag_values=values)
    flags.DEFINE_string(
        "coordinator_bind_address", None, "HOST:PORT that process 0 listens on. Default: all.", flag_values=values
    )
    flags.DEFINE_bool(
        "detect_cluster", False, "Take the hosts from Slurm, Open MPI or a Cloud TPU's metadata.", flag_values=values
    )
    return values


def _split_overrides(argv: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The `--config.KEY=VALUE` and `--config.KEY VALUE` arguments, and the others."""
    overrides, rest = {}, []
    arguments = iter(argv)
    for argument in arguments:
        if not argument.startswith("--config."):
            rest.append(argument)
            continue
        key, equals, value = argument.removeprefix("--config.").partition("=")
        overrides[key] = value if equals else next(arguments, "--")
        if not equals and overrides[key].startswith("--"):
            raise UsageError(f"{argument} needs a value")
    return overrides, rest


def _is_distributed(values: flags.FlagValues) -> bool:
    given = [values[name].value is not None for name in ("coordinator_address", "num_processes", "process_id")]
    if any(given) and not all(given) and not values.detect_cluster:
        raise UsageError("several hosts need all of --coordinator_address, --num_processes and --process_id")
    if all(given) and values.process_id >= values.num_processes:
        raise UsageError(f"--process_id must be below --num_processes, which is {values.num_processes}")
    for name in ("coordinator_address", "coordinator_bind_address"):
        host, _, port = (values[name].value or "").rpartition(":")
        if values[name].value is not None and not (host and port.isdigit()):
            raise UsageError(f"--{name} must be HOST:PORT, not '{values[name].value}'")
    return any(given) or values.detect_cluster

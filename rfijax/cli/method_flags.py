"""The flags that choose a method, for the commands that run one."""

from absl import flags

from rfijax import arguments, runtime
from rfijax.methods import methods
from rfijax.methods.method import Method


def define_method(values: flags.FlagValues) -> None:
    choices = f"{', '.join(methods.NAMES)}, or the path of a trained model."
    flags.DEFINE_string("method", methods.DEFAULT_METHOD, choices, flag_values=values)
    flags.DEFINE_float("sensitivity", 1.0, "Above 1 flags more, below 1 flags less.", flag_values=values)


def check_method(values: flags.FlagValues) -> None:
    arguments.sensitivity(values.sensitivity)
    methods.check(values.method)


def load_method(values: flags.FlagValues) -> Method:
    """The method that the flags ask for, with JAX started. Wrong usage is found first, without waiting for JAX."""
    check_method(values)
    runtime.start(values.platform)
    return methods.resolve(values.method)

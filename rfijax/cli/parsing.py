"""Flag parsing that the commands share. Each command has a `FlagValues` of its own."""

from collections.abc import Sequence

from absl import flags

from rfijax.errors import UsageError
from rfijax.runtime import PLATFORMS


def define_platform(values: flags.FlagValues) -> None:
    flags.DEFINE_enum("platform", None, PLATFORMS, "Where to compute. Default: the best present.", flag_values=values)


def parse(values: flags.FlagValues, argv: Sequence[str], usage: str) -> list[str]:
    """Parse `argv` into `values` and return the other arguments. On --help, print `usage` and the flags, and exit."""
    if {"-h", "--help"} & set(argv):
        print(usage.strip(), *(["", "flags:"] if values else []), sep="\n")
        for name in values:
            flag = values[name]
            default = "" if flag.default in (None, False, []) else f" Default: {flag.default_unparsed}."
            print(flags.text_wrap(f"--{name}: {flag.help}{default}", indent="      ", firstline_indent="  "))
        raise SystemExit(0)
    try:
        return values(["rfijax", *argv])[1:]
    except flags.Error as error:
        raise UsageError(str(error)) from None

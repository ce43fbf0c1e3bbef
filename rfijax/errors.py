"""The errors that a user can act on. The command line prints each as one line, with no traceback."""


class RfijaxError(Exception):
    """A job that cannot be done, such as an unreadable file. Exit status 1."""


class UsageError(RfijaxError, ValueError):
    """A wrong argument, flag or config key. Exit status 2."""

"""The command line: each module parses one command's flags and makes one call."""

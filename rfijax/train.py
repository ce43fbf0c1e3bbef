"""`python -m rfijax.train`: the same as `rfijax train`."""

import sys

from rfijax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

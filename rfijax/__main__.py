"""`python -m rfijax`: the same as the `rfijax` command."""

import sys

from rfijax.cli.main import main

sys.exit(main())

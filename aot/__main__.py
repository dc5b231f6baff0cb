"""`python -m aot`, the same as the `aot` command."""

import sys

from aot.cli import main

sys.exit(main())

"""`python -m uop_tools` is the `uop` command."""

import sys

from uop_tools.commands import main

if __name__ == "__main__":
    sys.exit(main())

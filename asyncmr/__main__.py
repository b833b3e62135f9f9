"""`python -m asyncmr`"""

import sys

from asyncmr.cli import main

if __name__ == "__main__":
    sys.exit(main())

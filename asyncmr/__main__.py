"""`python -m asyncmr`"""

import os
import sys

if __name__ == "__main__":
    # Python puts the current folder first, where a user's csv.py would replace what asyncmr imports.
    if not sys.flags.safe_path and sys.path[0] == os.getcwd():
        sys.path.append(sys.path.pop(0))
    from asyncmr.cli import main

    sys.exit(main())

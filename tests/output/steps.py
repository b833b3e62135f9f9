"""Makes something happen at a chosen change to the disk, in the process that holds an output."""

import os
from contextlib import ExitStack, contextmanager
from itertools import count
from unittest.mock import patch


@contextmanager
def after_change(step, action):
    """Meanwhile, `action` follows the `step`-th change to a folder, counted from 1."""
    numbers = count(1)

    def watched(real):
        def change(*arguments, **keywords):
            real(*arguments, **keywords)
            if next(numbers) == step:
                action()

        return change

    with ExitStack() as patches:
        for name in ("mkdir", "replace", "unlink", "rmdir"):
            patches.enter_context(patch.object(os, name, watched(getattr(os, name))))
        yield

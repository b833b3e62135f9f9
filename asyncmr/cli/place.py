"""Where a command's job runs, by its flags."""

import argparse
import os
from typing import Literal

from asyncmr.errors import UsageError
from asyncmr.launch import standing

type Place = Literal["sequential", "embedded", "master", "launched", "standing"]
"""The last two are the clusters of `--on` and of `asyncmr up`."""


def place_of(flags: argparse.Namespace) -> Place:
    if flags.on is not None:
        has_master = flags.master and flags.master != os.environ.get("ASYNCMR_MASTER")
        others = {"--master": has_master, "--sequential": flags.sequential}
        if other := next((flag for flag, is_given in others.items() if is_given), None):
            raise UsageError(f"--on starts a cluster for this run, so it does not work with {other}")
        return "launched"
    extras = {"--workers": flags.workers, "--image": flags.image, "--on-option": flags.on_option}
    if extra := next((flag for flag, value in extras.items() if value is not None), None):
        hint = ". For tasks at once on this machine, give --slots" if extra == "--workers" else ""
        raise UsageError(f"{extra} needs --on{hint}")
    if flags.sequential:
        return "sequential"
    if flags.master:
        return "master"
    is_for_this_machine = flags.slots is not None or flags.gpus is not None
    return "standing" if not is_for_this_machine and standing.find() else "embedded"

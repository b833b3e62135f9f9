"""The launcher for a value of `--on`."""

from collections.abc import Callable
from importlib import import_module

from asyncmr.errors import UsageError
from asyncmr.launch.base import Launcher, Wanted

_LAUNCHERS = {
    "ssh://": ("ssh", "Ssh"),
    "slurm": ("slurm", "Slurm"),
    "kubernetes": ("kubernetes", "Kubernetes"),
}


def launcher_for(wanted: Wanted, token: str, say: Callable[[str], None]) -> Launcher:
    system = "".join(wanted.on.partition("://")[:2])
    if system not in _LAUNCHERS:
        raise UsageError(f"--on takes ssh://HOST,HOST, slurm or kubernetes, not {wanted.on!r:.100}")
    if wanted.image is not None and system != "kubernetes":
        raise UsageError("--image is for --on kubernetes")
    module, name = _LAUNCHERS[system]
    launcher: Launcher = getattr(import_module(f"asyncmr.launch.{module}"), name)(wanted, token, say)
    return launcher

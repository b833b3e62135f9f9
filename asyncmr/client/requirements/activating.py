"""Lets this process import a job's packages, in the versions that the workers will have."""

import importlib
import logging
import os
import site
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder, all_suffixes
from types import ModuleType

from asyncmr.client.blocking import run_aside
from asyncmr.errors import UsageError
from asyncmr.units import counted
from asyncmr.wire.packages import JobPackages, Pin
from asyncmr.worker.environments import base
from asyncmr.worker.environments.building import environment_for
from asyncmr.worker.environments.folders import Environment, root
from asyncmr.worker.environments.uv import InstallFailed

log = logging.getLogger("asyncmr.client")

_SHOWN_NAMES = 5
# Modules that came from these may import more at any time, so they stay on disk while this process lives.
_held: dict[str, Environment | None] = {}


class AlreadyImported(UsageError):
    """This process has loaded another version of a package. One that starts with `folder` would not have."""

    def __init__(self, module: str, folder: str) -> None:
        super().__init__(
            f"this process has already imported another version of {module} than the requirements give: "
            "run the job in a new process, or not sequentially"
        )
        self.folder = folder


def activate(packages: JobPackages) -> Environment | None:
    """Install them if need be, and put them ahead of all others, in place of any earlier job's."""
    if packages.digest not in _held:
        try:
            _held[packages.digest] = run_aside(environment_for(packages, _announce))
        except InstallFailed as error:
            raise UsageError(str(error), reason=error.reason) from None
    environment, others = _held[packages.digest], base.search_path()
    folder = environment.site_packages if environment else ""
    if module := _outdated_module(folder, others):
        raise AlreadyImported(module, folder)
    sys.path[:] = others
    if folder:
        place = next(
            (place for place, entry in enumerate(others) if entry.endswith("-packages")), len(others)
        )
        site.addsitedir(folder)  # This also follows the packages' .pth files, but adds to the end.
        sys.path[:] = [*others[:place], *sys.path[len(others) :], *others[place:]]
    importlib.invalidate_caches()
    return environment


def _outdated_module(folder: str, others: list[str]) -> str | None:
    """A loaded module that would now come from another place: the folder, or else the base."""
    names = {name.partition(".")[0] for name in (os.listdir(folder) if folder else ())}
    names -= sys.stdlib_module_names
    environments = f"{root()}/"
    for name, module in list(sys.modules.items()):
        origin = vars(module).get("__file__") if type(module) is ModuleType else None
        if not origin or (folder and origin.startswith(f"{folder}/")):
            continue
        if origin.startswith(environments) and "." not in name and PathFinder.find_spec(name, others):
            return name
        own = f"{folder}/{name.replace('.', '/')}"
        is_listed = name.partition(".")[0] in names
        if is_listed and any(os.path.exists(own + end) for end in ("/__init__.py", *all_suffixes())):
            return name
    return None


def _announce(pins: Sequence[Pin]) -> None:
    names = [f"{pin.name} {pin.version}" for pin in pins if pin.name][:_SHOWN_NAMES]
    listed = f": {', '.join(names)}{', ...' if len(names) < len(pins) else ''}" if names else ""
    log.warning("Installing %s%s", counted(len(pins), "package"), listed)

"""Gives the environment for a job's packages, and builds it if this machine has none."""

import asyncio
import os
import shutil
import site
import sys
import sysconfig
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from asyncmr.process.tracebacks import PACKAGE_FOLDER
from asyncmr.wire.packages import JobPackages, Pin
from asyncmr.worker.environments import base
from asyncmr.worker.environments.folders import Environment, root, trim
from asyncmr.worker.environments.uv import ADDRESS, InstallFailed, run_program, run_uv

_FIND_LINKS = "--find-links "
_TRY_IMPORTS = "import sys; sys.path.append(sys.argv[1]); import asyncmr.worker.template"


async def environment_for(
    packages: JobPackages, on_wait: Callable[[Sequence[Pin]], None] = lambda _: None
) -> Environment | None:
    """None if the base has them all. `on_wait` is called if some have yet to be installed."""
    pins = await asyncio.to_thread(base.lacking, packages.pins)
    if not pins:
        return None
    identity = sys.executable, sys.version, sysconfig.get_platform(), _base_folders(), pins
    try:
        environment = await Environment.hold(xxh3_128_hexdigest(ascii(identity).encode()))
        if not environment.use():
            on_wait(pins)
            with closing(await environment.lock_for_building()) as lock:
                if not environment.use():
                    await _build(environment, packages, pins, lock.fileno())
            await asyncio.to_thread(trim)
    except InstallFailed as error:
        notes = "".join(map(_note_on_absent_folder, filter(_is_absent_folder, packages.options)))
        raise InstallFailed(f"cannot install the job's packages\n{error}{notes}") from None
    except OSError as error:
        raise InstallFailed(
            f"cannot keep the job's packages in {root()} ({error.strerror}): "
            "set ASYNCMR_ENVIRONMENTS_DIR to another folder"
        ) from error
    return environment


async def _build(environment: Environment, packages: JobPackages, pins: Sequence[Pin], lock: int) -> None:
    """uv inherits the `lock`, so if this process is killed, the next builder waits for uv to end."""
    venv, downloads = f"{environment.folder}/venv", f"{environment.folder}/downloads"
    await asyncio.to_thread(trim)
    await _delete(venv, downloads)
    # uv's own cache would grow without limit, so it is used only if the user has named one.
    cache = ["--cache-dir", os.environ.get("UV_CACHE_DIR") or downloads]
    try:
        await run_uv(["venv", venv, "--no-project", "--python", sys.executable, *cache], keep_open=[lock])
        install = ["pip", "install", "--python", environment.python, "--no-deps", "--compile-bytecode"]
        await run_uv([*install, *cache, "-r", "-"], _requirements(packages, pins), keep_open=[lock])
        # Python reads these files in the order of their names, so the base comes after all else.
        lines = (f"import site; site.addsitedir({folder!a})\n" for folder in _base_folders())
        Path(environment.site_packages, "zzz_base.pth").write_text("".join(lines))
        await _check_imports(environment, pins)
        await asyncio.to_thread(environment.mark_whole)
    except Exception:
        await _delete(venv)
        raise
    finally:
        await _delete(downloads)


def _base_folders() -> list[str]:
    users = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [*users, *site.getsitepackages()]


def _requirements(packages: JobPackages, pins: Sequence[Pin]) -> str:
    """The text of a requirements file. A folder of wheels that only the client has is left out."""
    options = [line for line in packages.options if not _is_absent_folder(line)]
    # A default index in this machine's configuration wins over the file's, which may have private packages.
    options += [f"--extra-{line[2:]}" for line in options if line.startswith("--index-url ")]
    text = "\n".join([*options, *(pin.line for pin in pins)])
    return ADDRESS.sub(lambda match: packages.logins.get(match[0], match[0]), text)


def _is_absent_folder(option: str) -> bool:
    place = option.removeprefix(_FIND_LINKS)
    return place.startswith("file:") and not Path.from_uri(place).exists()


def _note_on_absent_folder(option: str) -> str:
    folder = Path.from_uri(option.removeprefix(_FIND_LINKS))
    return f"\nThis machine has no {folder}, and wheels do not travel: copy them there, or use an index"


async def _check_imports(environment: Environment, pins: Sequence[Pin]) -> None:
    """A package that replaces one of the base's may break asyncmr, whose slots would then die at birth."""
    present = await asyncio.to_thread(base.installed)
    if any(not pin.name or pin.name in present for pin in pins):
        command = [environment.python, "-P", "-c", _TRY_IMPORTS, str(Path(PACKAGE_FOLDER).parent)]
        try:
            await run_program(command, variables=environment.variables)
        except InstallFailed as error:
            raise InstallFailed(f"asyncmr itself does not load beside them\n{error}") from None


async def _delete(*folders: str) -> None:
    for folder in folders:
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

"""What an ssh host is sent: this very asyncmr, and its dependencies at the versions that are installed here.

asyncmr is always this machine's own files, and is never asked of an index. So are the dependencies, if they
will run on the host. For another system, uv fetches the same versions on this machine.
"""

import asyncio
import os
import platform
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from importlib.metadata import Distribution, PackageNotFoundError, distribution
from io import BytesIO
from pathlib import Path
from typing import IO

from xxhash import xxh3_128

from asyncmr.launch.base import LaunchError
from asyncmr.launch.programs import output_of

type Platform = tuple[str, ...]
"""`sys.platform`, the processor, and the version of glibc if that is the C library."""

_PACKAGE = Path(__file__).parents[2]
_PYTHON = sysconfig.get_python_version() + "t" * bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
_SITE = f"lib/python{_PYTHON}/site-packages"
_MANYLINUX_MINORS = (17, 28, *range(31, 41))


class Packages:
    """Each archive is made once, however many hosts ask for it."""

    def __init__(self) -> None:
        self._files = ExitStack()
        self._making = asyncio.Lock()
        self._archives: dict[tuple[str, Platform], IO[bytes]] = {}

    def close(self) -> None:
        self._files.close()

    async def description(self) -> dict[str, str]:
        async with self._making:
            return await asyncio.to_thread(lambda: self._description)

    async def archive(self, part: str, host: Platform) -> IO[bytes]:
        """The `part` is "uv", which a host needs to find its Python, or "packages"."""
        async with self._making:
            if (part, host) not in self._archives:
                with tempfile.TemporaryDirectory(prefix="asyncmr-packages-") as folder:
                    files = await self._files_for(part, host, Path(folder))
                    archive = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                    await asyncio.to_thread(_pack, files, archive, with_asyncmr=part == "packages")
                self._archives[part, host] = archive
            return self._archives[part, host]

    @cached_property
    def _dependencies(self) -> list[Distribution]:
        return dependencies()

    @cached_property
    def _description(self) -> dict[str, str]:
        digest = xxh3_128(" ".join([_PYTHON, *map(_pin, self._dependencies)]).encode())
        for name, path in sorted(_own_files()):
            digest.update(os.fsencode(name) + b"\0" + path.read_bytes())
        return {
            "version": distribution("asyncmr").version,
            "digest": digest.hexdigest(),
            "python": _PYTHON,
            "python_folder": os.path.dirname(os.path.realpath(sys.executable)),
        }

    async def _files_for(self, part: str, host: Platform, folder: Path) -> dict[str, Path]:
        """By their names in the host's environment."""
        from uv import find_uv_bin

        wanted = [each for each in self._dependencies if part == "packages" or each.name == "uv"]
        if runs_on(host) and all(map(_is_from_wheel, self._dependencies)):
            uv = Path(find_uv_bin())
            found = {str(file): Path(str(file.locate())) for each in wanted for file in each.files or ()}
        else:
            await output_of(
                *(find_uv_bin(), "pip", "install", "--quiet", "--no-deps", "--only-binary=:all:"),
                *(
                    f"--python={sys.executable}",
                    f"--python-platform={uv_platform(host)}",
                    f"--target={folder}",
                ),
                *map(_pin, wanted),
            )
            uv = folder / "bin/uv"
            found = {str(path.relative_to(folder)): path for path in folder.rglob("*")}
        if part == "uv":
            return {"bin/uv": uv}
        return {
            f"{_SITE}/{name}": path
            for name, path in found.items()
            if not (name.startswith(("../", "bin/")) or name.endswith(".pyc")) and path.is_file()
        }


def dependencies() -> list[Distribution]:
    """All that asyncmr needs, with the `cloud` extra as far as it is installed."""
    from packaging.requirements import Requirement

    found: dict[str, Distribution] = {}
    pending = [(distribution("asyncmr"), {"cloud"})]
    for needy, extras in pending:
        for need in map(Requirement, needy.requires or ()):
            if not need.marker or any(need.marker.evaluate({"extra": extra}) for extra in extras or [""]):
                with suppress(PackageNotFoundError):
                    each = distribution(need.name)
                    if (name := each.name) != "asyncmr" and name not in found:
                        found[name] = each
                        pending.append((each, need.extras))
    return [found[name] for name in sorted(found)]


def runs_on(host: Platform) -> bool:
    """Whether what was built for this machine works on the host."""
    ours = platform.libc_ver()[1] if platform.libc_ver()[0] == "glibc" else ""
    is_alike = host[:2] == (sys.platform, platform.machine()) and bool(host[2]) == bool(ours)
    return is_alike and _numbers(host[2]) >= _numbers(ours)


def uv_platform(host: Platform) -> str:
    system, processor, glibc = host
    processor = {"arm64": "aarch64"}.get(processor, processor)
    if system == "darwin":
        return f"{processor}-apple-darwin"
    if system == "linux" and not glibc:
        return f"{processor}-unknown-linux-musl"
    if system == "linux" and (minors := [each for each in _MANYLINUX_MINORS if [2, each] <= _numbers(glibc)]):
        return f"{processor}-manylinux_2_{max(minors)}"
    raise LaunchError(f"there are no packages for its system ({' '.join(host)})")


def _numbers(version: str) -> list[int]:
    return [int(each) for each in version.split(".") if each.isdigit()]


def _pin(package: Distribution) -> str:
    return f"{package.name}=={package.version}"


def _is_from_wheel(package: Distribution) -> bool:
    """Those of conda or of the system lean on libraries that are not among their files."""
    return (package.read_text("INSTALLER") or "").lower().startswith(("pip", "uv", "poetry", "pdm"))


def _own_files() -> Iterator[tuple[str, Path]]:
    for folder, subfolders, names in _PACKAGE.walk():
        subfolders[:] = [each for each in subfolders if each != "__pycache__"]
        inside = f"{_SITE}/{folder.relative_to(_PACKAGE.parent)}"
        yield from ((f"{inside}/{name}", folder / name) for name in names)


def _pack(files: dict[str, Path], archive: IO[bytes], with_asyncmr: bool) -> None:
    from isal import igzip

    def add(name: str, contents: IO[bytes], size_bytes: int, is_program: bool = False) -> None:
        entry = tarfile.TarInfo(name)
        entry.size, entry.mode = size_bytes, 0o755 if is_program else 0o644
        tar.addfile(entry, contents)

    with (
        igzip.open(archive, "wb") as zipped,  # type: ignore[no-untyped-call]
        tarfile.open(fileobj=zipped, mode="w|") as tar,
    ):
        for name, path in [*files.items(), *(_own_files() if with_asyncmr else ())]:
            with path.open("rb") as contents:
                add(name, contents, path.stat().st_size, os.access(path, os.X_OK))
        if with_asyncmr:
            own = distribution("asyncmr")
            metadata = (own.read_text("METADATA") or "").encode()
            add(f"{_SITE}/asyncmr-{own.version}.dist-info/METADATA", BytesIO(metadata), len(metadata))
    archive.flush()

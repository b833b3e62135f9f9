"""The software that this process runs: where it is, and digests that are the same wherever that is."""

import os
import site
import sys
import sysconfig
from contextlib import suppress
from functools import cache, lru_cache

from xxhash import xxh3_64

from asyncmr.process.tracebacks import PACKAGE_FOLDER


@cache
def own_digest() -> str:
    """Of asyncmr's source, since a checkout changes while its version number stays."""
    digest, folders = xxh3_64(), [PACKAGE_FOLDER]
    for folder in folders:
        for name in sorted(os.listdir(folder)):
            if name.endswith(".py"):
                descriptor = os.open(folder + name, os.O_RDONLY)  # `open` would take twice as long.
                digest.update(name.encode() + os.read(descriptor, os.fstat(descriptor).st_size))
                os.close(descriptor)
            elif name != "__pycache__" and os.path.isdir(folder + name):
                folders.append(f"{folder}{name}/")
    return digest.hexdigest()


def packages_digest() -> str:
    """Of the versions of the installed packages. An editable one counts as the user's own modules do."""
    folders = [folder for folder in sys.path if folder.endswith("-packages") or "PYTHONPATH" in os.environ]
    versions = []
    for folder in dict.fromkeys(folders):
        with suppress(OSError):
            versions += _versions_in(folder, os.stat(folder).st_mtime_ns)
    return xxh3_64(ascii(sorted(set(versions))).encode()).hexdigest()


@cache
def _versions_in(folder: str, _changed_at: int) -> list[str]:
    names = [name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info"))]
    return [name + _contents(f"{folder}/{name}") for name in names]


def _contents(metadata: str) -> str:
    """A package from a repository or a folder may change under one version, so its files' checksums count."""
    if not all(os.path.exists(f"{metadata}/{name}") for name in ("direct_url.json", "RECORD")):
        return ""
    with open(f"{metadata}/RECORD", errors="replace") as record:
        # The others hold the paths of this installation.
        lines = [line for line in record if not line.startswith(("..", "__editable__")) and "=" in line]
    return "".join(sorted(line for line in lines if ".dist-info/" not in line and ".pth," not in line))


def is_installed(path: str) -> bool:
    """Whether an absolute path is inside Python's own library, or an installed package."""
    return path.startswith(_installed_folders(*sys.path))


@lru_cache(maxsize=1)
def _installed_folders(*search_path: str) -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    folders += [
        entry for entry in search_path if os.path.basename(entry) in ("site-packages", "dist-packages")
    ]
    return tuple({each + os.sep for folder in folders for each in (folder, os.path.realpath(folder))})

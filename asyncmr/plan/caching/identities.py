"""Digests of files and of splits, which are equal only if reading them gives the same records."""

from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace

import cloudpickle
from xxhash import xxh3_128_hexdigest

from asyncmr.output import receipt as receipts
from asyncmr.plan.inputs import ListedInput
from asyncmr.plan.result import Result
from asyncmr.storage import File, is_url, store_for
from asyncmr.task.program import TaskSplits

_HASHED_FILES, _HASHED_BYTES = 100, 8 * 2**20


def digest(value: object) -> str:
    return xxh3_128_hexdigest(ascii(value).encode())


class Identities:
    """For one stage. `feeds` has the digest of each way in which it reads files.

    A file is known by its path and version. But an earlier step of the same run writes its output anew each
    time, so those files are known by their checksums. `own_outputs` has such steps' folders.
    """

    def __init__(
        self, inputs: Sequence[ListedInput], feeds: Sequence[str], own_outputs: Mapping[str, bool]
    ) -> None:
        self._feeds = feeds
        self._stand_ins: dict[tuple[str, str], tuple[str, str]] = {}
        files = [file for listed in inputs for file in listed.files]
        outputs = dict(own_outputs)
        for listed in inputs:
            if isinstance(listed.origin, Result):
                outputs.setdefault(listed.origin.path, False)
        by_path = {file.path: file for file in files}
        for folder in _folders_above(by_path, outputs.keys()):
            self._note_parts(folder, by_path, is_temporary=outputs[folder])

    def hash_small_files(self, files: Iterable[File]) -> None:
        """Know them by their contents, if they are few. A driver may write them anew when it is resumed."""
        others = [file for file in files if (file.path, file.version) not in self._stand_ins]
        if len(others) > _HASHED_FILES or sum(file.size_bytes for file in others) > _HASHED_BYTES:
            return
        for file in others:
            store = store_for(file.path)
            with suppress(OSError):
                if file.path.startswith("/") and (now := store.stat(file.path)):
                    content = xxh3_128_hexdigest(store.get(file.path))
                    if now.version == file.version and now.size_bytes == file.size_bytes:
                        self._stand_ins[file.path, file.version] = file.path, content

    def of_file(self, feed: int, file: File) -> str:
        path, version = self._stand_ins.get((file.path, file.version), (file.path, file.version))
        return digest((self._feeds[feed], replace(file, path=path, version=version)))

    def name_of(self, file: File) -> str:
        """A short digest of its path."""
        return digest(self._stand_ins.get((file.path, file.version), (file.path,))[0])[:16]

    def of_splits(self, splits: TaskSplits) -> str:
        return digest(
            [
                (self.of_file(feed, split.file), split.start, split.end, _digest_of_detail(split.detail))
                for feed, split in splits
            ]
        )

    def _note_parts(self, folder: str, files: Mapping[str, File], is_temporary: bool) -> None:
        receipt, written = receipts.read_receipt(folder), store_for(folder).stat(f"{folder}/{receipts.NAME}")
        for entry in receipt.own_entries if receipt and written else ():
            file = files.get(f"{folder}/{entry.name}")
            if file and written and file.size_bytes == entry.bytes and _is_no_newer(file, written):
                # A temporary result's folder has a new name in each run.
                name = entry.name if is_temporary else file.path
                self._stand_ins[file.path, file.version] = name, entry.checksum


def _folders_above(paths: Iterable[str], folders: Set[str]) -> set[str]:
    above = set()
    for parent in {path.rpartition("/")[0] for path in paths}:
        while parent and parent not in above:
            above.add(parent)
            parent = parent.rpartition("/")[0]
    return above & folders


def _is_no_newer(part: File, receipt: File) -> bool:
    """Whether the part is untouched since the commit. An object store's versions do not tell."""
    return is_url(part.path) or int(part.version.partition(":")[2]) <= int(receipt.version.partition(":")[2])


def _digest_of_detail(detail: object) -> str:
    return "" if detail is None else xxh3_128_hexdigest(cloudpickle.dumps(detail))

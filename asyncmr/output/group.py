"""A driver's output folder, in which its steps write outputs such as `OUT/en` and `OUT/ru`.

Each step commits on its own. So that nobody reads the folder with only some of them in it, it is marked as
unfinished from before the first step until the run has succeeded. It then gets a receipt that lists them all.
No lock is held, since a step may need the lock to write the folder itself.
"""

import logging
from contextlib import suppress
from typing import Self

from msgspec.structs import replace

from asyncmr.errors import JobFailed, Reason
from asyncmr.output import receipt as receipts
from asyncmr.output.contents import UNFINISHED
from asyncmr.output.receipt import Entry, Member, Receipt, read_receipt
from asyncmr.output.staging import TEMPORARY, checksum_of
from asyncmr.storage import File, store_for
from asyncmr.storage.listing import OWN_UNFINISHED_FOLDERS, is_hidden

log = logging.getLogger("asyncmr.output")


class Group:
    """A context manager around a driver's run. It changes nothing until `begin`. Every method blocks."""

    def __init__(self, folder: str) -> None:
        self._folder, self._marker = folder, f"{folder}/{UNFINISHED}"
        self._receipt_path = f"{folder}/{receipts.NAME}"
        # Each begun output's receipt or single file, as it was before. A commit changes that file.
        self._before: dict[str, File | None] = {}
        self._old_receipt: Receipt | None = None
        self._was_unfinished = False

    def __enter__(self) -> Self:
        with suppress(OSError):
            if store_for(self._folder).stat(self._marker):
                self._was_unfinished = True
                OWN_UNFINISHED_FOLDERS.add(self._folder)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        OWN_UNFINISHED_FOLDERS.discard(self._folder)
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            with suppress(OSError):
                self._abandon()
            return
        try:
            self._finish()
        except OSError as fault:
            raise JobFailed(
                f"cannot write the receipt of {self._folder}: {fault.strerror or fault}",
                reason=Reason.COMMIT_FAILED,
            ) from fault

    def begin(self, output: str, is_file: bool) -> None:
        """Call before a job is given `output`."""
        name = output.removeprefix(f"{self._folder}/")
        if name == output or is_hidden(name if is_file else f"{name}/part"):
            return
        replaced = output if is_file else f"{output}/{receipts.NAME}"
        try:
            before = store_for(self._folder).stat(replaced)
            if not self._before:
                self._mark()
            self._before.setdefault(replaced, before)
        except OSError as error:  # The client need not have the right to write there.
            log.warning("Note: %r gets no receipt of its own: %s", self._folder, error.strerror or error)

    def _mark(self) -> None:
        store = store_for(self._folder)
        store.make_folder(f"{self._folder}/{TEMPORARY}")
        store.put(self._marker, b"")
        OWN_UNFINISHED_FOLDERS.add(self._folder)
        receipt = read_receipt(self._folder)
        if receipt and not receipt.job:  # One that a job wrote stays, since it lists that job's parts.
            self._old_receipt = receipt
            store.delete([self._receipt_path])

    def _finish(self) -> None:
        """Write a receipt for all that a job would read in the folder, and remove the mark."""
        store = store_for(self._folder)
        if self._before:
            files = {file.path[len(self._folder) + 1 :]: file for file in store.walk(self._folder)}
            own = read_receipt(self._folder)
            if own or receipts.NAME not in files:  # The driver may have written a `_SUCCESS` by hand.
                receipt = _with_contents(self._folder, files, own or Receipt(receipts.FORMAT_VERSION, (), {}))
                if receipt.outputs or receipt.other_files:
                    store.put(self._receipt_path, receipt.to_json())
        if self._before or (self._was_unfinished and read_receipt(self._folder)):
            self._unmark()

    def _abandon(self) -> None:
        """If the run has changed no output, the folder is left as it was."""
        store = store_for(self._folder)
        is_unchanged = all(store.stat(path) == before for path, before in self._before.items())
        if self._before and is_unchanged and not self._was_unfinished:
            if self._old_receipt and store.stat(self._receipt_path) is None:
                store.put(self._receipt_path, self._old_receipt.to_json())
            self._unmark()

    def _unmark(self) -> None:
        store = store_for(self._folder)
        store.delete([self._marker])
        store.remove_if_empty(f"{self._folder}/{TEMPORARY}")
        store.remove_if_empty(self._folder)


def _with_contents(folder: str, files: dict[str, File], own: Receipt) -> Receipt:
    """`own`, with every output in a subfolder added, and every visible file that no receipt lists."""
    members, covered = [], set(own.names)
    for name in sorted(files):
        below, _, last = name.rpartition("/")
        if below and last == receipts.NAME and not is_hidden(f"{below}/part"):
            receipt = read_receipt(f"{folder}/{below}")
            if receipt and receipt.job:
                members.append(Member(below, receipt.job, named=below in own.output_names))
                covered |= {f"{below}/{each}" for each in receipt.names}
    others = [name for name in sorted(files.keys() - covered) if not is_hidden(name)]
    entries = (Entry(name, files[name].size_bytes, 0, checksum_of(files[name])) for name in others)
    return replace(own, outputs=tuple(members), other_files=tuple(entries))

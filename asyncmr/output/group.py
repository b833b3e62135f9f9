"""A folder that holds several outputs, such as a driver's `OUT/en` and `OUT/ru`.

It is unfinished, and so refused as an input, from before the first of them is committed until the run has
ended well. It then gets a receipt over them. No lock is held, since a step may write the folder itself.
"""

import logging
from contextlib import suppress
from typing import Self

from msgspec.structs import replace

from asyncmr.errors import JobFailed
from asyncmr.output import receipt as receipts
from asyncmr.output.contents import UNFINISHED
from asyncmr.output.receipt import Entry, Member, Receipt, read_receipt
from asyncmr.output.staging import TEMPORARY, checksum_of
from asyncmr.storage import File, store_for
from asyncmr.storage.listing import BEING_WRITTEN_HERE, is_hidden

log = logging.getLogger("asyncmr.output")


class Group:
    """For `with`, around the run. Every method blocks. Nothing is touched unless an output is begun."""

    def __init__(self, folder: str) -> None:
        self._folder, self._marker = folder, f"{folder}/{UNFINISHED}"
        self._receipt_path = f"{folder}/{receipts.NAME}"
        # For each output begun, the file that its commit replaces, as it was.
        self._before: dict[str, File | None] = {}
        self._earlier: Receipt | None = None
        self._was_unfinished = False

    def __enter__(self) -> Self:
        with suppress(OSError):
            if store_for(self._folder).stat(self._marker):
                self._was_unfinished = True
                BEING_WRITTEN_HERE.add(self._folder)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        BEING_WRITTEN_HERE.discard(self._folder)
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            with suppress(OSError):
                self._abandon()
            return
        try:
            self._finish()
        except OSError as fault:
            raise JobFailed(
                f"cannot write the receipt of {self._folder}: {fault.strerror or fault}"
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
        except OSError as error:  # Only the master and the workers have to be able to write there.
            log.warning("Note: %r gets no receipt of its own: %s", self._folder, error.strerror or error)

    def _mark(self) -> None:
        store = store_for(self._folder)
        store.make_folder(f"{self._folder}/{TEMPORARY}")
        store.put(self._marker, b"")
        BEING_WRITTEN_HERE.add(self._folder)
        receipt = read_receipt(self._folder)
        if receipt and not receipt.job:  # A job's own receipt is still true of its parts.
            self._earlier = receipt
            store.delete([self._receipt_path])

    def _finish(self) -> None:
        """The receipt covers all that a job would read in the folder."""
        store = store_for(self._folder)
        if self._before:
            files = {file.path[len(self._folder) + 1 :]: file for file in store.walk(self._folder)}
            own = read_receipt(self._folder)
            if own or receipts.NAME not in files:  # The driver may have written a `_SUCCESS` by hand.
                receipt = _receipt_over(self._folder, files, own or Receipt(receipts.FORMAT_VERSION, (), {}))
                if receipt.outputs or receipt.other_files:
                    store.put(self._receipt_path, receipt.to_json())
        if self._before or (self._was_unfinished and read_receipt(self._folder)):
            self._unmark()

    def _abandon(self) -> None:
        """If the run has changed no output, the folder is left as it was."""
        store = store_for(self._folder)
        is_unchanged = all(store.stat(path) == before for path, before in self._before.items())
        if self._before and is_unchanged and not self._was_unfinished:
            if self._earlier and store.stat(self._receipt_path) is None:
                store.put(self._receipt_path, self._earlier.to_json())
            self._unmark()

    def _unmark(self) -> None:
        store = store_for(self._folder)
        store.delete([self._marker])
        store.prune(f"{self._folder}/{TEMPORARY}")
        store.prune(self._folder)


def _receipt_over(folder: str, files: dict[str, File], own: Receipt) -> Receipt:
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

"""Deletes what one job wrote. Receipts change first, so that none ever lists a file that is gone."""

from msgspec.structs import replace

from asyncmr.output.contents import delete_names
from asyncmr.output.receipt import NAME, Receipt, read_receipt
from asyncmr.storage import store_for


def delete_output(output: str, job: str) -> None:
    """Does nothing if another job has replaced the output. Partitions that `job` only kept stay."""
    receipt = read_receipt(output)
    if receipt is None or receipt.job != job:
        return
    for name in receipt.output_names:
        delete_named_output(output, name, job)
    if receipt.output_names:
        receipt = read_receipt(output) or replace(receipt, outputs=())
    _replace_receipt(output, _remainder(receipt))
    _delete_files(output, receipt)


def delete_named_output(output: str, name: str, job: str) -> None:
    """Delete `output/name`, and take it out of the receipt of `output`."""
    folder = f"{output}/{name}"
    receipt = read_receipt(folder)
    if receipt is None or receipt.job != job:
        return
    remainder = _remainder(receipt)
    if (whole := read_receipt(output)) and name in whole.output_names:
        if remainder:
            members = [
                replace(each, job=remainder.job) if each.name == name else each for each in whole.outputs
            ]
        else:
            members = [each for each in whole.outputs if each.name != name]
        whole = replace(whole, outputs=tuple(members), run=None)
        _replace_receipt(output, whole if members or whole.names or whole.other_files else None)
    _replace_receipt(folder, remainder)
    _delete_files(folder, receipt)
    store_for(output).remove_if_empty(output)


def _remainder(receipt: Receipt) -> Receipt | None:
    """The receipt for the partitions and the named outputs that are not the job's own, if there are any."""
    kept = tuple(entry for entry in receipt.files if entry.job)
    members = tuple(member for member in receipt.outputs if member.named)
    if not kept and not members:
        return None
    job = kept[-1].job if kept else members[-1].job
    extra_files = tuple(entry for entry in receipt.extra_files if entry.job)
    return replace(
        receipt,
        files=kept,
        counters={},
        job=job,
        extra_files=extra_files,
        outputs=members,
        other_files=(),
        run=None,
    )


def _replace_receipt(output: str, receipt: Receipt | None) -> None:
    if receipt:
        store_for(output).put(f"{output}/{NAME}", receipt.to_json())
    else:
        delete_names(output, {NAME})


def _delete_files(output: str, receipt: Receipt) -> None:
    delete_names(output, {entry.name for entry in receipt.own_entries})
    store_for(output).remove_if_empty(output)

"""The last lines of a run that has succeeded: what its output holds."""

from asyncmr.client.terminal import say
from asyncmr.errors import UsageError
from asyncmr.output.commit import Claim
from asyncmr.output.receipt import Receipt, read_receipt
from asyncmr.storage import File, absolute, store_for
from asyncmr.units import counted, duration, size


def say_done(name: str, given_output: str, seconds: float, earlier: Receipt | File | None) -> None:
    """`earlier` is the state of the output before the run, for a driver that may have left it alone."""
    closing, output = f"Done in {duration(seconds)}", absolute(given_output)
    state = state_of_output(output)
    is_untouched = (state == earlier) if state else _is_vacant(output)
    if is_untouched:
        say(f"Note: {name} wrote nothing to {given_output}: is an `await` or an `output` missing?")
    elif state:
        closing += f": {_describe_output(state, output)} in {given_output}"
    say(closing)


def state_of_output(output: str) -> Receipt | File | None:
    """The receipt of an output folder, the file that an output is, or None if there is neither."""
    return read_receipt(output) or store_for(output).find(output)


def _named_receipts(whole: Receipt, output: str) -> list[tuple[str, Receipt]]:
    return [(name, each) for name in whole.output_names if (each := read_receipt(f"{output}/{name}"))]


def _describe_output(state: Receipt | File, output: str) -> str:
    if isinstance(state, File):
        return size(state.size_bytes)
    if state.output_names:
        members = (f"{name} ({_describe_parts(each)})" for name, each in _named_receipts(state, output))
        return ", ".join(members)
    if not state.job:  # A driver's folder, over the outputs of its steps.
        return (
            counted(len(state.outputs), "output")
            if state.outputs
            else counted(len(state.other_files), "file")
        )
    return _describe_parts(state)


def _describe_parts(receipt: Receipt) -> str:
    # An entry names its job only if it was kept from an earlier run.
    written = [entry for entry in receipt.files if not entry.job]
    text = f"{counted(len(written), 'file')}, {size(sum(entry.bytes for entry in written))}"
    kept = len(receipt.files) - len(written)
    return f"{text}, and {counted(kept, 'file')} kept" if kept else text


def _is_vacant(output: str) -> bool:
    try:
        Claim(output, "").check_contents(overwrite=False)
    except UsageError, OSError:
        return False
    return True

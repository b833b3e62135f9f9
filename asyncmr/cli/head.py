"""`asyncmr head`"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from asyncmr.cli.flags import Parser
from asyncmr.client.terminal import printable
from asyncmr.errors import InputError
from asyncmr.plan.default_reader import default_reader
from asyncmr.plan.inputs import ListedInput
from asyncmr.plan.options import check_whole
from asyncmr.plan.partitions import Outputs

_DESCRIPTION = """\
Print the first records of an input or an output, as mr.read(PATH) gives them: text as it is, and
anything else as Python shows it. It reads no more than it needs, and never unpickles."""
_WHOLE_FILE = 2**60


def main(argv: list[str]) -> int:
    parser = Parser("head", _DESCRIPTION)
    parser.add_argument("paths", metavar="PATH", nargs="+", help="files, folders, globs or URLs")
    parser.add_argument("-n", "--records", metavar="N", type=int, default=10, help="how many (default 10)")
    flags = parser.parse_intermixed_args(argv)
    check_whole("records", flags.records, 0, 2**62)
    for record in islice(_records(flags.paths), flags.records):
        print(printable(record if isinstance(record, str) else repr(record)))
    return 0


def _records(paths: list[str]) -> Iterator[Any]:
    outputs = Outputs()
    default = default_reader(*paths, outputs=outputs)
    for listed in (ListedInput(path, default, outputs) for path in paths):
        for file in listed.files:
            reader = listed.readers[file.path in listed.found.own]
            try:
                for split in reader.split(file, _WHOLE_FILE):
                    yield from reader.read(split)
            except OSError as error:
                raise InputError(f"cannot read {file.path}: {error.strerror or error}") from error

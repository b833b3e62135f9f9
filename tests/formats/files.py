"""Drives a format as tasks do."""

import io

from asyncmr.storage.listing import expand

WHOLE = 1 << 40


class Sink(io.RawIOBase):
    """Like a task's output file: it can only be written to."""

    def __init__(self):
        self.data = bytearray()

    def writable(self):
        return True

    def write(self, data):
        self.data += memoryview(data)
        return len(data)

    def tell(self):
        return len(self.data)


def splits(reader, path, split_bytes=WHOLE):
    return [split for file in expand(str(path)) for split in reader.split(file, split_bytes)]


def read(reader, path, split_bytes=WHOLE):
    return [record for split in splits(reader, path, split_bytes) for record in reader.read(split)]


def read_batches(reader, path, split_bytes=WHOLE, batch_bytes=1 << 20):
    batches = [
        batch for split in splits(reader, path, split_bytes) for batch in reader.batches(split, batch_bytes)
    ]
    for batch in batches:
        batch.validate(full=True)
    return [record for batch in batches for record in batch.to_pylist()]


def positions(reader, path, split_bytes=WHOLE):
    return [
        reader.position(split, index)
        for split in splits(reader, path, split_bytes)
        for index, _ in enumerate(reader.read(split))
    ]


def written(writer, records):
    return _output(writer.write, records)


def written_batches(writer, batches):
    return _output(writer.write_batches, batches)


def _output(write, items):
    sink = Sink()
    write(iter(items), sink)
    assert not sink.closed
    return bytes(sink.data)

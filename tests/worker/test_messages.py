"""Messages between a worker, its slots and their template."""

import pytest

from asyncmr.wire.messages import StreamDecoder, pack
from asyncmr.wire.slot import DeleteAtExit, Fork, Signal


@pytest.mark.parametrize("read_bytes", [1, 7, 2**16, 2**20])
def test_messages_come_out_whole_and_in_order_however_the_reads_cut_them(read_bytes):
    sent = [Fork(1, ("/a",)), DeleteAtExit("not UTF-8: \udcff" + "é" * 40_000), Signal(1, 9), Fork(2)]
    data, decoder = b"".join(map(pack, sent)), StreamDecoder(Fork | Signal | DeleteAtExit)
    reads = [data[start : start + read_bytes] for start in range(0, len(data), read_bytes)]
    assert [message for read in reads for message in decoder.feed(read)] == sent

"""Runs a job over three hosts and reads what crossed the links. test_capture.py runs this in a namespace."""

import socket
import struct
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

from tests.fleet import TOKEN, Fleet, command, output_lines, wait_until
from tests.net.hosts import HUB, host, make_hub

CODE, DATA = "marker-in-the-code", "marker-in-the-data"
SECRETS = [text.encode() for text in (TOKEN, CODE, DATA)]
MASTER, FIRST, SECOND = HUB, "10.77.0.2", "10.77.0.3"
JOB = f"""
import os, pathlib, time
import asyncmr as mr

def spread(line):
    started = pathlib.Path(os.environ["STARTED"])
    (started / os.environ["HOST"]).touch()
    while len(list(started.iterdir())) < 2:  # So that both workers have map output.
        time.sleep(0.01)
    yield line, {CODE!r}

job = mr.Job(map=spread, reduce=lambda line, values: [(line, next(iter(values)))])
"""
_IPV4, _ALL_PROTOCOLS, _SOL_PACKET, _PACKET_STATISTICS, _SO_RCVBUFFORCE = 0x0800, 3, 263, 6, 33


class Capture:
    """The bytes of each direction of each TCP connection, in the order in which packets passed."""

    def __init__(self):
        self.flows = {}
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(_ALL_PROTOCOLS))
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 2**26)
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        while True:
            packet, (interface, protocol, *_) = self._socket.recvfrom(2**17)
            if interface.startswith("host") and protocol == _IPV4 and packet[9] == socket.IPPROTO_TCP:
                segment = packet[4 * (packet[0] & 15) :]
                ends = socket.inet_ntoa(packet[12:16]), socket.inet_ntoa(packet[16:20])
                if data := segment[4 * (segment[12] >> 4) :]:
                    self.flows.setdefault((*ends, segment[:4], interface), bytearray()).extend(data)

    def plain_flows(self):
        """Those that do not begin with a TLS handshake."""
        return {flow: bytes(data) for flow, data in list(self.flows.items()) if data[:2] != b"\x16\x03"}

    def dropped_packets(self):
        return struct.unpack("II", self._socket.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8))[1]


def main(folder):
    make_hub()
    capture, lines = Capture(), [f"{DATA}-{number:04}" for number in range(2000)]
    (folder / "in").write_text("".join(f"{line}\n" for line in lines))
    (folder / "job.py").write_text(JOB)
    (folder / "started").mkdir()
    with ExitStack() as stack:
        *machines, laptop = (stack.enter_context(host(number)) for number in (2, 3, 4))
        fleet = stack.enter_context(Fleet(folder / "fleet", {"STARTED": str(folder / "started")}))
        fleet.start_master("--host", HUB)
        worker = [sys.executable, "-m", "asyncmr.worker", "--master", fleet.url, "--slots", 1]
        for number, machine in enumerate(machines):
            fleet.spawn("worker", [*machine.enter, *worker], {"HOST": str(number)}).wait_for_log("joined")
        flags = ["-o", folder / "out", "--master", fleet.url, "--serve-files", "--maps", 4, "--reducers", 4]
        client = fleet.spawn(
            "client", [*laptop.enter, *command("run", folder / "job.py", folder / "in", *flags)]
        )
        assert client.process.wait(120) == 0, client.log
        assert sorted(output_lines(folder / "out")) == [f"{line}\t{CODE}" for line in lines]

        # The control: the same words in plain HTTP. Packets are read in order, so it also ends the capture.
        asking = f"import urllib.request as r; r.urlopen('{fleet.url}/healthz?{TOKEN},{CODE},{DATA}')"
        subprocess.run([*laptop.enter, sys.executable, "-c", asking], env={}, check=True)
        wait_until(lambda: len(capture.plain_flows()) >= 2)
    request, reply = capture.plain_flows().values()
    assert all(secret in request for secret in SECRETS) and reply.startswith(b"HTTP/1.1 200")
    assert not capture.dropped_packets()
    ours = {flow: data for flow, data in capture.flows.items() if data not in (request, reply)}
    assert not [(flow, secret) for flow, data in ours.items() for secret in SECRETS if secret in data]
    laptop = "10.77.0.4"
    links = {(laptop, MASTER), (MASTER, FIRST), (FIRST, SECOND), (SECOND, FIRST), (laptop, FIRST)}
    assert links <= {flow[:2] for flow in ours}


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Workers that speak the real protocol over real HTTP to a real master, and finish each task at once."""

import asyncio
import resource
import time

import psutil
import uvloop
from aiohttp import web
from yarl import URL

from asyncmr.wire.attempts import AttemptStatus, Outcome
from asyncmr.wire.http.access import Access
from asyncmr.wire.jobs import BUILT_IN_COUNTERS, ENDED, JobStatus
from asyncmr.wire.messages import PYTHON_VERSION, pack, unpack
from asyncmr.wire.workers import Heartbeat, Join, LeaseRequest, Orders, Report, Welcome
from tests.fleet import TOKEN, Fleet
from tests.master.specs import job_spec

RECORDS = 1000
OUTCOME = Outcome(
    "done",
    counters=dict.fromkeys(BUILT_IN_COUNTERS[:2], RECORDS) | {"skipped_records": 0},
    digest=2**63,
    input_bytes=2**26,
    shuffle_bytes=2**24,
    seconds=30.0,
    activity_seconds={"reading": 5.0, "user code": 20.0, "combining": 2.0, "spilling": 3.0},
)
ACCESS = Access(TOKEN)


class Connection:
    """A bare HTTP client: with aiohttp's, the workers would need more of the cores than the master."""

    def __init__(self, url):
        self._url, self._streams = URL(url), None

    async def call(self, path, message, answer):
        reader, writer = self._streams = self._streams or await asyncio.open_connection(
            self._url.host, self._url.port, ssl=ACCESS.token_tls
        )
        method, body = ("GET", b"") if message is None else ("POST", pack(message))
        headers = f"Host: master\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {len(body)}"
        writer.write(f"{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body)
        reply = await reader.readuntil(b"\r\n\r\n")
        content = await reader.readexactly(int(reply.partition(b"Content-Length:")[2].split()[0]))
        assert reply.startswith(b"HTTP/1.1 200"), content
        return unpack(content, answer)

    def close(self):
        if self._streams:
            self._streams[1].close()


class LightWorker:
    polling = 0

    def __init__(self, name, master):
        self._name, self._seen, self._held = name, 0, {}
        self._work = asyncio.Queue()
        self.connections = self._polls, self._beats, self._reports = [Connection(master) for _ in range(3)]

    async def join(self, port, tasks):
        join = Join(self._name, self._name, f"http://127.0.0.1:{port}/{self._name}", 1, PYTHON_VERSION)
        welcome = await self._reports.call("/v1/join", join, Welcome)
        loops = self._poll(), self._beat(welcome.heartbeat_seconds), self._finish()
        return [tasks.create_task(loop) for loop in loops]

    def _follow(self, orders):
        if orders.version > self._seen:
            for order in orders.new:
                if order.id > self._seen:
                    self._held[order.id] = AttemptStatus(order.id, "running")
                    self._work.put_nowait(order.id)
            self._seen = orders.version

    async def _poll(self):
        while True:
            LightWorker.polling += 1
            orders = await self._polls.call(
                "/v1/lease?wait_ms=20000", LeaseRequest(self._name, self._seen), Orders
            )
            LightWorker.polling -= 1
            self._follow(orders)

    async def _beat(self, seconds):
        while True:
            await asyncio.sleep(seconds)
            beat = Heartbeat(self._name, self._seen, tuple(self._held.values()))
            orders = await self._beats.call("/v1/heartbeat", beat, Orders)
            seconds = orders.heartbeat_seconds or seconds
            self._follow(orders)

    async def _finish(self):
        while True:
            attempt = await self._work.get()
            orders = await self._reports.call(
                "/v1/report", Report(self._name, self._seen, attempt, OUTCOME), Orders
            )
            del self._held[attempt]
            self._follow(orders)


async def _load(fleet, output, count, tasks):
    async def health(request):
        return web.Response(text=f"ok {request.path.split('/')[1]}")

    runner = web.ServerRunner(web.Server(health, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=ACCESS.server_tls()).start()
    workers, client = [LightWorker(f"w{number}", fleet.url) for number in range(count)], Connection(fleet.url)
    master, loops = psutil.Process(fleet.master.process.pid), []
    async with asyncio.TaskGroup() as group:
        for worker in workers:
            loops += await worker.join(runner.addresses[0][1], group)
        await asyncio.sleep(4)
        polling, before = LightWorker.polling, sum(master.cpu_times()[:2])
        await asyncio.sleep(4)
        idle_load = (sum(master.cpu_times()[:2]) - before) / 4
        spec = job_spec("load", tasks, 0, output=output)
        began, before = time.monotonic(), sum(master.cpu_times()[:2])
        await client.call("/v1/jobs", spec, None)
        while (status := await client.call("/v1/jobs/load?wait_ms=250", None, JobStatus)).state not in ENDED:
            pass
        seconds, cpu_seconds = time.monotonic() - began, sum(master.cpu_times()[:2]) - before
        for loop in loops:
            loop.cancel()
    assert (status.state, status.counters["map_input_records"]) == ("succeeded", tasks * RECORDS)
    assert "is lost" not in fleet.master.log
    print(f"a real master holds {polling:,} long-polls (target: 2,000) on {idle_load:.0%} of a core")
    print(f"  {tasks / seconds:,.0f} tasks a second over HTTP, with the journal on (target: 3,000)")
    print(f"  {1e6 * cpu_seconds / tasks:.0f} µs of CPU a task; {master.memory_info().rss / 2**20:.0f} MB")
    fleet.master.kill()
    for connection in [client, *(each for worker in workers for each in worker.connections)]:
        connection.close()
    await runner.cleanup()


def measure(folder, workers, tasks):
    with Fleet(folder / "fleet") as fleet:
        fleet.start_master()  # First, since it has to raise its own limit on descriptors.
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4 * workers + 1000), hard))
        uvloop.run(_load(fleet, str(folder / "out"), workers, tasks))

"""Connects a command to a running master."""

import argparse
import asyncio
from collections.abc import Awaitable, Callable

from asyncmr.api.cluster import Cluster, CommandContext
from asyncmr.cli.flags import add_master_flags
from asyncmr.client.remote import Remote, files_for
from asyncmr.client.step import Step
from asyncmr.errors import Reason, UsageError
from asyncmr.launch import standing
from asyncmr.plan.options import Options
from asyncmr.wire.http.access import Access, require_token
from asyncmr.wire.http.calling import DEFAULT_PORT, Gone
from asyncmr.wire.jobs import JobStatus

_DEFAULT_MASTER = f"http://127.0.0.1:{DEFAULT_PORT}"


def add_connection_flags(parser: argparse.ArgumentParser) -> None:
    add_master_flags(parser, f"by default that of `asyncmr up`, or {_DEFAULT_MASTER}")


def remote_engine(flags: argparse.Namespace) -> Remote:
    if not flags.master and (record := standing.find()):
        standing.require_keeper(record).close()
        return Remote(record.url, Access(record.token))
    url, access = flags.master or _DEFAULT_MASTER, Access(require_token(), tls_ca=flags.tls_ca)
    return Remote(url, access, files=files_for(url, getattr(flags, "serve_files", False)))


def ask_master[T](flags: argparse.Namespace, question: Callable[[Remote], Awaitable[T]]) -> T:
    async def ask() -> T:
        remote = remote_engine(flags)
        await remote.start()
        try:
            return await question(remote)
        except Gone as error:
            raise UsageError(str(error), reason=Reason.UNKNOWN_RUN) from None
        finally:
            await remote.stop()

    return asyncio.run(ask())


class DetachingCluster(Cluster):
    """For `--detach`: submits the job that writes `output`, prints its run's id and exits.

    It waits for the actions that a pipeline runs before that. What they kept would go with this process.
    """

    keeps_records = False

    def __init__(self, engine: Remote, options: Options, context: CommandContext, output: str) -> None:
        super().__init__(engine, options, context)
        self._output = output

    async def _run_step(self, step: Step) -> JobStatus:
        if step.destination != self._output:
            return await super()._run_step(step)
        assert isinstance(self._engine, Remote)
        await self._engine.submit(await self._engine.specify(step))
        print(step.run.id if step.run else step.id, flush=True)
        raise SystemExit(0)  # The job is the master's now, so there is no result to return.

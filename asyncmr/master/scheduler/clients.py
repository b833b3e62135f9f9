"""When a client has gone, its runs stop, and its temporary results and the jobs that make them go too."""

from msgspec.structs import replace

from asyncmr.master.scheduler.effects import SaveMember, Sweep
from asyncmr.master.scheduler.ledger import Ledger
from asyncmr.master.scheduler.members import KnownClient
from asyncmr.master.scheduler.runs import Runs
from asyncmr.wire.jobs import Presence


class Clients:
    def __init__(self, ledger: Ledger, runs: Runs) -> None:
        self._ledger, self._runs = ledger, runs
        self.known: dict[str, KnownClient] = {}

    def hear(self, presence: Presence, now: float) -> None:
        """Note a client's heartbeat.

        A client that was taken for gone keeps its results, unless their deletion has begun.
        """
        name, before = presence.client, self.known.get(presence.client)
        if before and before.sweeping:
            return
        dirs = tuple(sorted({*presence.temp_dirs, *(before.presence.temp_dirs if before else ())}))
        client = self.known[name] = KnownClient(Presence(name, dirs), now)
        if presence.leaving:
            self._dismiss(client, now)
            return
        has_changed = (before.gone or before.presence != client.presence) if before else bool(dirs)
        if has_changed:
            self._ledger.effects.append(SaveMember(name, client.presence))

    def dismiss_silent(self, patience_seconds: float, now: float) -> None:
        serving = (job.spec.client for job in self._ledger.running_jobs.values() if job.spec.served)
        for name in (*(run.record.client for run in self._runs.awaiting_clients()), *serving):
            if name not in self.known:  # The journal has only the clients with temporary results.
                self.known[name] = KnownClient(Presence(name), now)
        for client in list(self.known.values()):
            if not client.gone and now - client.seen_at > patience_seconds:
                self._dismiss(client, now)

    def sweep(self) -> None:
        """Delete the temporary results of each departed client, once no job of its own could read them."""
        for name, client in self.known.items():
            if not client.gone or client.sweeping:
                continue
            if all(job.ended for job in self._ledger.jobs.values() if job.spec.client == name):
                client.sweeping = True
                self._ledger.effects.append(Sweep(name, client.presence.temp_dirs))

    def forget(self, name: str) -> None:
        if self.known.pop(name, None):
            self._ledger.effects.append(SaveMember(name, None))

    def _dismiss(self, client: KnownClient, now: float) -> None:
        """A job goes on without its client, unless that was to read its result, or was serving its files."""
        client.gone, name = True, client.presence.client
        self._ledger.effects.append(SaveMember(name, replace(client.presence, leaving=True)))
        self._runs.stop(name, now)
        for job in list(self._ledger.running_jobs.values()):
            if job.spec.client == name and (job.spec.temporary or job.spec.served):
                self._ledger.close(job, "cancelled", "its client is gone", now)
        self.sweep()

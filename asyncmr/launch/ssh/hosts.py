"""The list of hosts in `--on ssh://`."""

import re
from dataclasses import dataclass

from asyncmr.errors import UsageError

# Nothing here means anything to a shell, since a ProxyCommand may paste the name into one.
_HOST = re.compile(
    r"(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<address>[0-9A-Fa-f:.]+)\])(?::(?P<port>\d{1,5}))?",
    re.ASCII,
)


@dataclass(frozen=True, slots=True)
class SshHost:
    """`name` is as the user wrote it, and `arguments` say the same to ssh."""

    name: str
    arguments: tuple[str, ...]


def parse_hosts(text: str) -> list[SshHost]:
    hosts = []
    for name in text.split(","):
        name = name.removeprefix("ssh://")
        found = _HOST.fullmatch(name)
        if not found or not 0 < int(found["port"] or 22) < 2**16:
            raise UsageError(f"{name!r:.100} in --on is not a host: write ssh://big1,me@big2:2222")
        user = ("-l", found["user"]) if found["user"] else ()
        port = ("-p", found["port"]) if found["port"] else ()
        host = SshHost(name, (*user, *port, "--", found["host"] or found["address"]))
        if host in hosts:
            raise UsageError(f"--on names {name} twice: its one worker uses all its cores")
        hosts.append(host)
    return hosts

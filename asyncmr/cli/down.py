"""`asyncmr down`"""

import asyncio

from asyncmr.cli.flags import Parser
from asyncmr.client.terminal import say
from asyncmr.launch import standing
from asyncmr.launch.choosing import launcher_for
from asyncmr.launch.link import KeeperLink
from asyncmr.launch.messages import Dismantle


def main(argv: list[str]) -> int:
    Parser("down", "Cancel the jobs of the cluster that `asyncmr up` started, and remove it.").parse_args(
        argv
    )
    if not standing.folder().exists():
        say("No cluster is up")
        return 0
    asyncio.run(_take_down(standing.find()))
    standing.forget()
    say("The cluster is down")
    return 0


async def _take_down(record: standing.Standing | None) -> None:
    if keeper := standing.dial():
        async with KeeperLink.over(keeper) as link:
            link.send(Dismantle())
            if await link.hang_up():
                return
    if record:
        await launcher_for(record.wanted, record.token, say).remove()

"""`asyncmr up`"""

import asyncio
import socket

from asyncmr.cli.flags import Parser, add_launch_flags
from asyncmr.cli.launching import launcher_from
from asyncmr.client.terminal import say
from asyncmr.launch import standing
from asyncmr.launch.base import Launcher
from asyncmr.launch.link import KeeperLink
from asyncmr.launch.messages import Attach, Staffed, Stay, Usable
from asyncmr.launch.starting import start_keeper
from asyncmr.master.status.sign_in import link
from asyncmr.units import counted

_DESCRIPTION = """\
Start a cluster that stays until `asyncmr down`. Until then, your `asyncmr run`, `jobs`,
`status` and the rest use it on this machine, unless they are given --master or --on."""


def main(argv: list[str]) -> int:
    parser = Parser("up", _DESCRIPTION)
    add_launch_flags(parser, required=True)
    parser.add_argument("--slots", metavar="N", type=int, help="tasks at once on each worker")
    parser.add_argument("--gpus", metavar="N", type=int, help="GPUs for each worker")
    launcher = launcher_from(parser.parse_args(argv), uses_stores=True, stays=True)
    with standing.claim() as listener:
        standing.save(standing.Standing(launcher.wanted, launcher.access.token))
        keeper = start_keeper(launcher.wanted, launcher.access.token, listener, standing.log_path())
    usable, staffed = asyncio.run(_wait_for_workers(keeper, launcher))
    say(f"Up with {counted(staffed.joined_workers, 'worker')} so far, until `asyncmr down`")
    say(f"Dashboard: {link(usable.url, launcher.access.token)}")
    return 0


async def _wait_for_workers(keeper: socket.socket, launcher: Launcher) -> tuple[Usable, Staffed]:
    async with KeeperLink.over(keeper) as connection:
        try:
            connection.send(Attach("", []))
            usable, staffed = await connection.expect(Usable), await connection.expect(Staffed)
            standing.save(standing.Standing(launcher.wanted, launcher.access.token, usable.url))
        except BaseException:
            await connection.hang_up()
            raise
        connection.send(Stay())
        return usable, staffed

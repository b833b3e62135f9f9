import os
import socket

import pytest

from asyncmr.process.forks import Descriptor, withhold


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_loses_what_is_withheld_and_nothing_else(tmp_path):
    closed = Descriptor(f"{tmp_path}/closed", os.O_CREAT | os.O_WRONLY)
    number = closed.fileno()
    closed.close()
    with open(tmp_path / "users", "wb", 0) as users, socket.socket() as withheld:
        assert users.fileno() == number
        withhold(withheld)
        lock = Descriptor(f"{tmp_path}/lock", os.O_CREAT | os.O_WRONLY)
        if (pid := os.fork()) == 0:
            try:
                for each in (users, withheld, lock):
                    os.write(each.fileno(), b"child ")
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(pid, 0)[1] == 0
        os.write(lock.fileno(), b"parent")
    assert [(tmp_path / name).read_text() for name in ("users", "lock")] == ["child ", "parent"]

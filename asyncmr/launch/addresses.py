"""The addresses by which other machines may know this one."""

import fcntl
import socket
import struct
from contextlib import suppress
from ipaddress import ip_address

_GET_INTERFACE_ADDRESS = 0x8915  # Linux's SIOCGIFADDR


def own_addresses() -> list[str]:
    """Those of the host's name first, as the likeliest to be reached, and then each interface's."""
    found: list[str] = []
    with suppress(OSError):
        found += [str(each[4][0]) for each in socket.getaddrinfo(socket.gethostname(), None, socket.AF_INET)]
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with suppress(OSError):
                request = struct.pack("40s", name.encode())
                found.append(socket.inet_ntoa(fcntl.ioctl(probe, _GET_INTERFACE_ADDRESS, request)[20:24]))
    return [each for each in dict.fromkeys(found) if not is_loopback_address(each)]


def is_loopback_address(address: str) -> bool:
    return ip_address(address).is_loopback


def with_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

"""Which addresses the proxy may reach."""

import ipaddress
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from events.errors import BadInput

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

HOST_NAME = re.compile(r"[a-z0-9_]([a-z0-9_.-]{0,252})")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_UNICAST = ipaddress.IPv6Network("2000::/3")
# Python calls these global. They are Azure's host agent, and a block that holds Oracle's metadata service.
_CLOUD = (ipaddress.IPv4Network("168.63.129.16/32"), ipaddress.IPv4Network("192.0.0.0/24"))


def unwrapped(address: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for, or else the address itself."""
    if isinstance(address, ipaddress.IPv4Address):
        return address
    if address in _NAT64:
        return ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
    return address.ipv4_mapped or address.sixtofour or address


def is_public(address: Address) -> bool:
    address = unwrapped(address)
    if isinstance(address, ipaddress.IPv6Address):
        return address.is_global and address in _UNICAST
    return address.is_global and not address.is_multicast and not any(address in block for block in _CLOUD)


class Listed(NamedTuple):
    """`sandbox.allow_hosts`. A port of None is every port."""

    names: frozenset[tuple[str, int | None]]
    networks: tuple[tuple[Network, int | None], ...]

    @classmethod
    def of(cls, entries: Iterable[str]) -> "Listed":
        names, networks = set(), []
        for entry in entries:
            text = entry.strip().lower()
            with_port = re.fullmatch(r"(\[.+\]|[^:]+):(\d{1,5})", text)
            host, port = (with_port[1], int(with_port[2])) if with_port else (text, None)
            try:
                networks.append((ipaddress.ip_network(host.strip("[]"), strict=False), port))
            except ValueError:
                if not HOST_NAME.fullmatch(host):
                    raise BadInput(
                        f"`sandbox.allow_hosts` has {entry!r}. Give a host, an address or a range, with or "
                        "without a port, such as mirror.lab:8080 or 10.2.0.0/16."
                    ) from None
                names.add((host.rstrip("."), port))
        return cls(frozenset(names), tuple(networks))

    def permits(self, host: str, port: int, address: Address, is_own: Callable[[Address], bool]) -> bool:
        """Whether `host`, having resolved to `address`, may be reached. This machine is never public."""
        return (
            not self.names.isdisjoint({(host, None), (host, port)})
            or any(unwrapped(address) in block and only in (None, port) for block, only in self.networks)
            or (is_public(address) and not is_own(unwrapped(address)))
        )

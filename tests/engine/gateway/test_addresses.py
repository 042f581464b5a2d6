"""The private-address rule, as a function. Nothing here opens a socket."""

from ipaddress import IPv6Address, ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.gateway.addresses import Listed, is_public
from events.errors import BadInput

NOT_PUBLIC = """
127.0.0.1 127.9.9.9 0.0.0.0 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 169.254.0.7 100.64.0.1 198.18.0.1
192.0.0.9 168.63.129.16 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fc00::1 fd00::7 fec0::1 ff02::1 ff0e::1
::10.0.0.1 64:ff9b:1::1 2001::1
""".split()  # noqa: SIM905


def elsewhere(address):
    return False


@pytest.mark.parametrize("text", NOT_PUBLIC)
def test_loopback_private_and_link_local_addresses_are_refused(text):
    assert not Listed.of([]).permits("innocent.example", 443, ip_address(text), elsewhere)


@pytest.mark.parametrize("text", ["151.101.0.223", "172.32.0.1", "2a04:4e42::223"])
def test_a_public_address_passes_unless_it_is_this_machines(text):
    assert Listed.of([]).permits("a.example", 443, ip_address(text), elsewhere)
    assert not Listed.of([]).permits("a.example", 443, ip_address(text), lambda _: True)


@given(st.ip_addresses(v=4))
def test_an_address_is_judged_alike_in_each_of_its_ipv6_disguises(address):
    for prefix, shift in (("::ffff:0:0", 0), ("64:ff9b::", 0), ("2002::", 80)):
        assert is_public(IPv6Address(int(IPv6Address(prefix)) | int(address) << shift)) == is_public(address)


@pytest.mark.parametrize(
    ("host", "port", "address", "passes"),
    [
        ("mirror.lab", 80, "10.9.0.1", True),
        ("evil.mirror.lab", 80, "10.9.0.1", False),
        ("any.example", 22, "10.2.3.4", True),
        ("any.example", 22, "::ffff:10.2.3.4", True),
        ("any.example", 22, "10.3.0.1", False),
        ("cache.lab", 8080, "10.9.0.1", True),
        ("cache.lab", 22, "10.9.0.1", False),
        ("x", 81, "fd00::1", True),
        ("x", 82, "fd00::1", False),
    ],
)
def test_the_user_may_list_hosts_ranges_and_ports(host, port, address, passes):
    listed = Listed.of([" Mirror.Lab.", "10.2.0.0/16", "cache.lab:8080", "[fd00::1]:81"])
    assert listed.permits(host, port, ip_address(address), elsewhere) == passes


@pytest.mark.parametrize("entry", ["", "https://mirror.lab/simple", "*.lab", "10.0.0.0/99"])
def test_an_entry_that_could_match_nothing_is_an_error(entry):
    with pytest.raises(BadInput, match=r"sandbox\.allow_hosts"):
        Listed.of([entry])

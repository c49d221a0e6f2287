#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: one-thread batch=calls
"""Port spaces, reuseaddr, afonly and the choice of a device."""

from errno import EADDRINUSE, EADDRNOTAVAIL, EALREADY, EINVAL, ENODEV

from lib.cmtest.hosts import PORT, SERVICE
from lib.cmtest.ids import request
from lib.cmtest.interfaces import run_through_both
from lib.cmtest.lab import (
    CLIENT_IP,
    SERVER_IP,
    SERVER_IP6,
    equal,
    fails,
    has,
    on,
    read,
    shell,
    write,
)
from lib.cmtest.values import NODE_IB_CA, NODE_RNIC, CmEvent, IpAddress, PortSpace

ANY, ANY6 = IpAddress("0.0.0.0", PORT), IpAddress("::", PORT)
SERVICE6 = IpAddress(SERVER_IP6, PORT)


def bound(cm, address, host="server", space=PortSpace.TCP, **options):
    new = cm.id(host, space)
    for name, value in options.items():
        new.set_option(name, value)
    new.bind(address)
    return new


def reaches(cm, address, listener):
    client = cm.id("client").resolve(address)
    has(request(listener, client).id.query(), source=address)


def is_rejected(cm, address):
    client = cm.id("client").resolve(address)
    client.connect()
    client.expect(CmEvent.REJECTED, None)


def a_port_has_one_owner_until_it_is_destroyed(cm):
    owner = bound(cm, SERVICE)
    with fails(EADDRINUSE):
        bound(cm, SERVICE)
    with fails(EADDRNOTAVAIL):
        bound(cm, ANY)
    owner.destroy()
    bound(cm, ANY)
    with fails(EADDRNOTAVAIL):
        bound(cm, SERVICE)


def port_spaces_and_namespaces_are_apart(cm):
    for host in "server", "client", "here":
        for space in PortSpace:
            bound(cm, ANY, host, space)
            with fails(EADDRNOTAVAIL):
                bound(cm, ANY, host, space)


def a_foreign_address_is_refused_and_leaves_the_id_usable(cm):
    listener = cm.id("server")
    with fails(EADDRNOTAVAIL):
        listener.bind(IpAddress(CLIENT_IP, PORT))
    reaches(cm, SERVICE, listener.serve(SERVICE))


def reuseaddr_shares_a_port_when_all_ask_for_it(cm):
    bound(cm, SERVICE, reuseaddr=1)
    second = bound(cm, SERVICE, reuseaddr=1)
    with fails(EADDRINUSE):
        bound(cm, SERVICE)
    with fails(EINVAL):
        second.set_option("reuseaddr", 0)


def a_listener_never_shares_its_port(cm):
    listener, other = (bound(cm, SERVICE, reuseaddr=1) for _ in range(2))
    with fails(EADDRINUSE):
        listener.listen()
    other.destroy()
    listener.listen()
    with fails(EADDRINUSE):
        bound(cm, SERVICE, reuseaddr=1)
    with fails(EINVAL):
        listener.set_option("reuseaddr", 1)
    reaches(cm, SERVICE, listener)


def an_ipv6_wildcard_takes_both_families(cm):
    listener = cm.id("server").serve(ANY6)
    with fails(EADDRNOTAVAIL):
        bound(cm, ANY)
    reaches(cm, SERVICE, listener)
    reaches(cm, SERVICE6, listener)
    with fails(EINVAL):
        listener.set_option("afonly", 1)


def afonly_leaves_the_other_family_its_own_listener(cm):
    six = bound(cm, ANY6, afonly=1)
    six.listen()
    is_rejected(cm, SERVICE)
    four = cm.id("server").serve(ANY)
    reaches(cm, SERVICE, four)
    reaches(cm, SERVICE6, six)
    six.destroy()
    is_rejected(cm, SERVICE6)


def afonly_defaults_to_the_namespaces_bindv6only(cm):
    with on("server"):
        write("/proc/sys/net/ipv6/bindv6only", 1)
        try:
            bound(cm, ANY6)
        finally:
            write("/proc/sys/net/ipv6/bindv6only", 0)
    bound(cm, ANY)


def ephemeral_ports_come_from_the_range_and_run_out(cm):
    setting = "/proc/sys/net/ipv4/ip_local_port_range"
    with on("server"):
        usual = read(setting)
        write(setting, "5000 5007")
        try:
            ports = {bound(cm, IpAddress(SERVER_IP)).query().source.port for _ in range(8)}
            with fails(EADDRNOTAVAIL):
                bound(cm, IpAddress(SERVER_IP))
        finally:
            write(setting, usual)
    equal(ports, set(range(5000, 5008)))


def listen_alone_binds_an_ipv4_wildcard(cm):
    listener = cm.id("server")
    listener.listen()
    source = listener.query().source
    equal(source.host, ANY.host)
    reaches(cm, IpAddress(SERVER_IP, source.port), listener)


def restricted(cm, host, node_type):
    new = cm.id(host)
    new.restrict_node_type(node_type)
    return new


def a_node_type_must_be_known_and_come_before_the_address(cm):
    with fails(EINVAL):
        restricted(cm, "server", 2)
    with fails(EALREADY):
        bound(cm, ANY).restrict_node_type(NODE_IB_CA)


def a_node_type_rules_out_other_devices(cm):
    with fails(ENODEV):
        restricted(cm, "server", NODE_RNIC).bind(SERVICE)
    client = restricted(cm, "client", NODE_RNIC)
    client.resolve_addr(SERVICE)
    client.expect(CmEvent.ADDR_ERROR, -ENODEV)
    restricted(cm, "server", NODE_RNIC).serve(ANY)
    is_rejected(cm, SERVICE)


def a_node_type_chooses_between_two_devices_on_one_netdev(cm):
    listener = restricted(cm, "server", NODE_IB_CA).serve(ANY)
    shell("add_device server siw siw_server eth0")
    equal(shell("on server ss -Hltn"), "")
    reaches(cm, SERVICE, listener)
    for node_type, device in (NODE_RNIC, "siw_server"), (NODE_IB_CA, "rxe_server"):
        chooser = restricted(cm, "server", node_type)
        chooser.bind(IpAddress(SERVER_IP))
        has(chooser.query(), device=device)


EITHER = [
    a_port_has_one_owner_until_it_is_destroyed,
    port_spaces_and_namespaces_are_apart,
    a_foreign_address_is_refused_and_leaves_the_id_usable,
    reuseaddr_shares_a_port_when_all_ask_for_it,
    a_listener_never_shares_its_port,
    an_ipv6_wildcard_takes_both_families,
    afonly_leaves_the_other_family_its_own_listener,
    afonly_defaults_to_the_namespaces_bindv6only,
    ephemeral_ports_come_from_the_range_and_run_out,
    listen_alone_binds_an_ipv4_wildcard,
]
KERNEL = [
    a_node_type_must_be_known_and_come_before_the_address,
    a_node_type_rules_out_other_devices,
    a_node_type_chooses_between_two_devices_on_one_netdev,
]

run_through_both("rxe", EITHER, KERNEL)

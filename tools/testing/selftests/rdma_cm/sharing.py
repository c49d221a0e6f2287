#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: icount timeout=60 batch=counted
"""Connections made together share answers and address handles. None may get a wrong one."""

import fcntl
import socket
import struct
import time
from contextlib import contextmanager
from errno import EHOSTUNREACH, ETIMEDOUT

from lib.cmtest import fabric
from lib.cmtest.hosts import NOBODY, OTHER_MAC, PORT, SERVICE, member
from lib.cmtest.ids import request
from lib.cmtest.lab import CLIENT_IP, SERVER_IP, SERVER_IP6, Ktap, equal, fails, igmp_users, is_rust, on, shell
from lib.cmtest.mads import PATH_RECORD
from lib.cmtest.probe import Probe
from lib.cmtest.values import CmEvent, IpAddress
from lib.cmtest.wire import Wire

# How long an answer may be shared. Running `ip` would take longer, so the changes are ioctls.
FRESH = 0.020
SIOCADDRT, SIOCDELRT, SIOCDARP, SIOCSARP = 0x890B, 0x890C, 0x8953, 0x8955
REJECTING_HOST_ROUTE = 0x205
PERMANENT_NEIGHBOUR = 0x06
TOS_IN_FRAME = 15
UNREACHABLE, LO = 7, 1


def ioctl(family, command, argument):
    with on("client"), socket.socket(family, socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, command, argument)


def sockaddr(ip):
    return struct.pack("H2x4s8x", socket.AF_INET, socket.inet_aton(ip))


def change_neighbour(command, ip, mac="00:00:00:00:00:00"):
    link = struct.pack("H14s", 1, bytes.fromhex(mac.replace(":", "")))
    ioctl(socket.AF_INET, command, struct.pack("16s16si16x16s", sockaddr(ip), link, PERMANENT_NEIGHBOUR, b"eth0"))


def change_route(command, ip, interface=LO):
    if ":" in ip:
        route = struct.pack(
            "16s32xIHHILIi",
            socket.inet_pton(socket.AF_INET6, ip),
            UNREACHABLE,
            128,
            0,
            1,
            0,
            REJECTING_HOST_ROUTE,
            interface,
        )
        ioctl(socket.AF_INET6, command, route)
    else:
        ioctl(socket.AF_INET, command, struct.pack("8x16s32xH62x", sockaddr(ip), REJECTING_HOST_ROUTE))


@contextmanager
def just_after_resolving(cm, address):
    cm.id("client").resolve(address)
    time.sleep(2 * FRESH)
    start = time.monotonic()
    cm.id("client").resolve(address)
    yield cm.id("client")
    assert time.monotonic() - start < FRESH, "too slow to meet a shared answer"


def each_id_keeps_its_own_port(cm):
    with just_after_resolving(cm, SERVICE) as later:
        later.bind(IpAddress("0.0.0.0", 4242))
        later.resolve(IpAddress(SERVER_IP, PORT + 1))
    equal(
        (later.query().source, later.query().destination), (IpAddress(CLIENT_IP, 4242), IpAddress(SERVER_IP, PORT + 1))
    )


def a_new_route_counts_at_once(cm):
    for ip in SERVER_IP, SERVER_IP6:
        with just_after_resolving(cm, IpAddress(ip, PORT)) as later:
            change_route(SIOCADDRT, ip)
            with fails(EHOSTUNREACH):
                later.resolve_addr(IpAddress(ip, PORT))
        change_route(SIOCDELRT, ip)


def a_deleted_ipv6_route_counts_at_once(cm):
    shell(
        f"ip -n client route add unreachable {SERVER_IP6} metric 2; ip -n client route add {SERVER_IP6} dev eth0 metric 1"
    )
    with just_after_resolving(cm, IpAddress(SERVER_IP6, PORT)) as later:
        change_route(SIOCDELRT, SERVER_IP6, interface=0)
        with fails(EHOSTUNREACH):
            later.resolve_addr(IpAddress(SERVER_IP6, PORT))
    shell(f"ip -n client route delete {SERVER_IP6} metric 2")


def a_neighbours_new_mac_counts_at_once(cm):
    change_neighbour(SIOCSARP, NOBODY.host, "02:00:00:00:00:98")
    with just_after_resolving(cm, NOBODY) as later:
        change_neighbour(SIOCSARP, NOBODY.host, OTHER_MAC)
        later.resolve(NOBODY)
    equal(later.query().path.dmac.hex(":"), OTHER_MAC)


def a_deleted_neighbour_is_looked_for_again(cm):
    change_neighbour(SIOCSARP, NOBODY.host, OTHER_MAC)
    with just_after_resolving(cm, NOBODY) as later:
        change_neighbour(SIOCDARP, NOBODY.host)
        later.resolve_addr(NOBODY, timeout_ms=100)
    later.expect(CmEvent.ADDR_ERROR, -ETIMEDOUT)


def each_connection_keeps_its_own_type_of_service(cm):
    listener = cm.id("server").serve(SERVICE)
    with Wire("client") as wire:
        for kind in 0x20, 0x40, 0x20, 0:
            client = cm.id("client")
            client.set_option("service_type", kind)
            request(listener, client.resolve(SERVICE))
            frames = iter(lambda: wire.socket.recv(2048), b"")
            equal(next(frame for frame in frames if frame.startswith(wire.ethernet))[TOS_IN_FRAME], kind)


def leaving_one_group_of_many_keeps_the_rest(cm):
    joiner, groups = member(cm), [f"239.1.2.{number}" for number in (3, 1, 2)]
    for group in groups:
        joiner.join(IpAddress(group))
        joiner.expect(CmEvent.MULTICAST_JOIN)
    joiner.leave(IpAddress(groups[2]))
    equal([igmp_users("client", group) for group in groups], [1, 1, 0])


def a_path_serves_only_the_same_question_and_only_briefly(cm):
    def route_ends_in(kind, port=PORT, service_type=0):
        client = cm.id("client")
        client.set_option("service_type", service_type)
        client.resolve_addr(IpAddress(SERVER_IP, port))
        client.expect(CmEvent.ADDR_RESOLVED)
        client.resolve_route(timeout_ms=500)
        client.expect(kind, None)

    same = CmEvent.ROUTE_RESOLVED if is_rust("rdma_cm") else CmEvent.ROUTE_ERROR
    for pause, kind, changes in (
        (0, same, {}),
        (FRESH, CmEvent.ROUTE_ERROR, {}),
        (0, CmEvent.ROUTE_ERROR, {"port": PORT + 32}),
        (0, CmEvent.ROUTE_ERROR, {"service_type": 0x20}),
    ):
        with just_after_resolving(cm, SERVICE):
            pass
        with fabric.losing(PATH_RECORD):
            time.sleep(pause)
            route_ends_in(kind, **changes)


shell("two_hosts rxe")
ktap = Ktap()
ktap.run(
    [
        each_id_keeps_its_own_port,
        a_new_route_counts_at_once,
        a_deleted_ipv6_route_counts_at_once,
        a_neighbours_new_mac_counts_at_once,
        a_deleted_neighbour_is_looked_for_again,
        each_connection_keeps_its_own_type_of_service,
        leaving_one_group_of_many_keeps_the_rest,
    ],
    Probe,
)
fabric.shell("remove_hosts; ib_fabric; ipoib_hosts")
ktap.run([a_path_serves_only_the_same_question_and_only_briefly], Probe)
ktap.finish()

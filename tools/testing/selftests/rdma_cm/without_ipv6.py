#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: icount append=ipv6.disable=1 timeout=120 cost=10
"""A kernel that was booted without IPv6 has none of its tables. Nothing may look in them."""

import os
from errno import EADDRNOTAVAIL, EAFNOSUPPORT

from lib.cmtest.admin import counting
from lib.cmtest.hosts import PORT, connection, pair
from lib.cmtest.ids import request
from lib.cmtest.lab import CLIENT_IP6, SERVER_IP6, Ktap, equal, fails, has, shell
from lib.cmtest.mads import REQ
from lib.cmtest.probe import Probe
from lib.cmtest.values import CmEvent, IpAddress, gid
from lib.cmtest.wire import Wire

COMM_ID, QPN, IP_HEADER = 24, 56, 164


def ipv4_connects_and_disconnects(cm):
    server, client = connection(cm)
    client.disconnect()
    server.expect(CmEvent.DISCONNECTED)


def an_ipv6_address_is_an_error(cm):
    with fails(EADDRNOTAVAIL):
        cm.id("server").bind(IpAddress(SERVER_IP6, PORT))
    with fails(EAFNOSUPPORT):
        cm.id("client").resolve_addr(IpAddress(SERVER_IP6, PORT))


def a_request_with_an_ipv6_header_is_rejected(cm):
    listener, client = pair(cm)
    with Wire("client") as wire, counting("rdma_cm") as counted:
        request(listener, client)
        req = bytearray(wire.sent(REQ)[0])
        req[COMM_ID] ^= 1
        req[QPN] ^= 1
        req[IP_HEADER + 1] = 6 << 4
        req[IP_HEADER + 4 : IP_HEADER + 36] = gid(CLIENT_IP6) + gid(SERVER_IP6)
        wire.send(bytes(req))
        equal(listener.poll(1), None)
    has(counted, rejected_no_route=1)


assert not os.path.exists("/proc/net/if_inet6")
shell("""configure_netdev() { ip link set "$1" up; ip address add "192.0.2.$2/24" dev "$1"; }
    two_hosts rxe""")
ktap = Ktap()
ktap.run([ipv4_connects_and_disconnects, an_ipv6_address_is_an_error, a_request_with_an_ipv6_header_is_rejected], Probe)
ktap.finish()

#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: one-thread timeout=120 batch=calls
"""RoCE v1, on simulated adapters that have GIDs of both versions."""

from contextlib import contextmanager
from errno import ENODEV

from lib.cmtest.admin import port_directory, table, tuned
from lib.cmtest.beside_c import run_beside_c
from lib.cmtest.fabric import CLIENT, SERVER, Wire, gid_table, qp, shell
from lib.cmtest.ids import establish, request
from lib.cmtest.lab import (
    CLIENT_IP,
    CLIENT_IP6,
    SERVER_IP,
    SERVER_IP6,
    equal,
    fails,
    has,
    igmp_users,
    is_rust,
    read,
    wait_for,
)
from lib.cmtest.mads import CM, DREQ, REJ, REP, REQ, RTU, Message
from lib.cmtest.probe import Probe
from lib.cmtest.ucma import Ucma
from lib.cmtest.values import (
    DEFAULT_QKEY,
    REJ_CONSUMER,
    REJ_INVALID_SERVICE_ID,
    CmEvent,
    IpAddress,
    PortSpace,
    QpState,
    gid,
)

V1, V2 = "IB/RoCE v1", "RoCE v2"
# enum sa_path_rec_type and enum ib_gid_type agree.
TYPE = {V1: 1, V2: 2}
HOP_LIMIT = 64
PORT, CLIENT_PORT = 7000, 7001
IPV4 = IpAddress(SERVER_IP, PORT), IpAddress(CLIENT_IP, CLIENT_PORT)
IPV6 = IpAddress(SERVER_IP6, PORT), IpAddress(CLIENT_IP6, CLIENT_PORT)
# On v1, ib_core takes a link-local peer's MAC address from its GID.
LINK_LOCAL = IpAddress("fe80::ff:fe00:1", PORT, 101), IpAddress("fe80::ff:fe00:2", CLIENT_PORT, 102)
FAR_AWAY = IpAddress("203.0.113.1", PORT)
# The client's address that takes the last entry of its GID table.
V1_ONLY = "192.0.2.13"

DREP = Message(CM, 0x16, "local_id:32 remote_id:32 data:1792")
SIDR_REQ = Message(CM, 0x17, "local_id:32 pkey:16 _:16 service_id:64 data:1728")
SIDR_REP = Message(CM, 0x18, "remote_id:32 status:8 info_length:8 _:16 qpn:24 _:8 service_id:64 qkey:32")


@contextmanager
def v1():
    with tuned(SERVER.device, default_roce_mode=V1), tuned(CLIENT.device, default_roce_mode=V1):
        yield


def pair(cm, ends=IPV4, space=PortSpace.TCP):
    service, source = ends
    listener = cm.id("server", space).serve(service)
    return listener, cm.id("client", space).resolve(service._replace(scope=source.scope), source)


def sent(wire, message, port, ends=IPV4):
    """The next such MAD from `port`, which must go from its v1 GID to the other port."""
    own, peer, peer_port = (*ends, CLIENT) if port is SERVER else (*reversed(ends), SERVER)
    mad = wire.take(message, adapter=port.adapter)
    has(mad, dgid=int.from_bytes(gid(peer.host)), dmac=int.from_bytes(peer_port.mac))
    equal(gid_table(port)[mad.sgid_index], (gid(own.host), V1))
    return mad


def resolve(cm, ends, version, path_version=None):
    client = cm.id("client").resolve(*ends)
    seen = client.query()
    client.destroy()
    has(seen.sgid_attr, gid_type=TYPE[version])
    has(seen.path, dgid=gid(ends[0].host), sgid=gid(ends[1].host), dmac=SERVER.mac)
    has(seen.path, rec_type=TYPE[path_version or version], hop_limit=HOP_LIMIT)
    return seen


def the_default_is_v2(cm):
    with port_directory(CLIENT.device) as port:
        equal(read(f"{port}/default_roce_mode"), V2)
    for ends in IPV4, IPV6:
        yield resolve(cm, ends, V2)


def resolves_v1_addresses_and_routes(cm):
    with v1():
        for ends in IPV4, IPV6:
            yield resolve(cm, ends, V1)


def a_path_through_a_gateway_is_v2(cm):
    with v1():
        yield resolve(cm, (FAR_AWAY, IPV4[1]), V1, path_version=V2)


def converse(cm, ends):
    """Connects and disconnects, and yields what both ends are told and send on the way."""
    wire = Wire()
    listener, client = pair(cm, ends)
    event = request(listener, client, b"hello", responder_resources=2, initiator_depth=3)
    server = event.id
    server.accept(b"welcome", responder_resources=3, initiator_depth=2)
    response = client.expect(CmEvent.CONNECT_RESPONSE)
    equal((event.data.rstrip(b"\0"), response.data.rstrip(b"\0")), (b"hello", b"welcome"))
    client.establish()
    server.expect(CmEvent.ESTABLISHED)
    yield from (event, response, client.query(), server.query())

    for end, port, own, peer in (server, SERVER, *ends), (client, CLIENT, *reversed(ends)):
        way = end.init_qp_attr(QpState.RTR).ah
        has(way, is_global=1, dgid=gid(peer.host))
        equal(gid_table(port)[way.sgid_index], (gid(own.host), V1))
        yield from (end.init_qp_attr(state) for state in (QpState.INIT, QpState.RTR, QpState.RTS))

    client.disconnect()
    server.expect(CmEvent.DISCONNECTED)
    server.disconnect()
    client.expect(CmEvent.DISCONNECTED)
    for message, port in (REQ, CLIENT), (REP, SERVER), (RTU, CLIENT), (DREQ, CLIENT), (DREP, SERVER):
        yield sent(wire, message, port, ends)


def connects_by_ipv4(cm):
    with v1():
        yield from converse(cm, IPV4)


def connects_by_ipv6(cm):
    with v1():
        yield from converse(cm, IPV6)


def connects_by_link_local_address(cm):
    with v1():
        yield from converse(cm, LINK_LOCAL)


def a_server_whose_default_is_v2_answers_in_v1(cm):
    with tuned(CLIENT.device, default_roce_mode=V1):
        for seen in converse(cm, IPV4):
            if seen.get("device") == SERVER.device:
                # C's id names a GID of the port's default version, not the one that its packets use.
                has(seen.pop("sgid_attr"), gid_type=TYPE[V1 if is_rust("rdma_cm") else V2])
            yield seen


def attached_qps_reach_rts(cm):
    with v1():
        listener, client = pair(cm)
        server = establish(listener, client, real_qps=True)
    ours, theirs = qp(CLIENT, client.qp_num), qp(SERVER, server.qp_num)
    for end, port, peer, peer_port in (ours, CLIENT, theirs, SERVER), (theirs, SERVER, ours, CLIENT):
        has(end, qp_state=QpState.RTS, dmac=int.from_bytes(peer_port.mac), dest_qp_num=peer.qpn, rq_psn=peer.sq_psn)
        equal(gid_table(port)[end.sgid_index][1], V1)
        yield end


def the_consumer_rejects(cm):
    wire = Wire()
    with v1():
        listener, client = pair(cm)
        request(listener, client).id.reject(b"busy")
        event = client.expect(CmEvent.REJECTED, REJ_CONSUMER)
    equal(event.data.rstrip(b"\0"), b"busy")
    yield from (event, sent(wire, REJ, SERVER))


def nothing_listens(cm):
    wire = Wire()
    with v1():
        client = cm.id("client")
        client.set_option("service_type", 0x6B)
        client.resolve(*IPV4).connect()
        yield client.expect(CmEvent.REJECTED, REJ_INVALID_SERVICE_ID)
    # A GRH has no ECN bits, so the whole class comes back.
    answer = sent(wire, REJ, SERVER)
    has(answer, traffic_class=0x6B)
    yield answer


def sidr(cm):
    for ends in IPV4, IPV6:
        wire = Wire()
        with v1():
            listener, client = pair(cm, ends, PortSpace.UDP)
            event = request(listener, client, b"hello")
            event.id.accept(b"me", qp_num=0x4242)
            answer = client.expect(CmEvent.ESTABLISHED)
        has(answer, qp_num=0x4242, qkey=DEFAULT_QKEY)
        has(answer.ah, is_global=1, dgid=gid(ends[0].host))
        equal(gid_table(CLIENT)[answer.ah.sgid_index], (gid(ends[1].host), V1))
        yield from (event, answer, sent(wire, SIDR_REQ, CLIENT, ends), sent(wire, SIDR_REP, SERVER, ends))
        for end in event.id, listener, client:
            end.destroy()


def joins_groups_without_igmp(cm):
    for source, group, mgid in (CLIENT_IP, "239.1.2.3", "ff0e::ffff:239.1.2.3"), (CLIENT_IP6, "ff05::3", "ff05::3"):
        with v1():
            member = cm.id("client", PortSpace.UDP)
            member.bind(IpAddress(source))
            member.join(IpAddress(group), context=5)
            event = member.expect(CmEvent.MULTICAST_JOIN)
        has(event, qp_num=0xFFFFFF, qkey=DEFAULT_QKEY, context=5)
        has(event.ah, is_global=1, dgid=gid(mgid), hop_limit=1)
        equal(gid_table(CLIENT)[event.ah.sgid_index], (gid(source), V1))
        equal(igmp_users("client", group), 0)
        member.leave(IpAddress(group))
        yield event


def an_address_with_only_a_v1_gid_needs_v1(cm):
    equal([kind for entry, kind in gid_table(CLIENT).values() if entry == gid(V1_ONLY)], [V1])
    ends = IPV4[0], IpAddress(V1_ONLY, CLIENT_PORT)
    with fails(ENODEV):
        cm.id("client").resolve_addr(*ends)
    # The C module keeps no records.
    if is_rust("rdma_cm"):
        has(table("rdma_cm", "failures")[-1], cause="no GID of the chosen RoCE version has that address")
    with v1():
        yield from converse(cm, ends)


shell(f"""
    roce_hosts
    ip -n server address add {LINK_LOCAL[0].host}/64 dev eth0 nodad
    ip -n client address add {LINK_LOCAL[1].host}/64 dev eth0 nodad
    ip -n client route add {FAR_AWAY.host} via {SERVER_IP}
    for address in 192.0.2.10 192.0.2.11 192.0.2.12 {V1_ONLY}; do ip -n client address add $address/24 dev eth0; done
    # A neighbour on a veth can answer before ib_core listens for it, which then waits out its timeout.
    for address in {CLIENT_IP} {CLIENT_IP6} {V1_ONLY} {LINK_LOCAL[1].host}%eth0; do on server ping -c 1 $address; done
    for address in {SERVER_IP} {SERVER_IP6} {LINK_LOCAL[0].host}%eth0; do on client ping -c 1 $address; done
""")
wait_for(lambda: (gid(V1_ONLY), V1) in gid_table(CLIENT).values())

ON_BOTH = [connects_by_ipv4, sidr, joins_groups_without_igmp]
IN_THE_KERNEL = [
    the_default_is_v2,
    resolves_v1_addresses_and_routes,
    a_path_through_a_gateway_is_v2,
    connects_by_ipv6,
    connects_by_link_local_address,
    a_server_whose_default_is_v2_answers_in_v1,
    attached_qps_reach_rts,
    the_consumer_rejects,
    nothing_listens,
    an_address_with_only_a_v1_gid_needs_v1,
]
run_beside_c([(case, Probe) for case in IN_THE_KERNEL + ON_BOTH] + [(case, Ucma) for case in ON_BOTH], fabric="")

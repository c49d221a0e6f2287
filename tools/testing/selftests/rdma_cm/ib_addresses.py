#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: one-thread timeout=180 batch=calls
"""rdma_cm on the simulated InfiniBand fabric, with opensm as the SA."""

from errno import EINVAL, ENODATA, ENODEV

from lib.cmtest.beside_c import run_beside_c
from lib.cmtest.fabric import (
    BROADCAST_QKEY,
    CHILD_BROADCAST_QKEY,
    CHILD_CLIENT_IP,
    CHILD_PKEY,
    CHILD_SERVER_IP,
    CLIENT,
    SERVER,
    Wire,
    control,
    losing,
    path,
    qp,
    register_service,
)
from lib.cmtest.ids import establish, request
from lib.cmtest.lab import CLIENT_IP, SERVER_IP, SERVER_IP6, equal, fails, has
from lib.cmtest.mads import MEMBER_RECORD, PATH_RECORD, REQ, RTU
from lib.cmtest.probe import Probe
from lib.cmtest.ucma import Ucma
from lib.cmtest.values import (
    DEFAULT_QKEY,
    REJ_CONSUMER,
    CmEvent,
    IbAddress,
    IpAddress,
    PortSpace,
    QpState,
    QpType,
    gid,
)

PORT, CLIENT_PORT = 7000, 7001
STATES = QpState.INIT, QpState.RTR, QpState.RTS
SERVER_AF_IB = IbAddress.with_port(SERVER.host, PORT)
CLIENT_AF_IB = IbAddress.with_port(CLIENT.host, CLIENT_PORT)
SA_DELETE = 0x15
# With AF_IB, private data that does not begin with two zero bytes is taken for an IP header.
GREETING = b"\0\0hello"


def attributes_of(*ends):
    return [end.init_qp_attr(state) for end in ends for state in STATES]


def converse(listener, client, client_port=CLIENT, pkey_index=0):
    """Connects and disconnects, and yields what both ends are told on the way."""
    yield client.query()
    event = request(listener, client, GREETING, responder_resources=2, initiator_depth=3)
    server = event.id
    yield from (event, server.query())
    server.accept(b"welcome", responder_resources=3, initiator_depth=2)
    response = client.expect(CmEvent.CONNECT_RESPONSE)
    equal(response.data.rstrip(b"\0"), b"welcome")
    client.establish()
    server.expect(CmEvent.ESTABLISHED)

    for end, peer, peer_port in (client, server, SERVER), (server, client, client_port):
        has(end.init_qp_attr(QpState.INIT), pkey_index=pkey_index)
        receiving = end.init_qp_attr(QpState.RTR)
        has(receiving, dest_qp_num=peer.qp_num, rq_psn=peer.init_qp_attr(QpState.RTS).sq_psn)
        has(receiving.ah, dlid=peer_port.lid, is_global=0)
    yield from (response, *attributes_of(client, server))

    client.disconnect()
    server.expect(CmEvent.DISCONNECTED)
    server.disconnect()
    client.expect(CmEvent.DISCONNECTED)


def ip_pair(cm, host=SERVER_IP, space=PortSpace.TCP, qp_type=None):
    address = IpAddress(host, PORT)
    source = IpAddress("::" if ":" in host else "0.0.0.0", CLIENT_PORT)
    listener = cm.id("server", space, qp_type).serve(address)
    return listener, cm.id("client", space, qp_type).resolve(address, source)


def connects_by_ipoib_address(cm):
    wire = Wire()
    listener, client = ip_pair(cm)
    has(client.query().path, dgid=SERVER.gid, sgid=CLIENT.gid, dlid=SERVER.lid, pkey=0xFFFF)
    yield from converse(listener, client)
    yield wire.take(REQ)


def connects_by_ipv6_address(cm):
    yield from converse(*ip_pair(cm, SERVER_IP6))


def connects_by_af_ib(cm):
    listener = cm.id(space=PortSpace.IB).serve(SERVER_AF_IB)
    yield from converse(listener, cm.id(space=PortSpace.IB).resolve(SERVER_AF_IB, CLIENT_AF_IB))


def connects_to_an_af_ib_wildcard_in_the_tcp_space(cm):
    listener = cm.id().serve(IbAddress.with_port("::", PORT, PortSpace.TCP))
    ends = (IbAddress.with_port(end.host, end.port, PortSpace.TCP) for end in (SERVER_AF_IB, CLIENT_AF_IB))
    yield from converse(listener, cm.id().resolve(*ends))


def af_ib_finds_its_own_source(cm):
    client = cm.id(space=PortSpace.IB).resolve(SERVER_AF_IB)
    has(client.query(), sgid=SERVER.gid, dgid=SERVER.gid)
    yield client.query().path
    for nowhere in SERVER_AF_IB._replace(host="fec0::1"), SERVER_AF_IB._replace(pkey=0x8123):
        with fails(ENODEV):
            cm.id(space=PortSpace.IB).resolve_addr(nowhere)


def connects_in_the_ib_space_by_ip_address(cm):
    yield from converse(*ip_pair(cm, space=PortSpace.IB))


def connects_to_its_own_ipoib_address(cm):
    listener = cm.id("server").serve(IpAddress(SERVER_IP, PORT))
    client = cm.id("server").resolve(IpAddress(SERVER_IP, PORT), IpAddress(SERVER_IP, CLIENT_PORT))
    yield from converse(listener, client, client_port=SERVER)


def connects_to_the_af_ib_loopback_address(cm):
    listener = cm.id(space=PortSpace.IB).serve(SERVER_AF_IB._replace(host="::"))
    ends = SERVER_AF_IB._replace(host="::1"), CLIENT_AF_IB._replace(host="::")
    yield from converse(listener, cm.id(space=PortSpace.IB).resolve(*ends), client_port=SERVER)


def the_ip_loopback_address_resolves_to_the_first_port(cm):
    client = cm.id().resolve(IpAddress("127.0.0.1", PORT), IpAddress("0.0.0.0", CLIENT_PORT))
    has(client.query().path, slid=SERVER.lid, dlid=SERVER.lid)
    yield client.query()


def uc_and_xrc_connect(cm):
    for step, (ours, theirs) in enumerate([(QpType.UC, QpType.UC), (QpType.XRC_INI, QpType.XRC_TGT)]):
        address = IpAddress(SERVER_IP, PORT + step)
        listener = cm.id("server", PortSpace.IB, theirs).serve(address)
        client = cm.id("client", PortSpace.IB, ours).resolve(address)
        server = establish(listener, client)
        has(client.init_qp_attr(QpState.RTR), dest_qp_num=server.qp_num)
        yield from attributes_of(client, server)


def attached_qps_reach_rts_and_then_error(cm):
    listener, client = ip_pair(cm)
    server = establish(listener, client, real_qps=True)
    ours, theirs = qp(CLIENT, client.qp_num), qp(SERVER, server.qp_num)
    has(ours, qp_state=QpState.RTS, dlid=SERVER.lid, dest_qp_num=theirs.qpn, rq_psn=theirs.sq_psn)
    has(theirs, qp_state=QpState.RTS, dlid=CLIENT.lid, dest_qp_num=ours.qpn, rq_psn=ours.sq_psn)
    client.disconnect()
    has(qp(CLIENT, client.qp_num), qp_state=QpState.ERR)
    yield from (ours, theirs)


def comm_est_establishes_a_connection_whose_rtu_was_lost(cm):
    wire = Wire()
    listener, client = ip_pair(cm)
    client.create_qp()
    server = request(listener, client).id
    server.create_qp()
    with losing(RTU):
        server.accept()
        client.expect(CmEvent.ESTABLISHED)
        wire.take(RTU, lost=1)
        server.expect_nothing()
        control("comm_est", SERVER.adapter, server.qp_num)
        yield server.expect(CmEvent.ESTABLISHED)
    yield qp(SERVER, server.qp_num)


def the_path_query_carries_the_type_of_service(cm):
    for host, field in (SERVER_IP, "qos_class"), (SERVER_IP6, "traffic_class"):
        client = cm.id("client")
        client.set_option("service_type", 0x48)
        client.resolve_addr(IpAddress(host, PORT))
        client.expect(CmEvent.ADDR_RESOLVED)
        wire = Wire()
        with losing(PATH_RECORD):
            client.resolve_route()
            query = wire.take(PATH_RECORD, {"service_id": 0x0106_0000 | PORT}, adapter=CLIENT.adapter)
            client.destroy()
        has(query.body, dgid=SERVER.gid_number)
        equal(query.body[field], 0x48 if field == "qos_class" else 0)
        yield query


def a_path_that_the_sa_does_not_know_is_a_route_error(cm):
    client = cm.id(space=PortSpace.IB)
    client.resolve_addr(SERVER_AF_IB._replace(host="fe80::99"), CLIENT_AF_IB)
    client.expect(CmEvent.ADDR_RESOLVED)
    client.resolve_route()
    yield client.expect(CmEvent.ROUTE_ERROR, -EINVAL)


def a_path_that_the_caller_sets_needs_no_sa(cm):
    listener, client = cm.id(space=PortSpace.IB).serve(SERVER_AF_IB), cm.id(space=PortSpace.IB)
    chosen = path(dlid=SERVER.lid + 1, sl=4, mtu=2, hop_limit=5, flow_label=0x54321)
    with losing(PATH_RECORD):
        client.resolve_addr(SERVER_AF_IB, CLIENT_AF_IB)
        client.expect(CmEvent.ADDR_RESOLVED)
        client.set_ib_path(chosen)
        if isinstance(cm, Ucma):
            client.expect(CmEvent.ROUTE_RESOLVED)
        with fails(EINVAL):
            client.set_ib_path(chosen)
        server = establish(listener, client)
    for end in client, server:
        receiving = end.init_qp_attr(QpState.RTR)
        has(receiving, path_mtu=2)
        has(receiving.ah, sl=4, flow_label=0x54321, is_global=1)
    yield from attributes_of(client, server)


def resolves_a_service_and_connects_to_it(cm):
    service_id = SERVER_AF_IB.service_id
    register_service(service_id, b"archive")
    listener = cm.id(space=PortSpace.IB).serve(SERVER_AF_IB)
    for key in {"service_id": service_id}, {"name": b"archive"}:
        client = cm.id(space=PortSpace.IB)
        client.bind(CLIENT_AF_IB)
        client.resolve_ib_service(**key)
        client.expect(CmEvent.ADDRINFO_RESOLVED)
        (record,) = client.service_recs() if isinstance(cm, Ucma) else client.query().service_recs
        has(record, id=service_id, gid=SERVER.gid, name=b"archive")
        client.resolve_route()
        client.expect(CmEvent.ROUTE_RESOLVED)
        yield from converse(listener, client)
        client.destroy()


def an_unknown_service_is_an_error(cm):
    client = cm.id(space=PortSpace.IB)
    with fails(EINVAL):
        client.resolve_ib_service(name=b"nothing")
    client.bind(CLIENT_AF_IB)
    for _ in range(2):
        client.resolve_ib_service(name=b"nothing")
        yield client.expect(CmEvent.ADDRINFO_ERROR, -ENODATA)


def sidr(listener, client, qkey):
    event = request(listener, client, GREETING)
    event.id.accept(b"me", qp_num=0x4242)
    answer = client.expect(CmEvent.ESTABLISHED)
    has(answer, qp_num=0x4242, qkey=qkey)
    has(answer.ah, dlid=SERVER.lid, is_global=0)
    has(client.init_qp_attr(QpState.INIT), qkey=qkey)
    yield from (event, answer, client.init_qp_attr(QpState.INIT))


def sidr_in_the_udp_space(cm):
    yield from sidr(*ip_pair(cm, space=PortSpace.UDP), DEFAULT_QKEY)


def sidr_in_the_ipoib_space_has_the_qkey_of_the_broadcast_group(cm):
    yield from sidr(*ip_pair(cm, space=PortSpace.IPOIB), BROADCAST_QKEY)


def sidr_on_a_child_pkey(cm):
    yield from sidr(*ip_pair(cm, CHILD_SERVER_IP, PortSpace.IPOIB), CHILD_BROADCAST_QKEY)


def sidr_by_af_ib(cm):
    listener = cm.id("here", PortSpace.IB, QpType.UD).serve(SERVER_AF_IB)
    client = cm.id("here", PortSpace.IB, QpType.UD).resolve(SERVER_AF_IB, CLIENT_AF_IB)
    yield from sidr(listener, client, DEFAULT_QKEY)


def join_and_leave(member, source, group, mgid, qkey, send_only=False):
    wire = Wire()
    member.bind(source)
    member.join(group, send_only, context=5)
    event = member.expect(CmEvent.MULTICAST_JOIN)
    has(event, qp_num=0xFFFFFF, qkey=qkey, context=5)
    has(event.ah, dgid=gid(mgid), is_global=1)
    assert event.ah.pop("dlid") >= 0xC000
    ours = {"mgid": int.from_bytes(gid(mgid))}
    join = wire.take(MEMBER_RECORD, ours, adapter=CLIENT.adapter).body
    has(join, qkey=qkey, join_state=8 if send_only else 1)
    member.leave(group)
    has(wire.take(MEMBER_RECORD, ours, adapter=CLIENT.adapter).body, method=SA_DELETE)
    yield from (event, join)


def joins_an_ipoib_group_with_the_qkey_of_the_broadcast_group(cm):
    for source, mgid, qkey in (
        (CLIENT_IP, "ff12:401b:ffff::f01:203", BROADCAST_QKEY),
        (CHILD_CLIENT_IP, "ff12:401b:8001::f01:203", CHILD_BROADCAST_QKEY),
    ):
        member = cm.id("client", PortSpace.IPOIB)
        yield from join_and_leave(member, IpAddress(source), IpAddress("239.1.2.3"), mgid, qkey)


def joins_groups_in_the_udp_space(cm):
    for group, mgid, send_only in (
        ("239.1.2.4", "ff12:4001:ffff::f01:204", False),
        ("239.1.2.5", "ff12:4001:ffff::f01:205", True),
        ("ff0e::1:6", "ff12:6001:ffff::1:6", False),
        ("ff15:a01b:ffff::7", "ff15:a01b:ffff::7", False),
    ):
        member, source = cm.id("client", PortSpace.UDP), IpAddress(CLIENT_IP)
        yield from join_and_leave(member, source, IpAddress(group), mgid, DEFAULT_QKEY, send_only)


def a_join_that_the_sa_refuses_is_an_error(cm):
    member = cm.id("client", PortSpace.UDP)
    member.bind(IpAddress(CLIENT_IP))
    # The SA's own range of MGIDs has no link-local scope.
    member.join(IpAddress("ff12:a01b:ffff::8"))
    yield member.expect(CmEvent.MULTICAST_ERROR, -EINVAL)


def a_child_pkey_reaches_only_its_own_listener(cm):
    parent = cm.id("server").serve(IpAddress(SERVER_IP, PORT))
    early = cm.id("client").resolve(IpAddress(CHILD_SERVER_IP, PORT))
    early.connect()
    yield early.expect(CmEvent.REJECTED, REJ_CONSUMER)

    child, client = ip_pair(cm, CHILD_SERVER_IP)
    has(client.query().path, pkey=CHILD_PKEY)
    yield from converse(child, client, pkey_index=1)

    # Naming the address of another partition does not help.
    for address, pkey in (SERVER_IP, CHILD_PKEY), (CHILD_SERVER_IP, 0xFFFF):
        intruder = cm.id("client")
        intruder.resolve_addr(IpAddress(address, PORT))
        intruder.expect(CmEvent.ADDR_RESOLVED)
        intruder.set_ib_path(path(pkey=pkey))
        intruder.connect()
        yield intruder.expect(CmEvent.REJECTED, REJ_CONSUMER)
    parent.expect_nothing()
    child.expect_nothing()


ON_BOTH = [
    connects_by_ipoib_address,
    connects_by_af_ib,
    a_path_that_the_caller_sets_needs_no_sa,
    resolves_a_service_and_connects_to_it,
    sidr_by_af_ib,
    sidr_in_the_ipoib_space_has_the_qkey_of_the_broadcast_group,
    joins_an_ipoib_group_with_the_qkey_of_the_broadcast_group,
    uc_and_xrc_connect,
]
IN_THE_KERNEL = [
    connects_by_ipv6_address,
    connects_to_an_af_ib_wildcard_in_the_tcp_space,
    af_ib_finds_its_own_source,
    connects_in_the_ib_space_by_ip_address,
    connects_to_its_own_ipoib_address,
    connects_to_the_af_ib_loopback_address,
    the_ip_loopback_address_resolves_to_the_first_port,
    attached_qps_reach_rts_and_then_error,
    comm_est_establishes_a_connection_whose_rtu_was_lost,
    the_path_query_carries_the_type_of_service,
    a_path_that_the_sa_does_not_know_is_a_route_error,
    an_unknown_service_is_an_error,
    sidr_in_the_udp_space,
    sidr_on_a_child_pkey,
    joins_groups_in_the_udp_space,
    a_join_that_the_sa_refuses_is_an_error,
    a_child_pkey_reaches_only_its_own_listener,
]
cases = [(case, Probe) for case in ON_BOTH + IN_THE_KERNEL] + [(case, Ucma) for case in ON_BOTH]
run_beside_c(cases, set_up="ipoib_hosts")

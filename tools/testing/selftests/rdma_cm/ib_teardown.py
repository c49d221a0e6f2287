#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: kernel=debug cpus=4 append=ib_core.recv_queue_size=64 timeout=600 cost=50 batch=racing
"""Ids, devices and the subnet manager go away in the middle of things."""

from errno import ENETRESET, ETIMEDOUT

from lib.cmtest.fabric import CLIENT, SERVER, Wire, control, losing, path, shell
from lib.cmtest.ids import establish
from lib.cmtest.lab import CLIENT_IP, SERVER_IP, Ktap, equal, has, wait_for
from lib.cmtest.mads import MEMBER_RECORD, PATH_RECORD, RTU, SERVICE_RECORD
from lib.cmtest.probe import Probe
from lib.cmtest.values import CmEvent, IbAddress, IbEvent, IpAddress, PortSpace, QpState

DESTINATION = IbAddress.with_port(SERVER.host, 7000)
SOURCE = IbAddress.with_port(CLIENT.host, 0)
FOR_EVER_MS = 3_600_000


def with_address(cm):
    client = cm.id(space=PortSpace.IB)
    client.resolve_addr(DESTINATION, SOURCE)
    client.expect(CmEvent.ADDR_RESOLVED)
    return client


def query_path(cm):
    client = with_address(cm)
    client.resolve_route(FOR_EVER_MS)
    return client


def query_service(cm):
    client = cm.id(space=PortSpace.IB)
    client.bind(SOURCE)
    client.resolve_ib_service(name=b"archive")
    return client


def join_group(cm):
    member = cm.id("client", PortSpace.UDP)
    member.bind(IpAddress(CLIENT_IP))
    member.join(IpAddress("239.1.2.3"))
    return member


QUERIES = (PATH_RECORD, query_path), (SERVICE_RECORD, query_service), (MEMBER_RECORD, join_group)


def unanswered(cm, record, query):
    wire = Wire()
    with losing(record):
        client = query(cm)
        wire.take(record, adapter=CLIENT.adapter, lost=1)
    return client


def connects(cm):
    listener = cm.id(space=PortSpace.IB).serve(DESTINATION)
    client = cm.id(space=PortSpace.IB).resolve(DESTINATION, SOURCE)
    return client, establish(listener, client, real_qps=True)


def an_id_is_destroyed_during_an_sa_query(cm):
    for record, query in QUERIES:
        unanswered(cm, record, query).destroy()
    connects(cm)


def an_id_is_destroyed_as_the_sa_answers(cm):
    for delay in range(8):
        for _, query in QUERIES:
            client = query(cm)
            client.sleep(delay * 0.004)
            client.destroy()
    connects(cm)


def a_handler_destroys_its_id_on_the_answer(cm):
    client = with_address(cm)
    client.returns(CmEvent.ROUTE_RESOLVED, 1)
    client.resolve_route()
    has(client.expect(CmEvent.ROUTE_RESOLVED), returned=1)


def qp_events_arrive_in_interrupt_context(cm):
    listener, client = cm.ib_id(SERVER.device), cm.ib_id(CLIENT.device)
    listener.listen(0x42)
    client.send_req(path(), 0x42, alternate=path(dlid=SERVER.lid + 1))
    server = listener.expect(IbEvent.REQ_RECEIVED).id
    server.create_qp()
    server.modify_qp(QpState.INIT)
    server.modify_qp(QpState.RTR)
    with losing(RTU):
        server.send_rep()
        client.expect(IbEvent.REP_RECEIVED)
        client.send_rtu()
        control("comm_est", SERVER.adapter, server.qp_num)
        server.expect(IbEvent.USER_ESTABLISHED)
    control("path_mig", SERVER.adapter, server.qp_num)
    wait_for(lambda: server.init_qp_attr(QpState.RTR).ah.src_path_bits == 1)


def the_device_is_removed_during_sa_queries(cm):
    connected, server = connects(cm)
    shell(f"wait_for on client ping -c 1 -W 2 -s 30000 {SERVER_IP}")
    waiting = [unanswered(cm, record, query) for record, query in QUERIES]
    control("remove", CLIENT.adapter)
    for client in connected, *waiting:
        # A query may fail first, since the SA's client can hear of the removal earlier.
        while client.next_event().type is not CmEvent.DEVICE_REMOVAL:
            pass
        has(client.status(), destroyed=1)
    server.expect(CmEvent.DISCONNECTED)
    shell("replug_client")


def a_stopped_opensm_gives_a_route_error(cm):
    client = with_address(cm)
    shell("signal_opensm STOP")
    try:
        client.resolve_route(500)
        client.expect(CmEvent.ROUTE_ERROR, -ETIMEDOUT)
    finally:
        shell("signal_opensm CONT; wait_for sa_answers")
    client.resolve_route()
    client.expect(CmEvent.ROUTE_RESOLVED)


def without_opensm_connections_last_and_routes_fail(cm):
    connected, server = connects(cm)
    shell("stop_opensm")
    client = with_address(cm)
    client.resolve_route(500)
    assert client.expect(CmEvent.ROUTE_ERROR, None).status < 0
    connected.disconnect()
    server.expect(CmEvent.DISCONNECTED)


def a_new_opensm_makes_members_join_again(cm):
    member = join_group(cm)
    member.expect(CmEvent.MULTICAST_JOIN)
    shell("stop_opensm; start_opensm")
    member.expect(CmEvent.MULTICAST_ERROR, -ENETRESET)
    member.destroy()
    # A join needs IPoIB's broadcast group, and IPoIB backs off if its first try is too early.
    shell("wait_for_ipoib_groups")
    join_group(cm).expect(CmEvent.MULTICAST_JOIN)
    connects(cm)


def nothing_is_left():
    equal(shell("rdma resource show cm_id"), "")
    shell("remove_ipoib_hosts; remove_ib_fabric")


shell("ib_fabric; ipoib_hosts connected")
ktap = Ktap()
ktap.run(
    [
        an_id_is_destroyed_during_an_sa_query,
        an_id_is_destroyed_as_the_sa_answers,
        a_handler_destroys_its_id_on_the_answer,
        qp_events_arrive_in_interrupt_context,
        a_new_opensm_makes_members_join_again,
        the_device_is_removed_during_sa_queries,
        a_stopped_opensm_gives_a_route_error,
        without_opensm_connections_last_and_routes_fail,
    ],
    Probe,
)
ktap.run([nothing_is_left])
ktap.finish()

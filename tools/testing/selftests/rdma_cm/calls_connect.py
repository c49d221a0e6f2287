#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: one-thread cost=40 batch=calls
"""rdma_cm's connection calls on RoCE, through the kernel interface and through ucma."""

from errno import EAFNOSUPPORT, EINVAL, EISCONN, ENODEV, ENOMEM, EOPNOTSUPP

from lib.cmtest.hosts import PORT, SERVICE, connection, pair, pattern
from lib.cmtest.ids import establish, request
from lib.cmtest.interfaces import run_through_both
from lib.cmtest.lab import CLIENT_IP, SERVER_IP, equal, fails, has, wait_for
from lib.cmtest.values import (
    COMM_EST,
    REJ_CONSUMER,
    REJ_INVALID_SERVICE_ID,
    CmEvent,
    IpAddress,
    PortSpace,
    QpState,
    QpType,
    gid,
)


def connect_carries_56_bytes_and_refuses_57(cm):
    listener, client = pair(cm)
    with fails(EINVAL):
        client.connect(pattern(57))
    equal(request(listener, client, pattern(56)).data, pattern(56))


def accept_carries_196_bytes(cm):
    listener, client = pair(cm)
    request(listener, client).id.accept(pattern(196))
    equal(client.expect(CmEvent.CONNECT_RESPONSE).data, pattern(196))


def accept_refuses_197_bytes_and_rejects_the_client(cm):
    listener, client = pair(cm)
    server = request(listener, client).id
    with fails(EINVAL):
        server.accept(pattern(197))
    client.expect(CmEvent.REJECTED, REJ_CONSUMER)


def reject_carries_148_bytes_and_refuses_149(cm):
    listener, client = pair(cm)
    server = request(listener, client).id
    with fails(EINVAL):
        server.reject(pattern(149))
    server.reject(pattern(148))
    equal(client.expect(CmEvent.REJECTED, REJ_CONSUMER).data, pattern(148))


def short_private_data_is_padded_with_zeroes(cm):
    listener, client = pair(cm)
    event = request(listener, client, b"hello")
    equal(event.data, b"hello".ljust(56, b"\0"))
    event.id.accept(b"!")
    equal(client.expect(CmEvent.CONNECT_RESPONSE).data, b"!".ljust(196, b"\0"))


def parameters_reach_the_peer(cm):
    listener, client = pair(cm)
    same = {"qp_num": 0x123456, "flow_control": 1, "retry_count": 5, "rnr_retry_count": 6, "srq": 1}
    event = request(listener, client, responder_resources=3, initiator_depth=4, **same)
    has(event, responder_resources=4, initiator_depth=3, **same)
    event.id.accept(responder_resources=2, initiator_depth=1, rnr_retry_count=200, qp_num=0xABCDEF)
    reply = client.expect(CmEvent.CONNECT_RESPONSE)
    has(reply, responder_resources=1, initiator_depth=2, rnr_retry_count=7, qp_num=0xABCDEF, srq=0)


def ece_reaches_the_peer(cm):
    listener, client = pair(cm)
    asked = {"vendor_id": 0xA1B2C3, "attr_mod": 0x11223344}
    granted = {"vendor_id": 0x0D0E0F, "attr_mod": 0x55667788}
    event = request(listener, client, **asked)
    has(event, **asked)
    event.id.accept(**granted)
    has(client.expect(CmEvent.CONNECT_RESPONSE), **granted)


def both_ends_agree_on_addresses_and_qp_attributes(cm):
    server, client = connection(cm)
    near, far = client.query(), server.query()
    has(near, destination=SERVICE, sgid=gid(CLIENT_IP), dgid=gid(SERVER_IP), port_num=1)
    has(far, source=SERVICE, destination=near.source, sgid=near.dgid, dgid=near.sgid)
    for one, other in (server, client), (client, server):
        receive = one.init_qp_attr(QpState.RTR)
        has(receive, dest_qp_num=other.qp_num, rq_psn=other.init_qp_attr(QpState.RTS).sq_psn)
        has(receive.ah, dgid=other.query().sgid, flow_label=(near.source.port * 31 + PORT) % 2**20)


def type_of_service_becomes_both_ends_traffic_class(cm):
    listener, client = cm.id("server").serve(SERVICE), cm.id("client")
    client.set_option("service_type", 0x68)
    server = establish(listener, client.resolve(SERVICE))
    for end in server, client:
        equal(end.query().path.traffic_class, 0x68)
        equal(end.init_qp_attr(QpState.RTR).ah.traffic_class, 0x68)


def ack_timeout_sets_the_qp_timeout_and_packet_lifetime(cm):
    listener, client = cm.id("server").serve(SERVICE), cm.id("client")
    client.set_option("ack_timeout", 9)
    server = establish(listener, client.resolve(SERVICE))
    equal(client.query().path.packet_life_time, 8)
    equal(client.init_qp_attr(QpState.RTS).timeout, 9)
    server.set_option("ack_timeout", 0)
    equal(server.init_qp_attr(QpState.RTS).timeout, 0)
    with fails(EINVAL):
        cm.id("client", PortSpace.UDP).set_option("ack_timeout", 9)


def calls_in_the_wrong_state_fail(cm):
    def each_fails(target, *names):
        arguments = {"bind": [IpAddress(CLIENT_IP)], "resolve_addr": [SERVICE], "notify": [COMM_EST]}
        for name in names:
            with fails(EINVAL):
                getattr(target, name)(*arguments.get(name, []))

    unconnected = "accept", "establish", "reject", "disconnect", "notify"
    listener, client = cm.id("server").serve(SERVICE), cm.id("client")
    each_fails(client, "resolve_route", "connect", *unconnected)
    client.bind(IpAddress(CLIENT_IP))
    each_fails(client, "bind", "resolve_route", "connect", *unconnected)
    client.resolve_addr(SERVICE)
    client.expect(CmEvent.ADDR_RESOLVED)
    each_fails(client, "bind", "listen", "resolve_addr", "connect", *unconnected)
    with fails(EINVAL):
        client.resolve_route(timeout_ms=0)
    client.resolve_route()
    client.expect(CmEvent.ROUTE_RESOLVED)
    late = "bind", "listen", "resolve_addr", "resolve_route"
    each_fails(client, *late, *unconnected)
    each_fails(listener, *late, "connect", "accept", "reject", "notify")
    server = establish(listener, client)
    for end in server, client:
        each_fails(end, *late, "connect", "accept", "establish", "reject")
        with fails(EISCONN):
            end.notify(COMM_EST)
    client.disconnect()
    server.expect(CmEvent.DISCONNECTED)


def unusable_addresses_are_refused(cm):
    with fails(EINVAL):
        cm.id("client").bind(IpAddress("fe80::2"))
    with fails(EINVAL):
        cm.id("client").resolve_addr(IpAddress("2001:db8::1", PORT), IpAddress(CLIENT_IP))
    bound = cm.id("client")
    bound.bind(IpAddress(CLIENT_IP))
    with fails(EOPNOTSUPP):
        bound.resolve_ib_service(1)


def a_port_without_a_listener_rejects(cm):
    client = cm.id("client").resolve(SERVICE)
    client.connect()
    client.expect(CmEvent.REJECTED, REJ_INVALID_SERVICE_ID)


def disconnect_gives_each_end_disconnected_and_timewait_exit(cm):
    server, client = connection(cm)
    client.disconnect()
    server.expect(CmEvent.DISCONNECTED)
    server.disconnect()
    client.expect(CmEvent.DISCONNECTED)
    for end in server, client:
        end.expect(CmEvent.TIMEWAIT_EXIT)
        end.disconnect()
    assert not cm.poll(0.2)


def destroy_tells_the_peer(cm):
    server, client = connection(cm)
    server.destroy()
    client.expect(CmEvent.DISCONNECTED)
    listener, client = pair(cm)
    request(listener, client).id.destroy()
    client.expect(CmEvent.REJECTED, REJ_CONSUMER)


def notify_establishes_without_an_rtu(cm):
    listener, client = pair(cm)
    server = request(listener, client).id
    server.accept()
    client.expect(CmEvent.CONNECT_RESPONSE)
    server.notify(COMM_EST)
    server.expect(CmEvent.ESTABLISHED)
    client.establish()
    server.expect_nothing()


def attached_qps_are_moved_to_rts_and_to_error(cm):
    server, client = connection(cm, real_qps=True)
    for one, other in (server, client), (client, server):
        has(one.query_qp(), qp_state=QpState.RTS, dest_qp_num=other.qp_num)
    client.disconnect()
    has(client.query_qp(), qp_state=QpState.ERR)
    server.expect(CmEvent.DISCONNECTED)
    has(server.query_qp(), qp_state=QpState.RTS)


def a_reject_puts_the_qp_in_error_and_explains_itself(cm):
    listener, client = pair(cm)
    client.create_qp()
    request(listener, client).id.reject(b"no")
    has(client.expect(CmEvent.REJECTED, REJ_CONSUMER), consumer_data=b"no".ljust(148, b"\0"))
    has(client.query_qp(), qp_state=QpState.ERR)
    equal(client.reject_msg(REJ_CONSUMER), "consumer defined")
    equal(cm.event_msg(CmEvent.REJECTED), "rejected")


def minimum_rnr_timer_reaches_the_qp(cm):
    listener, client = pair(cm)
    with fails(EINVAL):
        client.set_option("min_rnr_timer", 32)
    client.set_option("min_rnr_timer", 31)
    server = establish(listener, client, real_qps=True)
    has(client.query_qp(), min_rnr_timer=31)
    has(server.query_qp(), min_rnr_timer=0)


def handlers_alone_can_make_a_connection(cm):
    listener, client = cm.id("server"), cm.id("client")
    with listener.on(CmEvent.CONNECT_REQUEST) as child:
        child.create_qp()
        child.accept()
    with client.on(CmEvent.ADDR_RESOLVED) as same:
        same.resolve_route()
    with client.on(CmEvent.ROUTE_RESOLVED) as same:
        same.create_qp()
        same.connect_locked()
    listener.serve(SERVICE)
    client.resolve_addr(SERVICE)
    has(client.expect(CmEvent.ADDR_RESOLVED), calls=[0])
    has(client.expect(CmEvent.ROUTE_RESOLVED), calls=[0, 0])
    client.expect(CmEvent.ESTABLISHED)
    listener.expect(CmEvent.CONNECT_REQUEST).id.expect(CmEvent.ESTABLISHED)


def a_nonzero_return_rejects_a_request_and_spares_the_listener(cm):
    listener = cm.id("server").serve(SERVICE)
    for value in 1, -ENODEV:
        listener.returns(CmEvent.CONNECT_REQUEST, value)
        client = cm.id("client").resolve(SERVICE)
        has(request(listener, client), returned=value)
        client.expect(CmEvent.REJECTED, REJ_CONSUMER)


def a_request_refused_for_lack_of_memory_comes_again(cm):
    listener, client = pair(cm)
    listener.returns(CmEvent.CONNECT_REQUEST, -ENOMEM)
    has(request(listener, client), returned=-ENOMEM)
    listener.returns(CmEvent.CONNECT_REQUEST, 0)
    wait_for(lambda: listener.expect(CmEvent.CONNECT_REQUEST).returned == 0)
    client.expect_nothing(0)


def a_nonzero_return_destroys_a_connection(cm):
    listener, client = pair(cm)
    listener.returns(CmEvent.ESTABLISHED, 1)
    establish(listener, client)
    client.expect(CmEvent.DISCONNECTED)


def a_request_of_another_qp_type_is_rejected(cm):
    listener = cm.id("server").serve(SERVICE)
    client = cm.id("client", qp_type=QpType.UC).resolve(SERVICE)
    client.connect()
    client.expect(CmEvent.REJECTED, REJ_CONSUMER)
    listener.expect_nothing(0)


def an_unknown_address_family_is_refused(cm):
    with fails(EAFNOSUPPORT):
        cm.id("client").call("bind_addr", address=b"\1\0")


def a_user_id_takes_its_creators_namespace(cm):
    listener = cm.create("server", PortSpace.TCP, QpType.RC, user=True).serve(SERVICE)
    has(listener.query(), device="rxe_server")
    equal(listener.service_id(SERVICE), 0x01060000 + PORT)


EITHER = [
    connect_carries_56_bytes_and_refuses_57,
    accept_carries_196_bytes,
    accept_refuses_197_bytes_and_rejects_the_client,
    reject_carries_148_bytes_and_refuses_149,
    short_private_data_is_padded_with_zeroes,
    parameters_reach_the_peer,
    ece_reaches_the_peer,
    both_ends_agree_on_addresses_and_qp_attributes,
    type_of_service_becomes_both_ends_traffic_class,
    ack_timeout_sets_the_qp_timeout_and_packet_lifetime,
    calls_in_the_wrong_state_fail,
    unusable_addresses_are_refused,
    a_port_without_a_listener_rejects,
    disconnect_gives_each_end_disconnected_and_timewait_exit,
    destroy_tells_the_peer,
    notify_establishes_without_an_rtu,
]
KERNEL = [
    attached_qps_are_moved_to_rts_and_to_error,
    a_reject_puts_the_qp_in_error_and_explains_itself,
    minimum_rnr_timer_reaches_the_qp,
    handlers_alone_can_make_a_connection,
    a_nonzero_return_rejects_a_request_and_spares_the_listener,
    a_request_refused_for_lack_of_memory_comes_again,
    a_nonzero_return_destroys_a_connection,
    a_request_of_another_qp_type_is_rejected,
    an_unknown_address_family_is_refused,
    a_user_id_takes_its_creators_namespace,
]

run_through_both("rxe", EITHER, KERNEL)

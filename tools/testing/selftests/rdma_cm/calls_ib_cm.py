#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: one-thread batch=calls
"""ib_cm's own interface on RoCE: listens, every message, notify and QP attributes."""

from errno import EBUSY, EINVAL, EISCONN

from lib.cmtest.hosts import (
    SERVICE_ID,
    ib_connection,
    ib_replied,
    ib_request,
    path_to_server,
    pattern,
)
from lib.cmtest.lab import Ktap, equal, fails, has, is_rust, kernel_log, shell
from lib.cmtest.probe import Probe
from lib.cmtest.values import (
    ASSIGN_SERVICE_ID,
    COMM_EST,
    PATH_MIG,
    REJ_CONSUMER,
    REJ_INVALID_SERVICE_ID,
    REJ_STALE_CONNECTION,
    REJ_TIMEOUT,
    SIDR_REJECT,
    SIDR_UNSUPPORTED,
    IbEvent,
    IbState,
    QpState,
    QpType,
)

# The node GUID of a RoCE device whose MAC address begins 00.
RESERVED_SERVICE_ID = 0x021122FFFE334455


def ask(cm, service_id):
    client = cm.ib_id("rxe_client")
    client.send_req(path_to_server(cm), service_id)
    return client


def a_service_id_in_the_assigned_range_is_refused(cm):
    listener = cm.ib_id("rxe_server")
    with kernel_log() as log:
        for service_id in RESERVED_SERVICE_ID, ASSIGN_SERVICE_ID + 1, (3 << 56) - 1:
            with fails(EINVAL):
                listener.listen(service_id)
            with fails(EINVAL):
                cm.insert_listen("rxe_server", service_id)
    if is_rust("ib_cm"):
        reasons = [line for line in log if "ib_cm" in line]
        equal(len(reasons), 1)
        assert f"{RESERVED_SERVICE_ID:x}" in reasons[0] and "assign" in reasons[0], reasons
    listener.listen(3 << 56)


def a_plain_listen_owns_its_service_id_on_one_device(cm):
    listener, second = cm.ib_id("rxe_server"), cm.ib_id("rxe_server")
    listener.listen(SERVICE_ID)
    has(listener.query(), state=IbState.LISTEN, service_id=SERVICE_ID)
    with fails(EINVAL):
        listener.listen(SERVICE_ID + 1)
    with fails(EBUSY):
        second.listen(SERVICE_ID)
    with fails(EINVAL):
        cm.insert_listen("rxe_server", SERVICE_ID)
    cm.ib_id("rxe_client").listen(SERVICE_ID)
    ask(cm, SERVICE_ID + 1).expect(IbEvent.REJ_RECEIVED, REJ_INVALID_SERVICE_ID)
    listener.destroy()
    second.listen(SERVICE_ID)
    ask(cm, SERVICE_ID)
    second.expect(IbEvent.REQ_RECEIVED)


def a_shared_listen_lasts_until_its_last_sharer_goes(cm):
    first, second = (cm.insert_listen("rxe_server", SERVICE_ID) for _ in range(2))
    with fails(EINVAL):
        cm.insert_listen("rxe_server", SERVICE_ID, rival=True)
    with fails(EBUSY):
        cm.ib_id("rxe_server").listen(SERVICE_ID)
    first.destroy()
    ask(cm, SERVICE_ID)
    second.expect(IbEvent.REQ_RECEIVED)
    second.destroy()
    ask(cm, SERVICE_ID).expect(IbEvent.REJ_RECEIVED, REJ_INVALID_SERVICE_ID)


def assigned_service_ids_are_fresh_and_reachable(cm):
    listeners = [cm.ib_id("rxe_server"), cm.ib_id("rxe_server")]
    for listener in listeners:
        listener.listen(ASSIGN_SERVICE_ID)
    listeners.append(cm.insert_listen("rxe_server", ASSIGN_SERVICE_ID))
    assigned = [listener.query().service_id for listener in listeners]
    equal(len(set(assigned)), 3)
    equal({service_id >> 56 for service_id in assigned}, {2})
    for listener, service_id in zip(listeners, assigned, strict=True):
        ask(cm, service_id)
        has(listener.expect(IbEvent.REQ_RECEIVED).path, service_id=service_id)


def every_message_carries_its_private_data_and_no_more(cm):
    def carry(send, size, receiver, kind):
        with fails(EINVAL):
            send(pattern(size + 1))
        send(pattern(size))
        event = receiver.expect(kind, None)
        equal(event.data, pattern(size))
        return event.id

    listener, path = cm.insert_listen("rxe_server", SERVICE_ID), path_to_server(cm)
    client, rejected, asker = (cm.ib_id("rxe_client") for _ in range(3))
    server = carry(lambda d: client.send_req(path, SERVICE_ID, d), 92, listener, IbEvent.REQ_RECEIVED)
    carry(server.send_rep, 196, client, IbEvent.REP_RECEIVED)
    carry(client.send_rtu, 224, server, IbEvent.RTU_RECEIVED)
    carry(server.send_dreq, 220, client, IbEvent.DREQ_RECEIVED)
    with fails(EINVAL):
        server.send_drep()
    # C leaks the copy that it makes of a DREP's data if that is too long.
    client.send_drep(pattern(224))
    equal(server.expect(IbEvent.DREP_RECEIVED).data, pattern(224))
    rejected.send_req(path, SERVICE_ID)
    carry(listener.expect(IbEvent.REQ_RECEIVED).id.send_rej, 148, rejected, IbEvent.REJ_RECEIVED)
    server = carry(lambda d: asker.send_sidr_req(path, SERVICE_ID, d), 216, listener, IbEvent.SIDR_REQ_RECEIVED)
    carry(server.send_sidr_rep, 136, asker, IbEvent.SIDR_REP_RECEIVED)


def a_request_carries_its_parameters(cm):
    sent = {"starting_psn": 0xABCDEF, "flow_control": 1, "retry_count": 2, "rnr_retry_count": 5, "srq": 1}
    event, _ = ib_request(cm, qp_num=9, local_cm_response_timeout=19, **sent)
    has(event, remote_qpn=9, remote_cm_response_timeout=19, local_cm_response_timeout=20, **sent)


def a_reject_carries_its_reason_and_72_bytes_of_information(cm):
    event, client = ib_request(cm)
    with fails(EINVAL):
        event.id.send_rej(info=pattern(73))
    event.id.send_rej(reason=26, info=pattern(72))
    has(client.expect(IbEvent.REJ_RECEIVED, 26), info=pattern(72), state=IbState.IDLE)
    equal(cm.ibcm_reject_msg(26), "invalid MTU")


def a_bad_request_is_refused(cm):
    client, path = cm.ib_id("rxe_client"), path_to_server(cm)
    with fails(EINVAL):
        client.send_req(None, SERVICE_ID)
    with fails(EINVAL):
        client.send_req(path, SERVICE_ID, qp_type=QpType.UD)
    with fails(EINVAL):
        client.send_req(path, SERVICE_ID, alternate=path | {"mtu": 1})
    has(client.query(), state=IbState.IDLE)


def the_state_follows_the_handshake_and_bars_other_calls(cm):
    calls = {"send_rep", "send_rtu", "send_dreq", "send_drep", "send_rej", "prepare_mra"}

    def allows_only(target, state, *allowed):
        has(target.query(), state=state)
        for name in sorted(calls - {*allowed}) + ["send_sidr_rep"]:
            with fails(EINVAL):
                getattr(target, name)()

    allows_only(cm.ib_id("rxe_client"), IbState.IDLE)
    event, client = ib_request(cm)
    server = event.id
    allows_only(client, IbState.REQ_SENT, "send_rej")
    allows_only(server, IbState.REQ_RCVD, "send_rep", "send_rej", "prepare_mra")
    server.send_rep()
    client.expect(IbEvent.REP_RECEIVED)
    allows_only(server, IbState.REP_SENT, "send_rej")
    allows_only(client, IbState.REP_RCVD, "send_rtu", "send_rej", "prepare_mra")
    client.send_rtu()
    server.expect(IbEvent.RTU_RECEIVED)
    allows_only(server, IbState.ESTABLISHED, "send_dreq")
    has(server.query(), remote_id=client.query().local_id, local_id=client.query().remote_id)
    client.send_dreq()
    server.expect(IbEvent.DREQ_RECEIVED)
    allows_only(client, IbState.DREQ_SENT)
    allows_only(server, IbState.DREQ_RCVD, "send_drep")
    server.send_drep()
    has(client.expect(IbEvent.DREP_RECEIVED), state=IbState.TIMEWAIT)
    for end in server, client:
        end.expect(IbEvent.TIMEWAIT_EXIT)
        allows_only(end, IbState.IDLE)


def notify_establishes_once_and_only_after_the_reply(cm):
    event, client = ib_request(cm)
    server = event.id
    for end in server, client:
        for kind in COMM_EST, PATH_MIG:
            with fails(EINVAL):
                end.notify(kind)
    server.send_rep()
    client.expect(IbEvent.REP_RECEIVED)
    with fails(EINVAL):
        server.notify(COMM_EST + 1)
    server.notify(COMM_EST)
    has(server.expect(IbEvent.USER_ESTABLISHED), state=IbState.ESTABLISHED)
    with fails(EISCONN):
        server.notify(COMM_EST)
    client.send_rtu()
    server.expect_nothing()


def the_attributes_take_real_qps_to_rts(cm):
    listener, client = cm.insert_listen("rxe_server", SERVICE_ID), cm.ib_id("rxe_client")
    client.create_qp()
    client.send_req(path_to_server(cm), SERVICE_ID, starting_psn=0x111, retry_count=3)
    with fails(EINVAL):
        client.init_qp_attr(QpState.RTR)
    server = listener.expect(IbEvent.REQ_RECEIVED).id
    server.create_qp()
    server.send_rep(starting_psn=0x222)
    client.expect(IbEvent.REP_RECEIVED)
    for one, other, psn in (server, client, 0x222), (client, server, 0x111):
        for state in QpState.INIT, QpState.RTR, QpState.RTS:
            one.modify_qp(state)
        has(one.query_qp(), qp_state=QpState.RTS, dest_qp_num=other.qp_num, rq_psn=psn, retry_cnt=3)


def destroy_sends_what_the_state_calls_for(cm):
    event, client = ib_request(cm)
    client.destroy()
    event.id.expect(IbEvent.REJ_RECEIVED, REJ_TIMEOUT)
    server, client = ib_replied(cm)
    client.destroy()
    server.expect(IbEvent.REJ_RECEIVED, REJ_CONSUMER)
    server, client = ib_connection(cm)
    client.destroy()
    server.expect(IbEvent.DREQ_RECEIVED)
    server, client = ib_connection(cm)
    client.send_dreq()
    server.expect(IbEvent.DREQ_RECEIVED)
    server.destroy()
    client.expect(IbEvent.DREP_RECEIVED)


def a_reused_qp_number_marks_the_old_connection_stale(cm):
    _, old = ib_connection(cm, qp_num=0x777)
    cm.insert_listen("rxe_server", SERVICE_ID)
    new = cm.ib_id("rxe_client")
    new.send_req(path_to_server(cm), SERVICE_ID, qp_num=0x777)
    new.expect(IbEvent.REJ_RECEIVED, REJ_STALE_CONNECTION)
    old.expect(IbEvent.DREQ_RECEIVED)


def sidr_gets_an_answer_whatever_the_server_does(cm):
    def lookup():
        client = cm.ib_id("rxe_client")
        client.send_sidr_req(path_to_server(cm), SERVICE_ID)
        return client

    lookup().expect(IbEvent.SIDR_REP_RECEIVED, SIDR_UNSUPPORTED)
    listener = cm.insert_listen("rxe_server", SERVICE_ID)
    client = lookup()
    listener.expect(IbEvent.SIDR_REQ_RECEIVED).id.destroy()
    client.expect(IbEvent.SIDR_REP_RECEIVED, SIDR_REJECT)
    client = lookup()
    event = listener.expect(IbEvent.SIDR_REQ_RECEIVED)
    has(event, service_id=SERVICE_ID, pkey=0xFFFF, port=1)
    event.id.send_sidr_rep(qp_num=0x1234, qkey=0x5678)
    has(client.expect(IbEvent.SIDR_REP_RECEIVED), qpn=0x1234, qkey=0x5678, state=IbState.IDLE)


ktap = Ktap()
shell("two_hosts rxe")
ktap.run(
    [
        a_service_id_in_the_assigned_range_is_refused,
        a_plain_listen_owns_its_service_id_on_one_device,
        a_shared_listen_lasts_until_its_last_sharer_goes,
        assigned_service_ids_are_fresh_and_reachable,
        every_message_carries_its_private_data_and_no_more,
        a_request_carries_its_parameters,
        a_reject_carries_its_reason_and_72_bytes_of_information,
        a_bad_request_is_refused,
        the_state_follows_the_handshake_and_bars_other_calls,
        notify_establishes_once_and_only_after_the_reply,
        the_attributes_take_real_qps_to_rts,
        destroy_sends_what_the_state_calls_for,
        a_reused_qp_number_marks_the_old_connection_stale,
        sidr_gets_an_answer_whatever_the_server_does,
    ],
    Probe,
)
ktap.finish()

#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: one-thread timeout=120 batch=calls
"""What ib_cm makes of InfiniBand paths, read back from the simulated adapter."""

import itertools
from errno import EINVAL, EISCONN, ENOENT

from lib.cmtest.beside_c import run_beside_c
from lib.cmtest.fabric import (
    CHILD_PKEY,
    CLIENT,
    PERMISSIVE_LID,
    SERVER,
    Wire,
    control,
    inject,
    losing,
    path,
    qp,
    shell,
)
from lib.cmtest.lab import equal, fails, has, read, wait_for
from lib.cmtest.mads import APR, DREQ, LAP, REJ, REP, REQ, RTU
from lib.cmtest.probe import Probe
from lib.cmtest.values import (
    COMM_EST,
    PATH_MIG,
    REJ_INVALID_SERVICE_ID,
    IbEvent,
    IbState,
    QpState,
    QpType,
    gid,
)

SERVICE = 0x1000_0000_0000_0042
REJ_INVALID_GID, REJ_INVALID_ALT_GID, REJ_CM_REDIRECT, REJ_PORT_REDIRECT = 12, 18, 24, 25
MIG_REARM = 1
LAP_RCVD = 3
PATH_TYPE_OPA = 3
STATES = QpState.INIT, QpState.RTR, QpState.RTS

# A peer that exists only as forged MADs, and a router on the way to it.
FAR_LID, ROUTER_LID = 0x60, 0x70
FAR_GID = int.from_bytes(gid("fec0:0:0:1::99"))
serial_numbers = itertools.count(0x7000)

# The path between the second LIDs of the two ports.
ALTERNATE = path(slid=CLIENT.lid + 1, dlid=SERVER.lid + 1, sl=5, packet_life_time=16)


def listen(cm, service=SERVICE):
    listener = cm.ib_id(SERVER.device)
    listener.listen(service)
    return listener


def bring_up(end):
    for state in STATES:
        end.modify_qp(state)


def handshake(cm, primary, qp_type=QpType.RC, **param):
    """Goes as far as the client's QP being ready. Gives both ids and the request."""
    listener, client = listen(cm), cm.ib_id(CLIENT.device)
    client.create_qp(qp_type=qp_type)
    depths = {"responder_resources": 2, "initiator_depth": 3, "retry_count": 6}
    depths |= {"rnr_retry_count": 5, "srq": 1}
    client.send_req(primary, SERVICE, qp_type=qp_type, starting_psn=11, **depths | param)
    request = listener.expect(IbEvent.REQ_RECEIVED)
    has(request, retry_count=6, rnr_retry_count=5, srq=1)
    server = request.id
    server.create_qp(qp_type=qp_type)
    server.modify_qp(QpState.INIT)
    server.send_rep(starting_psn=22, responder_resources=3, initiator_depth=2, rnr_retry_count=4)
    client.expect(IbEvent.REP_RECEIVED)
    bring_up(client)
    server.modify_qp(QpState.RTR)
    return client, server, request


def connect(cm, primary, **param):
    client, server, request = handshake(cm, primary, **param)
    client.send_rtu()
    server.expect(IbEvent.RTU_RECEIVED)
    server.modify_qp(QpState.RTS)
    return client, server, request


def qps(client, server):
    ours, theirs = qp(CLIENT, client.qp_num), qp(SERVER, server.qp_num)
    has(ours, qp_state=QpState.RTS, dest_qp_num=theirs.qpn, sq_psn=22, rq_psn=11)
    has(theirs, qp_state=QpState.RTS, dest_qp_num=ours.qpn, sq_psn=11, rq_psn=22)
    return ours, theirs


def far_request(**changes):
    number = next(serial_numbers)
    request = {"tid": number, "local_id": number, "qpn": number, "ca_guid": 0x99}
    request |= {"service_id": SERVICE, "pkey": 0xFFFF, "mtu": 3, "rate": 3, "ack_timeout": 15}
    request |= {"local_timeout": 20, "remote_timeout": 20, "max_retries": 15}
    request |= {"local_lid": FAR_LID, "remote_lid": SERVER.lid, "subnet_local": 1}
    return request | {"local_gid": FAR_GID, "remote_gid": SERVER.gid_number} | changes


def answer_far_request(listener):
    """Gives the request and the attributes of a QP that was made for it."""
    request = listener.expect(IbEvent.REQ_RECEIVED)
    request.id.create_qp()
    bring_up(request.id)
    request.id.send_rep()
    return request, qp(SERVER, request.id.qp_num)


def a_lid_routed_path_has_no_grh(cm):
    wire = Wire()
    client, server, request = connect(cm, path(sl=3, slid=CLIENT.lid + 1))
    ours, theirs = qps(client, server)
    has(ours, dlid=SERVER.lid, path_bits=1, sl=3, dgid=None, path_mtu=4, max_rd_atomic=3)
    has(theirs, dlid=CLIENT.lid + 1, path_bits=0, sl=3, dgid=None, path_mtu=4, max_rd_atomic=2)
    req, rep = wire.take(REQ), wire.take(REP)
    has(req.body, local_lid=CLIENT.lid + 1, remote_lid=SERVER.lid, subnet_local=1)
    has(rep, dlid=CLIENT.lid + 1, sl=3, dgid=None)
    yield from (ours, theirs, request, req, rep, wire.take(RTU))


def a_grh_routed_path_has_permissive_lids(cm):
    wire = Wire()
    route = {"hop_limit": 9, "flow_label": 0x12345, "traffic_class": 0x28}
    client, server, request = connect(cm, path(sl=2, dlid=SERVER.lid + 1, **route))
    ours, theirs = qps(client, server)
    has(ours, dlid=SERVER.lid + 1, dgid=SERVER.gid_number, **route)
    has(theirs, dlid=CLIENT.lid, path_bits=1, dgid=CLIENT.gid_number, flow_label=0x12345)
    req = wire.take(REQ)
    has(req.body, local_lid=PERMISSIVE_LID, remote_lid=PERMISSIVE_LID, subnet_local=0)
    yield from (ours, theirs, request, req, wire.take(REP), wire.take(RTU))


def a_routed_request_is_answered_through_its_router(cm):
    wire, listener = Wire(), listen(cm)
    lids = {"local_lid": PERMISSIVE_LID, "remote_lid": PERMISSIVE_LID, "subnet_local": 0}
    header = {"sgid": FAR_GID, "hop_limit": 7, "sl": 6, "dlid": SERVER.lid + 1}
    inject(REQ, far_request(hop_limit=8, sl=1, **lids), ROUTER_LID, **header)
    request, attributes = answer_far_request(listener)
    has(attributes, dlid=ROUTER_LID, path_bits=1, sl=6, dgid=FAR_GID)
    rep = wire.take(REP)
    has(rep, dlid=ROUTER_LID, slid=SERVER.lid + 1, sl=6, dgid=FAR_GID)
    yield from (request, attributes, rep)


def data_may_take_other_lids_than_the_messages(cm):
    wire = Wire()
    inbound, outbound = path(dlid=CLIENT.lid + 1), path(dlid=SERVER.lid + 1)
    client, server, request = connect(cm, path(hop_limit=2), inbound=inbound, outbound=outbound)
    ours, theirs = qps(client, server)
    has(theirs, dlid=CLIENT.lid + 1)
    has(ours, dlid=SERVER.lid + 1)
    req, rep = wire.take(REQ), wire.take(REP)
    equal((req.dlid, rep.dlid), (SERVER.lid, CLIENT.lid))
    yield from (ours, theirs, request, req, rep)


HEADER_LABEL = {"flow_label": 0x11111, "traffic_class": 0x20}
PATH_LABEL = {"flow_label": 0x22222, "traffic_class": 0x40}


def inject_with_two_labels(**changes):
    request = far_request(hop_limit=8, subnet_local=0, **PATH_LABEL | changes)
    inject(REQ, request, FAR_LID, sgid=FAR_GID, hop_limit=8, **HEADER_LABEL)


def a_stateless_rej_has_the_flow_label_of_the_header(cm):
    wire = Wire()
    inject_with_two_labels()
    rej = wire.take(REJ, dlid=FAR_LID, **HEADER_LABEL)
    has(rej.body, reason=REJ_INVALID_SERVICE_ID)
    yield rej


def a_rep_and_a_qp_have_the_flow_label_of_the_path(cm):
    wire, listener = Wire(), listen(cm)
    inject_with_two_labels()
    request, attributes = answer_far_request(listener)
    rep = wire.take(REP)
    for seen in rep, attributes, request.path:
        has(seen, **PATH_LABEL)
    yield from (request, attributes, rep)


def the_rej_of_a_consumer_has_the_flow_label_of_the_path(cm):
    wire, listener = Wire(), listen(cm)
    inject_with_two_labels()
    listener.expect(IbEvent.REQ_RECEIVED).id.send_rej()
    rej = wire.take(REJ)
    has(rej, **PATH_LABEL)
    yield rej


def a_path_to_a_foreign_gid_is_rejected(cm):
    wire, listener = Wire(), listen(cm)
    inject(REQ, far_request(remote_gid=FAR_GID + 1), FAR_LID)
    rej = wire.take(REJ)
    has(rej.body, reason=REJ_INVALID_GID, info_length=16, info=SERVER.gid_number << 448)
    yield rej

    alternate = {"alt_local_lid": FAR_LID, "alt_remote_lid": 9, "alt_subnet_local": 1}
    inject_with_two_labels(alt_local_gid=FAR_GID, alt_remote_gid=FAR_GID, **alternate)
    rej = wire.take(REJ)
    has(rej, **PATH_LABEL)
    has(rej.body, reason=REJ_INVALID_ALT_GID)
    listener.expect_nothing()
    yield rej


def a_child_pkey_is_used_throughout(cm):
    wire = Wire()
    client, server, request = connect(cm, path(pkey=CHILD_PKEY))
    has(request, bth_pkey=CHILD_PKEY)
    for attributes in qps(client, server):
        has(attributes, pkey_index=1)
        yield attributes
    for message in REQ, REP, RTU:
        has(wire.take(message), pkey=CHILD_PKEY)
    with fails(ENOENT):
        cm.ib_id(CLIENT.device).send_req(path(pkey=0x8123), SERVICE)


def uc_has_no_attributes_of_reliability(cm):
    client, server, request = connect(cm, path(), qp_type=QpType.UC)
    has(request, qp_type=QpType.UC)
    for attributes in qps(client, server):
        has(attributes, timeout=0, retry_cnt=0, max_dest_rd_atomic=0)
        yield attributes


def xrc_joins_an_initiator_to_a_target(cm):
    wire, listener, client = Wire(), listen(cm), cm.ib_id(CLIENT.device)
    depths = {"responder_resources": 2, "initiator_depth": 3, "retry_count": 6}
    client.send_req(path(), SERVICE, qp_type=QpType.XRC_INI, **depths)
    request = listener.expect(IbEvent.REQ_RECEIVED)
    has(request, qp_type=QpType.XRC_TGT)
    server = request.id
    server.send_rep(responder_resources=3, initiator_depth=2, srq=1)
    reply = client.expect(IbEvent.REP_RECEIVED)
    has(reply, remote_qpn=server.qp_num)
    req, rep = wire.take(REQ), wire.take(REP)
    has(req.body, transport=3, extended_transport=1, responder_resources=0)
    has(rep.body, qpn=0, eecn=server.qp_num)
    has(server.init_qp_attr(QpState.RTR), dest_qp_num=client.qp_num, max_dest_rd_atomic=3)
    has(client.init_qp_attr(QpState.RTS), max_rd_atomic=3, retry_cnt=6)
    yield from (request, reply, req, rep)
    yield from (end.init_qp_attr(state) for end in (client, server) for state in STATES)


def a_redirecting_rej_leads_to_another_port_or_qp(cm):
    wire, listener, client = Wire(), listen(cm), cm.ib_id(CLIENT.device)
    class_port_info = bytes(range(72))
    for reason, info in (REJ_PORT_REDIRECT, SERVER.gid), (REJ_CM_REDIRECT, class_port_info):
        client.send_req(path(), SERVICE, starting_psn=reason)
        listener.expect(IbEvent.REQ_RECEIVED).id.send_rej(reason=reason, info=info)
        rejection = client.expect(IbEvent.REJ_RECEIVED, reason)
        has(rejection, info=info, state=IbState.IDLE)
        yield rejection

    # As SRP does, the client tries again with the same id.
    client.call("set_remote_cm_qpn", remote_cm_qpn=0x77)
    client.send_req(path(dlid=FAR_LID), SERVICE)
    req = wire.take(REQ, dlid=FAR_LID)
    has(req, dest_qpn=0x77)
    ids = {"tid": req.body.tid, "remote_id": req.body.local_id, "local_id": next(serial_numbers)}
    inject(REP, ids | {"qpn": ids["local_id"], "ca_guid": 0x99}, FAR_LID, dlid=CLIENT.lid)
    client.expect(IbEvent.REP_RECEIVED)
    client.send_rtu()
    yield from (req, wire.take(RTU, dlid=FAR_LID, dest_qpn=0x77))


def an_alternate_path_is_loaded_and_armed(cm):
    wire = Wire()
    client, server, request = connect(cm, path(), alternate=ALTERNATE)
    has(request.alternate, dlid=CLIENT.lid + 1, slid=SERVER.lid + 1, sl=5)
    ours, theirs = qps(client, server)
    has(ours, alt_dlid=SERVER.lid + 1, alt_path_bits=1, alt_sl=5, path_mig_state=MIG_REARM)
    has(theirs, alt_dlid=CLIENT.lid + 1, alt_path_bits=1, alt_sl=5, path_mig_state=MIG_REARM)
    yield from (ours, theirs, request, wire.take(REQ), wire.take(REP))
    for mismatch in {"mtu": 3}, {"pkey": CHILD_PKEY}:
        with fails(EINVAL):
            cm.ib_id(CLIENT.device).send_req(path(), SERVICE, alternate=ALTERNATE | mismatch)


def messages_follow_a_migration(cm):
    wire = Wire()
    client, server, _ = connect(cm, path(), alternate=ALTERNATE)
    for port, end in (CLIENT, client), (SERVER, server):
        control("path_mig", port.adapter, end.qp_num)
        wait_for(lambda end=end: end.status().notified != 1)
        has(end.status(), notified=0)
        yield end.query()
        yield end.init_qp_attr(QpState.RTR)
    client.send_dreq()
    dreq = wire.take(DREQ, dlid=SERVER.lid + 1, slid=CLIENT.lid + 1, sl=5)
    server.expect(IbEvent.DREQ_RECEIVED)
    server.send_drep()
    client.expect(IbEvent.DREP_RECEIVED)
    yield dreq


def only_an_established_connection_migrates(cm):
    client, server, _ = handshake(cm, path(), alternate=ALTERNATE)
    for end in client, server:
        with fails(EINVAL):
            end.notify(PATH_MIG)
        yield end.init_qp_attr(QpState.RTR)


def counter(group, message):
    return int(read(f"/sys/class/infiniband/{SERVER.device}/ports/1/{group}/{message}"))


def ids_of(sender):
    ids = sender.query()
    return {"local_id": ids.local_id, "remote_id": ids.remote_id}


def a_lap_offers_a_new_alternate_path(cm):
    client, server, _ = connect(cm, path())
    lap = ids_of(client) | {"remote_qpn": server.qp_num, "sl": 7, "rate": 3, "ack_timeout": 17}
    lap |= {"local_lid": CLIENT.lid + 1, "remote_lid": SERVER.lid + 1, "subnet_local": 1}
    lap |= {"local_gid": CLIENT.gid_number, "remote_gid": SERVER.gid_number}
    inject(LAP, lap, CLIENT.lid)
    event = server.expect(IbEvent.LAP_RECEIVED)
    has(event, lap_state=LAP_RCVD)
    has(event.alternate, dlid=CLIENT.lid + 1, slid=SERVER.lid + 1, sl=7, packet_life_time=16)
    server.modify_qp(QpState.RTS)
    attributes = qp(SERVER, server.qp_num)
    has(attributes, dlid=CLIENT.lid, alt_dlid=CLIENT.lid + 1, alt_sl=7, alt_timeout=17)
    yield from (event, attributes)

    duplicates = counter("cm_rx_duplicates", "lap")
    inject(LAP, lap, CLIENT.lid)
    wait_for(lambda: counter("cm_rx_duplicates", "lap") == duplicates + 1)
    server.expect_nothing()
    with fails(EINVAL):
        server.notify(PATH_MIG)
    client.send_dreq()
    yield server.expect(IbEvent.DREQ_RECEIVED)


def an_apr_is_counted_and_ignored_since_no_call_sends_a_lap(cm):
    client, server, _ = connect(cm, path())
    before = counter("cm_rx_msgs", "apr")
    inject(APR, ids_of(client), CLIENT.lid)
    wait_for(lambda: counter("cm_rx_msgs", "apr") == before + 1)
    server.expect_nothing()
    has(server.query(), state=IbState.ESTABLISHED)
    yield server.query()


def comm_est_establishes_a_connection_whose_rtu_was_lost(cm):
    wire = Wire()
    client, server, _ = handshake(cm, path())
    with losing(RTU):
        client.send_rtu()
        wire.take(RTU, lost=1)
        control("comm_est", SERVER.adapter, server.qp_num)
        yield server.expect(IbEvent.USER_ESTABLISHED)
    has(server.status(), notified=0)
    with fails(EISCONN):
        server.notify(COMM_EST)
    server.modify_qp(QpState.RTS)
    yield from qps(client, server)


def opa_gid(lid):
    return 0xFE80 << 112 | 0x00066A << 40 | lid


def opa_lids_travel_in_gids(cm):
    """opensm gives no LID above 16 bits, so the peer is forged."""
    shell("sim remove 1; replug_client add_opa")
    try:
        wire, client, extended = Wire(), cm.ib_id(CLIENT.device), 0x123456
        client.send_req(path(rec_type=PATH_TYPE_OPA, dlid=extended), SERVICE)
        req = wire.take(REQ, dlid=extended)
        has(req.body, local_lid=0, remote_lid=0)
        has(req.body, local_gid=opa_gid(CLIENT.lid), remote_gid=opa_gid(extended))
        yield req

        listener = cm.ib_id(CLIENT.device)
        listener.listen(SERVICE)
        gids = {"local_gid": opa_gid(extended), "remote_gid": opa_gid(CLIENT.lid)}
        header = {"dlid": CLIENT.lid, "sgid": opa_gid(extended), "dgid": CLIENT.gid_number}
        inject(REQ, far_request(local_lid=0, remote_lid=0, **gids), extended, **header)
        request = listener.expect(IbEvent.REQ_RECEIVED)
        has(request.path, rec_type=PATH_TYPE_OPA, dlid=extended, sgid=CLIENT.gid)
        attributes = request.id.init_qp_attr(QpState.RTR)
        has(attributes.ah, dlid=extended)
        request.id.send_rep()
        yield from (request, attributes, wire.take(REP, dlid=extended))
    finally:
        shell("sim remove 1; replug_client")


CASES = [
    a_lid_routed_path_has_no_grh,
    a_grh_routed_path_has_permissive_lids,
    a_routed_request_is_answered_through_its_router,
    data_may_take_other_lids_than_the_messages,
    a_stateless_rej_has_the_flow_label_of_the_header,
    a_rep_and_a_qp_have_the_flow_label_of_the_path,
    the_rej_of_a_consumer_has_the_flow_label_of_the_path,
    a_path_to_a_foreign_gid_is_rejected,
    a_child_pkey_is_used_throughout,
    uc_has_no_attributes_of_reliability,
    xrc_joins_an_initiator_to_a_target,
    a_redirecting_rej_leads_to_another_port_or_qp,
    an_alternate_path_is_loaded_and_armed,
    messages_follow_a_migration,
    only_an_established_connection_migrates,
    a_lap_offers_a_new_alternate_path,
    an_apr_is_counted_and_ignored_since_no_call_sends_a_lap,
    comm_est_establishes_a_connection_whose_rtu_was_lost,
    opa_lids_travel_in_gids,
]
run_beside_c([(case, Probe) for case in CASES])

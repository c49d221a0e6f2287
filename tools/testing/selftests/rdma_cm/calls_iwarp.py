#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: icount batch=counted
"""rdma_cm's calls on iWARP, where iw_cm and the driver decide what InfiniBand's CM would."""

from errno import ECONNREFUSED, ECONNRESET, EINVAL, ENOSYS

from lib.cmtest.hosts import GROUP, SERVICE, connection, member, pair, pattern
from lib.cmtest.ids import request
from lib.cmtest.interfaces import run_through_both
from lib.cmtest.lab import equal, fails, has
from lib.cmtest.values import REMOTE_READ, REMOTE_WRITE, CmEvent, QpState


def ask(cm, data=b"", **param):
    listener, client = pair(cm)
    client.create_qp()
    event = request(listener, client, data, **param)
    event.id.create_qp()
    return event, client


def private_data_arrives_at_its_own_length(cm):
    event, client = ask(cm, pattern(251))
    equal(event.data, pattern(251))
    event.id.accept(pattern(3))
    equal(client.expect(CmEvent.ESTABLISHED).data, pattern(3))


def the_peers_ird_is_reported_as_initiator_depth(cm):
    event, _ = ask(cm, initiator_depth=3, responder_resources=7)
    has(event, initiator_depth=7, responder_resources=3)


def initiator_depth_becomes_the_qps_ord(cm):
    event, client = ask(cm, initiator_depth=4, responder_resources=16)
    event.id.accept(initiator_depth=16, responder_resources=4)
    client.expect(CmEvent.ESTABLISHED)
    event.id.expect(CmEvent.ESTABLISHED)
    # siw reports a QP's ORD as max_dest_rd_atomic, and its IRD as max_rd_atomic.
    has(client.query_qp(), max_dest_rd_atomic=4, max_rd_atomic=16)
    has(event.id.query_qp(), max_dest_rd_atomic=16, max_rd_atomic=4)


def the_sink_of_a_read_gets_remote_write_access(cm):
    event, _ = ask(cm, initiator_depth=0, responder_resources=0)
    for state in QpState.INIT, QpState.RTR:
        has(event.id.init_qp_attr(state), qp_access_flags=REMOTE_READ | REMOTE_WRITE, port_num=1)


def an_id_has_no_path_and_no_access_before_it_connects(cm):
    _, client = pair(cm)
    has(client.query(), num_pri_alt_paths=0, path=None)
    has(client.init_qp_attr(QpState.INIT), qp_access_flags=0, port_num=1)


def a_reject_carries_private_data(cm):
    event, client = ask(cm)
    event.id.reject(pattern(9))
    equal(client.expect(CmEvent.REJECTED, -ECONNRESET).data, pattern(9))


def a_closed_port_rejects(cm):
    client = cm.id("client").resolve(SERVICE)
    client.create_qp()
    try:
        client.connect()
    except ConnectionRefusedError:
        return
    assert client.expect(CmEvent.REJECTED, None).status in (-ECONNREFUSED, -ECONNRESET)


def connect_needs_a_real_qp_and_can_be_tried_again(cm):
    listener, client = pair(cm)
    with fails(EINVAL):
        client.connect()
    client.create_qp()
    request(listener, client)


def disconnect_gives_no_timewait_exit(cm):
    server, client = connection(cm, real_qps=True)
    client.disconnect()
    for end in server, client:
        end.expect(CmEvent.DISCONNECTED)
    assert not cm.poll(1)


def there_is_no_multicast(cm):
    with fails(ENOSYS):
        member(cm).join(GROUP)


def the_iw_cm_id_is_exposed(cm):
    listener, client = pair(cm)
    has(listener.query(), has_iw_cm_id=1)
    has(client.query(), has_iw_cm_id=0)


EITHER = [
    private_data_arrives_at_its_own_length,
    the_peers_ird_is_reported_as_initiator_depth,
    the_sink_of_a_read_gets_remote_write_access,
    an_id_has_no_path_and_no_access_before_it_connects,
    a_reject_carries_private_data,
    a_closed_port_rejects,
    connect_needs_a_real_qp_and_can_be_tried_again,
    disconnect_gives_no_timewait_exit,
    there_is_no_multicast,
]

run_through_both("siw", EITHER, [initiator_depth_becomes_the_qps_ord, the_iw_cm_id_is_exposed])

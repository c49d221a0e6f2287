#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: one-thread batch=calls
"""UD ids on RoCE: SIDR, Q_Keys and multicast."""

from errno import EINVAL

from lib.cmtest.hosts import GROUP, SERVICE, member, pair, pattern
from lib.cmtest.ids import request
from lib.cmtest.interfaces import run_through_both
from lib.cmtest.lab import CLIENT_IP, SERVER_IP, equal, fails, has, igmp_users
from lib.cmtest.values import (
    DEFAULT_QKEY,
    SIDR_REJECT,
    SIDR_UNSUPPORTED,
    CmEvent,
    IpAddress,
    PortSpace,
    QpState,
    QpType,
    gid,
)

QKEY = 0x600DCAFE
QKEY_IN_MASK = 1 << 6


def sidr_carries_private_data_and_gives_the_servers_qp(cm):
    listener, client = pair(cm, PortSpace.UDP)
    with fails(EINVAL):
        client.connect(pattern(181))
    event = request(listener, client, pattern(180))
    equal(event.data, pattern(180))
    has(event.id.query(), source=SERVICE, destination=client.query().source)
    event.id.accept(pattern(136), qp_num=0x4321)
    answer = client.expect(CmEvent.ESTABLISHED)
    has(answer, data=pattern(136), qp_num=0x4321, qkey=DEFAULT_QKEY)
    has(answer.ah, dgid=gid(SERVER_IP), is_global=1, port_num=1)
    with fails(EINVAL):
        event.id.accept()
    assert not cm.poll(0.2)


def sidr_refusals_arrive_as_unreachable(cm):
    listener, client = pair(cm, PortSpace.UDP)
    request(listener, client).id.reject(pattern(136))
    equal(client.expect(CmEvent.UNREACHABLE, SIDR_REJECT).data, pattern(136))
    client = cm.id("client", PortSpace.UDP).resolve(SERVICE)
    with fails(EINVAL):
        request(listener, client).id.accept(pattern(137))
    client.expect(CmEvent.UNREACHABLE, SIDR_REJECT)
    listener.destroy()
    client = cm.id("client", PortSpace.UDP).resolve(SERVICE)
    client.connect()
    client.expect(CmEvent.UNREACHABLE, SIDR_UNSUPPORTED)


def a_chosen_qkey_reaches_the_client_in_every_port_space(cm):
    for space in PortSpace.UDP, PortSpace.IB, PortSpace.TCP:
        listener, client = pair(cm, space, QpType.UD)
        request(listener, client).id.accept(qkey=QKEY)
        has(client.expect(CmEvent.ESTABLISHED), qkey=QKEY)


def only_a_datagram_id_has_a_qkey(cm):
    for space in PortSpace.UDP, PortSpace.IB, PortSpace.TCP:
        for qp_type in QpType.RC, QpType.UD:
            subject = cm.id("client", space, qp_type)
            subject.bind(IpAddress(CLIENT_IP))
            attr = subject.init_qp_attr(QpState.INIT)
            equal(bool(attr.mask & QKEY_IN_MASK), qp_type == QpType.UD)
    listener, client = pair(cm, PortSpace.UDP, QpType.RC)
    server = request(listener, client, qkey=QKEY).id
    server.accept(qkey=QKEY + 1)
    client.expect(CmEvent.CONNECT_RESPONSE)
    for end in server, client:
        has(end.init_qp_attr(QpState.INIT), qkey=0)


def a_qp_gets_the_default_qkey_and_accept_keeps_it(cm):
    listener, client = pair(cm, PortSpace.UDP)
    client.create_qp(qp_type=QpType.UD)
    has(client.query_qp(), qkey=DEFAULT_QKEY, qp_state=QpState.RTS)
    server = request(listener, client).id
    server.create_qp(qp_type=QpType.UD)
    server.accept()
    has(client.expect(CmEvent.ESTABLISHED), qkey=DEFAULT_QKEY, qp_num=server.qp_num)


def accept_refuses_to_replace_the_qkey_of_a_qp(cm):
    listener, client = pair(cm, PortSpace.UDP)
    server = request(listener, client).id
    server.create_qp(qp_type=QpType.UD)
    with fails(EINVAL):
        server.accept(qkey=QKEY)
    client.expect(CmEvent.UNREACHABLE, SIDR_REJECT)


def a_reply_that_would_replace_the_clients_qkey_is_an_error(cm):
    listener, client = pair(cm, PortSpace.UDP)
    client.create_qp(qp_type=QpType.UD)
    request(listener, client).id.accept(qkey=QKEY)
    client.expect(CmEvent.ADDR_ERROR, -EINVAL)
    has(client.init_qp_attr(QpState.INIT), qkey=DEFAULT_QKEY)


def only_a_datagram_id_can_join(cm):
    for space, qp_type in (PortSpace.TCP, QpType.RC), (PortSpace.IB, QpType.UC):
        connected = cm.id("client", space, qp_type)
        connected.bind(IpAddress(CLIENT_IP))
        with fails(EINVAL):
            connected.join(GROUP)
    equal(igmp_users("client", GROUP.host), 0)


def a_join_needs_a_device_a_group_and_no_route(cm):
    wildcard = member(cm, "0.0.0.0")
    routed = cm.id("client", PortSpace.UDP).resolve(SERVICE)
    for joiner, group in (wildcard, GROUP), (routed, GROUP), (member(cm), IpAddress("0.0.0.0")):
        with fails(EINVAL):
            joiner.join(group)


def a_join_gives_a_fully_initialised_address(cm):
    for send_only in False, True:
        joiner = member(cm)
        joiner.join(GROUP, send_only, context=77)
        event = joiner.expect(CmEvent.MULTICAST_JOIN)
        has(event, context=77, qp_num=0xFFFFFF, qkey=DEFAULT_QKEY)
        has(event.ah, dgid=gid(GROUP.host), hop_limit=64, is_global=1, port_num=1)
        has(event.ah, sl=0, flow_label=0, traffic_class=0, static_rate=0)


def igmp_counts_full_members_until_they_leave(cm):
    leaver, destroyed, sender = member(cm), member(cm), member(cm)
    steps = [
        (lambda: sender.join(GROUP, send_only=True), 0),
        (lambda: leaver.join(GROUP), 1),
        (lambda: destroyed.join(GROUP), 2),
        (lambda: destroyed.join(GROUP), 3),
        (lambda: sender.leave(GROUP), 3),
        (lambda: leaver.leave(IpAddress("239.9.9.9")), 3),
        (lambda: leaver.leave(GROUP), 2),
        (lambda: leaver.leave(GROUP), 2),
        (destroyed.destroy, 0),
    ]
    for step, users in steps:
        step()
        equal(igmp_users("client", GROUP.host), users)


def destroy_during_a_join_leaves_the_group(cm):
    for _ in range(50):
        joiner = member(cm)
        joiner.join(GROUP)
        joiner.destroy()
    equal(igmp_users("client", GROUP.host), 0)


EITHER = [
    sidr_carries_private_data_and_gives_the_servers_qp,
    sidr_refusals_arrive_as_unreachable,
    only_a_datagram_id_can_join,
    a_join_needs_a_device_a_group_and_no_route,
    a_join_gives_a_fully_initialised_address,
    igmp_counts_full_members_until_they_leave,
    destroy_during_a_join_leaves_the_group,
]
KERNEL = [
    a_chosen_qkey_reaches_the_client_in_every_port_space,
    only_a_datagram_id_has_a_qkey,
    a_qp_gets_the_default_qkey_and_accept_keeps_it,
    accept_refuses_to_replace_the_qkey_of_a_qp,
    a_reply_that_would_replace_the_clients_qkey_is_an_error,
]

run_through_both("rxe", EITHER, KERNEL)

#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: icount
"""Faults of the C modules that calls alone can reach. It is expected to fail on them."""

import itertools
from contextlib import contextmanager
from errno import ETIMEDOUT

from lib.cmtest.hosts import (
    OTHER_MAC,
    PORT,
    SERVICE,
    connection,
    ib_connection,
    mac_of,
    member,
    pair,
    set_neighbour,
)
from lib.cmtest.ids import establish, request
from lib.cmtest.lab import CLIENT_IP, CLIENT_IP6, SERVER_IP, Ktap, equal, has, igmp_users, shell
from lib.cmtest.probe import Probe
from lib.cmtest.values import (
    COMM_EST,
    DEFAULT_QKEY,
    NODE_RNIC,
    PATH_MIG,
    CmEvent,
    IbEvent,
    IpAddress,
    PortSpace,
    QpState,
    gid,
)

QKEY = 0x600DCAFE
# Less than the C modules' first retry.
SOON = 2


@contextmanager
def servers_mac_changed():
    set_neighbour("client", SERVER_IP, OTHER_MAC)
    try:
        yield
    finally:
        set_neighbour("client", SERVER_IP, mac_of("server"))


def a_negotiated_qkey_is_never_replaced_by_the_default(cm):
    listener, client = pair(cm, PortSpace.UDP)
    server = request(listener, client).id
    server.accept(qkey=QKEY)
    client.expect(CmEvent.ESTABLISHED)
    for end in server, client:
        has(end.init_qp_attr(QpState.INIT), qkey=QKEY)


def a_disconnect_ends_even_if_the_peer_keeps_its_id(cm):
    server, client = connection(cm)
    client.disconnect()
    server.expect(CmEvent.DISCONNECTED)
    client.expect(CmEvent.DISCONNECTED, seconds=SOON)


def a_disconnect_reaches_a_client_that_has_not_sent_its_rtu(cm):
    listener, client = pair(cm)
    server = request(listener, client).id
    server.accept()
    client.expect(CmEvent.CONNECT_RESPONSE)
    server.notify(COMM_EST)
    server.disconnect()
    client.expect(CmEvent.DISCONNECTED, seconds=SOON)


def communication_ids_do_not_give_away_the_next(cm):
    ids = [cm.ib_id("rxe_client").query().local_id for _ in range(64)]
    equal(len({*ids, 0}), 65)
    flipped = [(one ^ other).bit_count() for one, other in itertools.pairwise(ids)]
    assert sum(flipped) > 12 * len(flipped), f"bits that differ from one to the next: {flipped}"


def only_timewait_exit_follows_disconnected(cm):
    server, client = connection(cm)
    server.disconnect()
    client.expect(CmEvent.DISCONNECTED)
    with servers_mac_changed():
        client.disconnect()
        client.expect(CmEvent.TIMEWAIT_EXIT)
    client.expect_nothing(SOON)


def a_nonzero_return_from_a_neighbour_event_closes_the_connection(cm):
    server, client = connection(cm)
    with client.on(CmEvent.UNREACHABLE, returns=1) as same:
        same.hold()
    with servers_mac_changed():
        client.expect(CmEvent.UNREACHABLE, -ETIMEDOUT)
    client.release()
    server.expect(CmEvent.DISCONNECTED, seconds=10)


def a_neighbour_in_another_namespace_is_ignored(cm):
    _, client = connection(cm)
    index = client.query().bound_dev_if
    shell(f"add_namespace other; ip -n other link add twin index {index} up type dummy")
    set_neighbour("other", SERVER_IP, OTHER_MAC, "twin")
    client.expect_nothing(SOON)


def a_gateways_new_mac_is_noticed(cm):
    beyond = IpAddress("198.51.100.1", PORT)
    shell(f"""ip -n server address add {beyond.host}/32 dev eth0
        ip -n client route add {beyond.host} via {SERVER_IP}
        wait_for has_gid rxe_server ffff:c633:6401""")
    client = cm.id("client").resolve(beyond)
    establish(cm.id("server").serve(beyond), client)
    with servers_mac_changed():
        client.expect(CmEvent.UNREACHABLE, -ETIMEDOUT, SOON)


def a_servers_end_is_closed_when_the_clients_mac_changes(cm):
    server, _ = connection(cm)
    set_neighbour("server", CLIENT_IP, OTHER_MAC)
    set_neighbour("server", CLIENT_IP, mac_of("client"))
    server.expect(CmEvent.DISCONNECTED, None, seconds=100)


def a_handler_can_listen_again_during_addr_change(cm):
    shell("""add_namespace bonded; modprobe bonding max_bonds=0
        ip -n bonded -batch - <<END
        link add bond0 type bond mode active-backup fail_over_mac active
        link add first master bond0 type dummy
        link add second master bond0 type dummy
END
        on bonded set_up_host rxe rxe_bonded bond0 1""")
    old, new = cm.id("bonded").serve(SERVICE), cm.id("bonded")
    with old.on(CmEvent.ADDR_CHANGE, returns=1):
        new.serve(SERVICE)
    shell("ip -n bonded link set bond0 type bond active_slave second")
    has(old.expect(CmEvent.ADDR_CHANGE), calls=[0, 0])


def loopback_obeys_the_node_type(cm):
    client = cm.id("client")
    client.restrict_node_type(NODE_RNIC)
    try:
        client.resolve_addr(IpAddress("127.0.0.1", PORT))
    except OSError:
        return
    client.expect(CmEvent.ADDR_ERROR, None)


def ipv6_groups_work_and_their_membership_balances(cm):
    group = IpAddress("ff0e::1234")
    full, sender = member(cm, CLIENT_IP6), member(cm, CLIENT_IP6)
    for joiner in full, sender:
        joiner.join(group, send_only=joiner is sender)
        event = joiner.expect(CmEvent.MULTICAST_JOIN)
        has(event, qp_num=0xFFFFFF, qkey=DEFAULT_QKEY)
        has(event.ah, dgid=gid(group.host))
    sender.leave(group)
    equal(igmp_users("client", group.host), 1)
    full.destroy()
    equal(igmp_users("client", group.host), 0)


def migration_without_an_alternate_path_keeps_the_primary(cm):
    server, client = ib_connection(cm)
    client.notify(PATH_MIG)
    client.send_dreq()
    server.expect(IbEvent.DREQ_RECEIVED, seconds=SOON)


ktap = Ktap()
shell("two_hosts rxe")
set_neighbour("client", SERVICE.host, mac_of("server"))
ktap.run(
    [
        a_negotiated_qkey_is_never_replaced_by_the_default,
        a_disconnect_ends_even_if_the_peer_keeps_its_id,
        a_disconnect_reaches_a_client_that_has_not_sent_its_rtu,
        communication_ids_do_not_give_away_the_next,
        only_timewait_exit_follows_disconnected,
        a_nonzero_return_from_a_neighbour_event_closes_the_connection,
        a_neighbour_in_another_namespace_is_ignored,
        a_gateways_new_mac_is_noticed,
        a_servers_end_is_closed_when_the_clients_mac_changes,
        a_handler_can_listen_again_during_addr_change,
        loopback_obeys_the_node_type,
        ipv6_groups_work_and_their_membership_balances,
        migration_without_an_alternate_path_keeps_the_primary,
    ],
    Probe,
)
ktap.finish()

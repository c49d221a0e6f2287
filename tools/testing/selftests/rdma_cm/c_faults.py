#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: icount batch=counted
"""Faults of the C modules that need no lost packet. It is expected to fail on them."""

import itertools
from contextlib import contextmanager
from errno import ENODEV, ETIMEDOUT

from lib.cmtest.admin import counters
from lib.cmtest.fabric import CLIENT, SERVER, inject, path, shell
from lib.cmtest.hosts import (
    OTHER_MAC,
    PORT,
    SERVICE,
    SERVICE_ID,
    STRANGER,
    connection,
    destroy_waits_for,
    held_request,
    ib_connection,
    mac_of,
    member,
    pair,
    path_to_server,
    set_neighbour,
)
from lib.cmtest.ids import establish, request
from lib.cmtest.lab import CLIENT_IP, CLIENT_IP6, SERVER_IP, Ktap, equal, has, igmp_users, kernel_log, wait_for
from lib.cmtest.mads import LAP, REJ
from lib.cmtest.probe import Probe
from lib.cmtest.values import (
    COMM_EST,
    DEFAULT_QKEY,
    NODE_RNIC,
    PATH_MIG,
    REJ_CONSUMER,
    CmEvent,
    IbAddress,
    IbEvent,
    IpAddress,
    PortSpace,
    QpState,
    gid,
)
from lib.cmtest.wire import Wire

QKEY = 0x600DCAFE
# Less than the C modules' first retry.
SOON = 2
WITHOUT_A_NETDEV = (PortSpace.TCP, IpAddress("127.0.0.1", PORT)), (PortSpace.IB, IbAddress.with_port(SERVER.host, PORT))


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


def listen_again_during_addr_change(cm, driver):
    """As svcrdma and isert do. The second failover meets a listener that has itself taken over."""
    shell(f"""add_namespace {driver}; modprobe bonding max_bonds=0
        ip -n {driver} -batch - <<END
        link add bond0 type bond mode active-backup fail_over_mac active
        link add first master bond0 type dummy
        link add second master bond0 type dummy
END
        on {driver} set_up_host {driver} {driver}_bonded bond0 1""")
    listener = cm.id(driver).serve(SERVICE)
    for slave in "second", "first":
        old, listener = listener, cm.id(driver)
        with old.on(CmEvent.ADDR_CHANGE, returns=1):
            listener.bind(SERVICE)
            listener.listen()
        shell(f"ip -n {driver} link set bond0 type bond active_slave {slave}")
        has(old.expect(CmEvent.ADDR_CHANGE), calls=[0, 0])
        # rxe carries nothing after a failover.
        if driver == "siw":
            client = cm.id(driver).resolve(SERVICE)
            client.create_qp()
            request(listener, client).id.destroy()
            client.destroy()
    listener.destroy()
    cm.id(driver).serve(SERVICE)


def a_listener_destroyed_during_its_handler_waits_quietly(cm):
    def destroy_during(held, listener):
        spent = destroy_waits_for(held, listener, 30)
        assert spent < 0.01, f"it spun for {spent} s"

    plain = cm.ib_id("rxe_server")
    plain.listen(SERVICE_ID)
    with plain.on(IbEvent.REQ_RECEIVED) as child:
        child.hold()
    with kernel_log() as log:
        cm.ib_id("rxe_client").send_req(path_to_server(cm), SERVICE_ID)
        destroy_during(plain.expect(IbEvent.REQ_RECEIVED).id, plain)
        for address in SERVICE, IpAddress("0.0.0.0", PORT):
            listener, server, client = held_request(cm, address)
            destroy_during(server, listener)
            server.accept()
            client.expect(CmEvent.CONNECT_RESPONSE)
            server.destroy()
    equal(log, [])


def two_hosts_may_use_the_same_sidr_request_id(cm):
    shell(f"ip -n client address add {STRANGER}/24 dev eth0")
    listener, client = cm.insert_listen("rxe_server", SERVICE_ID), cm.ib_id("rxe_client")
    with Wire("client") as wire:
        client.send_sidr_req(path_to_server(cm), SERVICE_ID)
        listener.expect(IbEvent.SIDR_REQ_RECEIVED)
        (asked,) = wire.sent()
        wire.send(asked)
        listener.expect_nothing()
        wire.send(asked, STRANGER)
        listener.expect(IbEvent.SIDR_REQ_RECEIVED, seconds=SOON)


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


def infiniband_request(cm):
    """The server's id, the client's, and the ids in the client's messages."""
    listener, client = cm.ib_id(SERVER.device), cm.ib_id(CLIENT.device)
    listener.listen(SERVICE_ID)
    client.send_req(path(), SERVICE_ID)
    server = listener.expect(IbEvent.REQ_RECEIVED).id
    return server, client, {"local_id": client.query().local_id, "remote_id": server.query().local_id}


def a_lap_in_the_wrong_state_changes_no_address(cm):
    server, client, ids = infiniband_request(cm)
    nowhere, dropped = 0x77, counters("ib_cm")["dropped_wrong_state"]
    lap = {"local_lid": nowhere, "remote_lid": SERVER.lid, "subnet_local": 1}
    lap |= {"local_gid": CLIENT.gid_number, "remote_gid": SERVER.gid_number}
    inject(LAP, ids | lap | {"remote_qpn": server.qp_num}, nowhere)
    wait_for(lambda: counters("ib_cm")["dropped_wrong_state"] > dropped)
    server.expect_nothing()
    server.send_rep()
    client.expect(IbEvent.REP_RECEIVED, seconds=SOON)
    attributes = server.init_qp_attr(QpState.RTR)
    has(attributes.ah, dlid=CLIENT.lid)
    has(attributes.alt_ah, dlid=0)


def the_right_ids_mean_nothing_on_another_device(cm):
    server, _, ids = infiniband_request(cm)
    rej = ids | {"rejected": 2, "reason": REJ_CONSUMER}
    inject(REJ, rej, SERVER.lid, dlid=CLIENT.lid)
    server.expect_nothing(SOON)
    inject(REJ, rej, CLIENT.lid)
    server.expect(IbEvent.REJ_RECEIVED, REJ_CONSUMER)


def finds_a_port(client, address):
    try:
        client.resolve_addr(address)
    except OSError as error:
        equal(error.errno, ENODEV)
        return False
    return client.next_event().type is CmEvent.ADDR_RESOLVED


def loopback_and_af_ib_obey_the_node_type(cm):
    for space, address in WITHOUT_A_NETDEV:
        client = cm.id(space=space)
        client.restrict_node_type(NODE_RNIC)
        equal([finds_a_port(each, address) for each in (cm.id(space=space), client)], [True, False])


def loopback_and_af_ib_obey_the_namespace(cm):
    shell("wait_for rdma system set netns exclusive 2>/dev/null; add_namespace apart")
    for space, address in WITHOUT_A_NETDEV:
        equal([finds_a_port(cm.id(host, space), address) for host in ("here", "apart")], [True, False])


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
        a_listener_destroyed_during_its_handler_waits_quietly,
        ipv6_groups_work_and_their_membership_balances,
        migration_without_an_alternate_path_keeps_the_primary,
        two_hosts_may_use_the_same_sidr_request_id,
    ],
    Probe,
)
for driver in "rxe", "siw":
    ktap.check(
        f"{driver}: a handler can listen again during ADDR_CHANGE", listen_again_during_addr_change, Probe, driver
    )
shell("remove_hosts; ib_fabric")
ktap.run(
    [
        a_lap_in_the_wrong_state_changes_no_address,
        the_right_ids_mean_nothing_on_another_device,
        loopback_and_af_ib_obey_the_node_type,
        loopback_and_af_ib_obey_the_namespace,
    ],
    Probe,
)
ktap.finish()

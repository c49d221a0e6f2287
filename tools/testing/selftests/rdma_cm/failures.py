#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: icount batch=counted
"""Provokes each cause of a failure, and reads its record."""

import os
import re
import time
from contextlib import contextmanager, suppress
from errno import EINVAL

from lib.cmtest import fabric
from lib.cmtest.admin import MODULES, counting, table, tuned
from lib.cmtest.hosts import GROUP, NOBODY, PORT, SERVICE, SERVICE_ID, connection, member, pair, path_to_server
from lib.cmtest.ids import request
from lib.cmtest.lab import CLIENT_IP, SERVER_IP, Ktap, equal, fails, has, kernel_log, read, shell, write
from lib.cmtest.mads import PATH_RECORD
from lib.cmtest.probe import Probe
from lib.cmtest.ucma import Ucma
from lib.cmtest.values import CmEvent, IbAddress, IbEvent, IpAddress, PortSpace, QpType

KEPT = 1024
AT_SERVER = {"operation": "accept", "device": "rxe_server", "destination": f"{SERVER_IP}:{PORT}"}
AT_CLIENT = AT_SERVER | {"operation": "connect", "device": "rxe_client"}
ME = f"{read('/proc/self/comm')}:{os.getpid()}"
FAR_AWAY = IpAddress("203.0.113.1", PORT)


@contextmanager
def recorded(words, by=MODULES, **fields):
    """The block must leave a record whose cause starts with these words, and nothing in the log."""
    start = time.time() - 1e-6
    with kernel_log() as log:
        yield
    equal([line for line in log if "_cm" in line], [])
    new = [row for module in by for row in table(module, "failures") if start <= float(row.time) <= time.time()]
    found = [row for row in new if re.match(words, row.cause) and fields.items() <= row.items()]
    assert found, f"no '{words}' with {fields} among:\n" + "\n".join(" ".join(row.values()) for row in new)
    if fields["operation"] in ("connect", "accept"):
        assert found[0].source.startswith(CLIENT_IP), found[0]


def is_rejected(client, **param):
    client.connect(**param)
    client.expect(CmEvent.REJECTED, None)


def does_not_resolve(cm, address):
    client = cm.id("client")
    # The error comes at once or as an event.
    with suppress(OSError):
        client.resolve_addr(address, timeout_ms=2000)
        client.expect(CmEvent.ADDR_ERROR, None)


def nothing_listens(cm):
    words = "nothing listens on that port"
    with recorded(words, **AT_SERVER, owner="-"), recorded(words, **AT_CLIENT, owner=ME):
        with counting("ib_cm") as counted:
            is_rejected(cm.id("client").resolve(SERVICE))
    equal(counted, {"rejected_no_listener": 1})


def misses(listener, words, module, counter):
    with recorded(words, [module], **AT_SERVER, owner=ME), counting(module) as counted:
        is_rejected(listener.session.id("client").resolve(SERVICE))
    equal(counted.get(counter), 1)


def the_listener_is_on_another_address(cm):
    listener = cm.id("server").serve(IpAddress("192.0.2.7", PORT))
    misses(listener, "the listener is on another address", "rdma_cm", "rejected_other_address")


def the_listener_is_on_another_device(cm):
    listener = cm.id("server").serve(IpAddress("198.51.100.1", PORT))
    misses(listener, "the listener is on another device", "ib_cm", "rejected_no_listener")


def the_listener_is_in_another_namespace(cm):
    listener = cm.id("here").serve(IpAddress("0.0.0.0", PORT))
    misses(listener, "the listener is in another namespace", "rdma_cm", "rejected_other_namespace")


def wrong_qp_type(cm):
    cm.id("server", PortSpace.IB, QpType.RC).serve(SERVICE)
    with recorded("wrong QP type.*RC.*UC", **AT_SERVER, owner=ME), counting("rdma_cm") as counted:
        is_rejected(cm.id("client", PortSpace.IB, QpType.UC).resolve(SERVICE))
    has(counted, rejected_wrong_qp_type=1)


def the_application_rejects(cm):
    listener, client = pair(cm)
    with recorded("the application rejected it", **AT_SERVER, owner=ME), recorded("the peer refused", **AT_CLIENT):
        with counting("rdma_cm") as counted:
            request(listener, client).id.reject()
            client.expect(CmEvent.REJECTED, None)
    has(counted, rejected_by_application=1, rejects_received=1)


def the_backlog_is_full(cm):
    cm.id("server").serve(SERVICE, backlog=1)
    clients = [cm.id("client").resolve(SERVICE) for _ in range(2)]
    with recorded("backlog full", **AT_SERVER, owner=ME), counting("rdma_cm") as counted, counting("ib_cm") as deferred:
        for client in clients:
            client.connect()
        time.sleep(10)
    # However often the request is offered again, it is one failure.
    records = sum(row.cause == "backlog full" for row in table("rdma_cm", "failures"))
    equal((records, deferred["deferred"], counted["dropped_backlog_full"] > 0), (1, 1, True))


def the_pending_bound_is_full(cm):
    listener, client = pair(cm)
    with tuned("rxe_server", max_pending_requests=1), recorded("pending bound full", **AT_SERVER, owner=ME):
        request(listener, client)
        cm.id("client").resolve(SERVICE).connect()
        listener.expect_nothing()


def stale_connection(cm):
    _, old = connection(cm)
    _, client = pair(cm)
    with recorded("stale connection", **AT_SERVER, owner=ME), recorded("stale connection", **AT_CLIENT, owner=ME):
        with counting("ib_cm") as counted:
            is_rejected(client, qp_num=old.qp_num)
    has(counted, rejected_stale=1)


def no_route(cm):
    with recorded("no route", operation="resolve_addr", destination=f"203.0.113.1:{PORT}", owner=ME):
        does_not_resolve(cm, FAR_AWAY)


def the_neighbour_does_not_answer(cm):
    with recorded("the neighbour did not answer", operation="resolve_addr", destination=f"{NOBODY.host}:{PORT}"):
        does_not_resolve(cm, NOBODY)


def the_netdev_has_no_rdma_device(cm):
    with recorded("the route's netdev has no RDMA device", operation="resolve_addr"):
        does_not_resolve(cm, IpAddress("198.51.100.1", PORT))


def no_gid(cm):
    shell(f"ip -n client route add {SERVER_IP} dev eth0 src 198.51.100.2")
    try:
        with recorded("no GID of the chosen RoCE version", operation="resolve_addr"):
            does_not_resolve(cm, SERVICE)
    finally:
        shell(f"ip -n client route delete {SERVER_IP}")


def no_answer(cm):
    words = "no answer after 3 tries in 1[345]"
    shell("drop_cm server req all")
    try:
        with (
            recorded(words, ["rdma_cm"], **AT_CLIENT, owner=ME),
            recorded(words, ["ib_cm"], **AT_CLIENT, owner="[rdma_cm]"),
            counting("ib_cm") as counted,
        ):
            client = cm.id("client").resolve(SERVICE)
            # The record has the tries that were made, whatever the knob says by then.
            with tuned("rxe_client", cm_max_retries=2):
                client.connect()
            client.expect(CmEvent.UNREACHABLE, None)
        has(counted, gave_up=1)
    finally:
        shell("stop_dropping_cm server")


def the_peer_never_accepts(cm):
    words = "the peer acknowledged and never accepted"
    with tuned("rxe_client", cm_max_retries=2), recorded(words, **AT_CLIENT, owner="[cm_probe]"):
        listener, client = pair(cm)
        request(listener, client)
        client.expect(CmEvent.UNREACHABLE, None, seconds=300)


def a_kernel_listener_is_named(cm):
    _, old = connection(cm)
    _, client = pair(cm)
    with recorded("stale connection", ["ib_cm"], **AT_SERVER, owner="[cm_probe]"):
        is_rejected(client, qp_num=old.qp_num)


def a_port_that_two_owners_share_names_neither(cm):
    _, old = connection(cm)
    with Ucma() as other:
        other.id("server").serve(IpAddress("192.0.2.7", PORT))
        _, client = pair(cm)
        with recorded("stale connection", ["ib_cm"], **AT_SERVER, owner="[rdma_cm]"):
            is_rejected(client, qp_num=old.qp_num)


def a_direct_user_of_ib_cm_is_named(cm):
    path, by_probe = path_to_server(cm), {"by": ["ib_cm"], "owner": "[cm_probe]"}
    listener, client = cm.ib_id("rxe_other"), cm.ib_id("rxe_client")
    with fails(EINVAL):
        listener.listen((2 << 56) + 1)
    has(table("ib_cm", "failures")[-1], operation="listen", owner="[cm_probe]")
    listener.listen(SERVICE_ID)
    with recorded("the listener is on another device", operation="accept", **by_probe):
        client.send_req(path, SERVICE_ID)
        client.expect(IbEvent.REJ_RECEIVED, None)
    listener = cm.ib_id("rxe_server")
    listener.listen(SERVICE_ID)
    with (
        recorded("this end rejected it with reason 28", operation="accept", **by_probe),
        recorded("the peer rejected it with reason 28", operation="connect", **by_probe),
    ):
        client.send_req(path, SERVICE_ID)
        listener.expect(IbEvent.REQ_RECEIVED).id.destroy()
        client.expect(IbEvent.REJ_RECEIVED, None)
    with recorded("no answer after 1 tries", operation="connect", **by_probe):
        silenced = cm.ib_id("rxe_client")
        silenced.send_req(path, SERVICE_ID, max_cm_retries=0)
        silenced.expect(IbEvent.REQ_ERROR, None)


def a_join_is_refused(cm):
    joiner = cm.id("client")
    joiner.bind(IpAddress(CLIENT_IP))
    with recorded("only a datagram id", operation="join", destination=f"{GROUP.host}:0"), suppress(OSError):
        joiner.join(GROUP)


def the_sa_fails(cm):
    client = cm.id("here", PortSpace.IB, QpType.RC)
    client.resolve_addr(IbAddress.with_port(fabric.SERVER.host, PORT), IbAddress.with_port(fabric.CLIENT.host, 0))
    client.expect(CmEvent.ADDR_RESOLVED)
    with fabric.losing(PATH_RECORD), recorded("the SA failed", operation="resolve_route", device="sim1"):
        client.resolve_route(timeout_ms=1000)
        client.expect(CmEvent.ROUTE_ERROR, None)


def the_sa_refuses_a_join(cm):
    joiner = member(cm)
    with recorded("the SA failed", operation="join", device="sim1"):
        # The SA's own range of MGIDs has no link-local scope.
        joiner.join(IpAddress("ff12:a01b:ffff::8"))
        joiner.expect(CmEvent.MULTICAST_ERROR, None)


def iwarp_is_refused(cm):
    listener, client = pair(cm)
    client.create_qp()
    at_client, at_server = AT_CLIENT | {"device": "siw_client"}, AT_SERVER | {"device": "siw_server"}
    with recorded("the application rejected it", **at_server), recorded("the peer refused", **at_client):
        request(listener, client).id.reject()
        client.expect(CmEvent.REJECTED, None)


def a_process_name_stays_one_field(cm):
    name = read("/proc/self/comm")
    write("/proc/self/comm", "a b\n\\%s")
    try:
        with recorded("no route", operation="resolve_addr", owner=rf"a\x20b\x0a\x5c%s:{os.getpid()}"):
            does_not_resolve(cm, FAR_AWAY)
    finally:
        write("/proc/self/comm", name)


def a_flood_keeps_the_newest_and_logs_nothing(cm):
    ports = range(10000, 10100 + KEPT)
    with kernel_log() as log:
        for port in ports:
            client = cm.id("client").resolve(IpAddress(SERVER_IP, port))
            is_rejected(client)
            client.destroy()
    equal(log, [])
    for module in MODULES:
        equal([row.destination for row in table(module, "failures")], [f"{SERVER_IP}:{p}" for p in ports[-KEPT:]])


shell("""two_hosts rxe
    ip -n server address add 192.0.2.7/24 dev eth0
    ip link add eth1 netns server type veth peer name eth1 netns client
    for end in server:1 client:2; do
        ip -n ${end%:*} address add 198.51.100.${end#*:}/24 dev eth1
        ip -n ${end%:*} link set eth1 up
    done
    add_device server rxe rxe_other eth1
    wait_for on server has_gid rxe_other ffff:c633:6401""")
ktap = Ktap()
ktap.run(
    [
        nothing_listens,
        the_listener_is_on_another_address,
        the_listener_is_on_another_device,
        the_listener_is_in_another_namespace,
        wrong_qp_type,
        the_application_rejects,
        the_backlog_is_full,
        the_pending_bound_is_full,
        stale_connection,
        no_route,
        the_neighbour_does_not_answer,
        the_netdev_has_no_rdma_device,
        no_gid,
        no_answer,
        a_join_is_refused,
        a_process_name_stays_one_field,
    ],
    Ucma,
)
ktap.run(
    [
        the_peer_never_accepts,
        a_kernel_listener_is_named,
        a_port_that_two_owners_share_names_neither,
        a_direct_user_of_ib_cm_is_named,
    ],
    Probe,
)
ktap.run([a_flood_keeps_the_newest_and_logs_nothing], Ucma)
shell("remove_hosts; two_hosts siw")
ktap.run([iwarp_is_refused], Probe)
fabric.shell("remove_hosts; ib_fabric; ipoib_hosts")
ktap.run([the_sa_fails, the_sa_refuses_a_join], Ucma)
ktap.finish()

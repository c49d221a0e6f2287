#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: icount timeout=400 cost=60 batch=packets
"""What a lost or repeated message costs."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

from lib.cmtest import load
from lib.cmtest.hosts import PORT, SERVICE, connection, held_request, pair, pattern
from lib.cmtest.ids import establish, request
from lib.cmtest.lab import CLIENT_IP6, SERVER_IP6, Ktap, equal, has, shell, wait_for
from lib.cmtest.mads import REQ
from lib.cmtest.probe import Probe
from lib.cmtest.ucma import Ucma
from lib.cmtest.values import REJ_CONSUMER, CmEvent, IpAddress, PortSpace
from lib.cmtest.wire import Wire

# Seconds. Idle time is skipped, so waiting is free.
FOREVER = 200
RETRY_INTERVAL = 4.9
REJ_STALE = 10


@contextmanager
def losing(host, message, count=1):
    """Also checks that something was lost."""
    shell(f"drop_cm {host} {message} {count}")
    try:
        yield
    finally:
        dropped = shell(f"dropped_cm {host}; stop_dropping_cm {host}")
    assert int(dropped) > 0, f"no {message} was lost"


@contextmanager
def within(limit, at_least=0):
    start = time.monotonic()
    yield
    took = time.monotonic() - start
    print(f"# took {took:.2f} s")
    assert at_least <= took < limit, f"not within {at_least} to {limit} s"


def hears(end, event, status=0):
    return end.expect(event, status, FOREVER)


def finish_handshake(server, client):
    server.accept()
    hears(client, CmEvent.CONNECT_RESPONSE)
    client.establish()
    hears(server, CmEvent.ESTABLISHED)


def first_lost(cm, host, message, limit, service=SERVICE):
    listener, client = cm.id("server").serve(service), cm.id("client").resolve(service)
    with losing(host, message), within(limit):
        client.connect()
        finish_handshake(hears(listener, CmEvent.CONNECT_REQUEST).id, client)
    listener.expect_nothing(FOREVER)


def req_lost_amid_other_traffic(cm):
    listener, client = pair(cm)
    with load.server(8), load.client(1) as others, losing("server", "req"), within(0.5):
        client.connect()
        others.run("connect", 10, pace_us=5000)
        hears(listener, CmEvent.CONNECT_REQUEST)


def drep_lost(cm, server_keeps_its_id):
    server, client = connection(cm)
    with losing("client", "drep"), within(0.5):
        client.disconnect()
        hears(server, CmEvent.DISCONNECTED)
        server.disconnect()
        if not server_keeps_its_id:
            server.destroy()
        hears(client, CmEvent.DISCONNECTED, None)


def answer_lost(cm, space, message, answer, outcome, status):
    listener, client = pair(cm, space)
    with losing("client", message):
        server = request(listener, client).id
        getattr(server, answer)(pattern(40))
        server.destroy()
        listener.expect_nothing(FOREVER)
    equal(hears(client, outcome, status).data[:40], pattern(40))


def dreq_lost_and_the_id_destroyed(cm, disconnect_first):
    server, client = connection(cm)
    with losing("server", "dreq"), within(10):
        if disconnect_first:
            client.disconnect()
        client.destroy()
        hears(server, CmEvent.DISCONNECTED)


def duplicate_req_after_the_close(cm, qp_number_reused, delay):
    listener, client = pair(cm)
    with Wire("client") as wire:
        server = establish(listener, client)
        (req,) = wire.sent(REQ)
        client.disconnect()
        hears(server, CmEvent.DISCONNECTED)
        server.destroy()
        hears(client, CmEvent.DISCONNECTED)
        client.destroy()
        time.sleep(delay)
        if qp_number_reused:
            successor = cm.id("client").resolve(SERVICE)
            successor.qp_num = client.qp_num
            establish(listener, successor)
        received = load.messages("rxe_server", "cm_rx_msgs", "req")
        wire.send(req)
    equal(cm.poll(FOREVER), None)
    equal(load.messages("rxe_server", "cm_rx_msgs", "req"), received + 1)


def the_client_gives_up_and_its_rej_is_lost(cm):
    listener, client = pair(cm)
    server = request(listener, client).id
    with losing("server", "rej"), within(10):
        client.destroy()
        time.sleep(0.01)
        server.accept()
        event = server.next_event(FOREVER)
    equal(event.type, CmEvent.REJECTED)


def the_client_rejects_the_reply_and_its_rej_is_lost(cm):
    listener, client = pair(cm)
    server = request(listener, client).id
    server.accept()
    hears(client, CmEvent.CONNECT_RESPONSE)
    with losing("server", "rej"), within(10):
        client.reject()
        hears(server, CmEvent.REJECTED, None)


def a_handler_that_takes_100_seconds_connects(cm):
    _, server, client = held_request(cm)
    event = client.poll(100)
    server.release()
    equal(event, None)
    finish_handshake(server, client)


def rtu_lost_after_an_mra(cm):
    listener, client = pair(cm)
    server = request(listener, client).id
    server.accept()
    hears(client, CmEvent.CONNECT_RESPONSE)
    acknowledged = load.messages("rxe_server", "cm_rx_msgs", "mra")
    time.sleep(6)
    assert load.messages("rxe_server", "cm_rx_msgs", "mra") > acknowledged
    with losing("server", "rtu"), within(RETRY_INTERVAL):
        client.establish()
        hears(server, CmEvent.ESTABLISHED)


def two_hundred_connects_to_a_backlog_of_eight(_):
    with Ucma() as cm, load.client(200, port=PORT, hold=True) as clients:
        listener = cm.id("server").serve(SERVICE, backlog=8)
        with within(10):
            clients.run("connect", 200, window=200, wait=False)
            for _ in range(200):
                time.sleep(0.01)
                hears(listener, CmEvent.CONNECT_REQUEST).id.accept()
            wait_for(lambda: clients.figures().connected == 200)
        listener.expect_nothing(FOREVER)


def both_ends_disconnect_a_thousand_at_once(lost):
    devices = "rxe_server", "rxe_client"
    with (
        load.server(1000, keep=True) as server,
        load.client(1000, hold=True, keep=True) as client,
        ThreadPoolExecutor() as pool,
    ):
        client.run("connect", 1000, window=64)
        wait_for(lambda: server.figures().connected == 1000)
        before = [load.messages(device, "cm_tx_msgs", "dreq") for device in devices]
        with losing("server", "drep", lost) if lost else nullcontext(), within(1):
            list(pool.map(lambda job: job.run("disconnect", window=1000), (server, client)))
        sent = [load.messages(device, "cm_tx_msgs", "dreq") - n for device, n in zip(devices, before, strict=True)]
        assert sum(sent) > 1000 and min(sent) > 0, f"no DREQs crossed: {sent}"
        time.sleep(FOREVER)
        for job in (server, client):
            has(job.figures(), disconnected=1000, disconnected_again=0)


def removing_a_device_tells_every_peer():
    """There are more DREQs than the port will queue."""
    count = 20_000
    with load.server(count, ports=2) as server, load.client(count, ports=2, hold=True) as client:
        client.run("connect", count, window=64)
        wait_for(lambda: server.figures().connected == count)
        # At this priority the port sends only while the removal waits for it.
        shell("chrt --fifo 1 rdma link delete rxe_server; sleep 1; add_device server rxe rxe_server eth0")
        shell("wait_for has_gid rxe_server ffff:c000:0201")
        has(client.figures(), disconnected=count)


def the_port_survives(cm, service, take_away, give_back):
    """A send that rxe cannot hand to a link stops its QP1, and with it every later connection."""
    listener = cm.id("server").serve(service)
    client = cm.id("client").resolve(service)
    establish(listener, client)
    listener.destroy()
    try:
        shell(f"{take_away}; sleep 1")
        client.disconnect()
        shell(f"sleep 1; {give_back}; sleep 2")
        establish(cm.id("server").serve(service), cm.id("client").resolve(service))
    except AssertionError:
        shell("remove_hosts; two_hosts rxe")
        raise


def a_silent_peer_is_unreachable(cm):
    _, client = pair(cm)
    with losing("server", "req", "all"), within(90, at_least=60):
        client.connect()
        hears(client, CmEvent.UNREACHABLE, None)


def an_accept_after_100_seconds_connects(cm):
    listener, client = pair(cm)
    server = request(listener, client).id
    equal(cm.poll(100), None)
    finish_handshake(server, client)


def a_rebooted_peer_can_reconnect(cm):
    listener, forgotten = pair(cm)
    stale = establish(listener, forgotten)
    with losing("server", "dreq", "all"):
        forgotten.destroy()
        first, second = (cm.id("client").resolve(SERVICE) for _ in range(2))
        first.qp_num = second.qp_num = forgotten.qp_num
        first.connect()
        hears(first, CmEvent.REJECTED, REJ_STALE)
        hears(stale, CmEvent.DISCONNECTED)
        establish(listener, second)


# The pings keep ib_core's wait for a cold neighbour out of the timings.
shell(f"two_hosts rxe; preload nft sleep; on client ping -c 1 {SERVER_IP6}; on server ping -c 1 {CLIENT_IP6}")
load.load_module()
ktap = Ktap()
SERVICE6 = IpAddress(SERVER_IP6, PORT)
ktap.check("REP lost, new peer", first_lost, Probe, "client", "rep", 0.5)
ktap.check("RTU lost, new peer", first_lost, Probe, "server", "rtu", 0.5, SERVICE6)
ktap.check("REP lost", first_lost, Probe, "client", "rep", 0.5)
ktap.check("RTU lost", first_lost, Probe, "server", "rtu", 0.5)
ktap.check("REQ lost", first_lost, Probe, "server", "req", 1.5)
ktap.check("DREP lost", drep_lost, Probe, False)
ktap.check("DREP lost, and the server keeps its id", drep_lost, Probe, True)
ktap.check("REJ lost", answer_lost, Probe, PortSpace.TCP, "rej", "reject", CmEvent.REJECTED, REJ_CONSUMER)
ktap.check("SIDR_REP lost", answer_lost, Probe, PortSpace.UDP, "sidr_rep", "accept", CmEvent.ESTABLISHED, 0)
ktap.check("destroy's DREQ lost", dreq_lost_and_the_id_destroyed, Probe, False)
ktap.check("DREQ lost, then the id destroyed", dreq_lost_and_the_id_destroyed, Probe, True)
ktap.check("a duplicate REQ during timewait", duplicate_req_after_the_close, Probe, False, 0)
ktap.check("a duplicate REQ after the close", duplicate_req_after_the_close, Probe, False, 2)
ktap.check("the same, with the QP number in use again", duplicate_req_after_the_close, Probe, True, 2)
ktap.run(
    [
        req_lost_amid_other_traffic,
        the_client_gives_up_and_its_rej_is_lost,
        the_client_rejects_the_reply_and_its_rej_is_lost,
        a_handler_that_takes_100_seconds_connects,
        rtu_lost_after_an_mra,
        two_hundred_connects_to_a_backlog_of_eight,
    ],
    Probe,
)
ktap.check("both ends disconnect 1,000 at once", both_ends_disconnect_a_thousand_at_once, 0)
ktap.check("the same, and 10 DREPs are lost", both_ends_disconnect_a_thousand_at_once, 10)
ADDRESS, ROUTE = "ip -n client address %s 192.0.2.2/24 dev eth0", "ip -n client route %s 2001:db8::/64 dev eth0"
# rxe gives up a device whose own netdev is set down.
NEW_SERVER = "ip -n server link set eth0 up; rdma link delete rxe_server; add_device server rxe rxe_server eth0"
for what, *case in (
    ("a deleted GID", SERVICE, ADDRESS % "del", ADDRESS % "add"),
    ("no route", SERVICE6, ROUTE % "del", ROUTE % "add"),
    ("no carrier", SERVICE, "ip -n server link set eth0 down", NEW_SERVER),
):
    ktap.check(f"the port survives a send with {what}", the_port_survives, Probe, *case)
ktap.run([a_silent_peer_is_unreachable, an_accept_after_100_seconds_connects, a_rebooted_peer_can_reconnect], Probe)
ktap.run([removing_a_device_tells_every_peer])
ktap.finish()

#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: kernel=debug cpus=4 append=ib_core.recv_queue_size=64 timeout=600 cost=130 batch=racing
"""Destroys ids while something else is using them: the kinds of race behind the C modules' CVEs.

KASAN, lockdep and kmemleak watch the memory. cm_probe fails a case if an event reaches a destroyed
id, or one whose handler is running.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

from lib.cmtest.admin import port_directory
from lib.cmtest.fabric import CLIENT, SERVER, control, shell
from lib.cmtest.hosts import (
    GROUP,
    NOBODY,
    OTHER_MAC,
    PORT,
    SERVICE,
    SERVICE_ID,
    connection,
    destroy_waits_for,
    held_request,
    mac_of,
    member,
    pair,
    path_to_server,
    set_neighbour,
)
from lib.cmtest.ids import establish, request
from lib.cmtest.lab import SERVER_IP, Ktap, equal, igmp_users, kernel_log, wait_for, write
from lib.cmtest.probe import Probe, ProbeError
from lib.cmtest.ucma import Ucma
from lib.cmtest.values import CmEvent, IbEvent, IpAddress

ROUNDS = 12
ANY = IpAddress("0.0.0.0", PORT)
random = Random(1)
background = ThreadPoolExecutor(1)


def race(*runners):
    """Starts each in a thread of its own, within a few milliseconds of the others."""
    start = threading.Barrier(len(runners))

    def run(runner, delay):
        start.wait()
        time.sleep(delay)
        runner()

    delays = [random.choice([0, 0.001, 0.01]) * random.random() for _ in runners]
    # A used pool can miscount its idle threads, and start too few to fill the barrier.
    with ThreadPoolExecutor(len(runners)) as threads:
        list(threads.map(run, runners, delays))


def may_lose(call, *arguments):
    """A call that may find its id gone."""

    def run():
        with suppress(OSError, ProbeError):
            call(*arguments)

    return run


def destroy_against_listen(cm):
    for _ in range(ROUNDS):
        listener = cm.id("server")
        listener.bind(random.choice([SERVICE, ANY]))
        race(may_lose(listener.listen), listener.destroy)
    establish(*pair(cm))


def destroy_against_arriving_requests(cm):
    for _ in range(ROUNDS):
        listener = cm.id("server").serve(random.choice([SERVICE, ANY]))
        listener.returns(CmEvent.CONNECT_REQUEST, 1)
        clients = [cm.id("client").resolve(SERVICE) for _ in range(3)]
        race(listener.destroy, *(client.connect for client in clients))
        for client in clients:
            client.expect(CmEvent.REJECTED, None)


def destroy_against_a_shared_listen(cm):
    path = path_to_server(cm)
    for _ in range(ROUNDS):
        sharers = [cm.insert_listen("rxe_server", SERVICE_ID) for _ in range(2)]
        for sharer in sharers:
            sharer.returns(IbEvent.REQ_RECEIVED, 1)
        client = cm.ib_id("rxe_client")
        race(lambda new=client: new.send_req(path, SERVICE_ID), *(s.destroy for s in sharers))
        client.expect(IbEvent.REJ_RECEIVED, None)


def destroy_against_resolve(cm):
    for _ in range(ROUNDS):
        answered, unanswered, routed = (cm.id("client") for _ in range(3))
        unanswered.resolve_addr(NOBODY)
        routed.resolve_addr(SERVICE)
        routed.expect(CmEvent.ADDR_RESOLVED)
        race(
            may_lose(answered.resolve_addr, SERVICE),
            may_lose(routed.resolve_route),
            *(each.destroy for each in (answered, unanswered, routed)),
        )
    equal(shell("rdma resource show cm_id"), "")


def a_handler_destroys_its_id_during_resolve(cm):
    for event in [CmEvent.ADDR_RESOLVED, CmEvent.ROUTE_RESOLVED] * (ROUNDS // 2):
        client = cm.id("client")
        with client.on(CmEvent.ADDR_RESOLVED) as same:
            same.resolve_route()
        client.returns(event, 1)
        client.resolve_addr(SERVICE)
        wait_for(lambda resolver=client: resolver.status().destroyed)
    shell("wait_for has_no_ids client")


def destroy_against_a_running_handler(cm):
    for event in CmEvent.CONNECT_REQUEST, CmEvent.ESTABLISHED, CmEvent.DISCONNECTED:
        listener, client = pair(cm)
        with listener.on(event) as child:
            child.hold()
        if event is CmEvent.CONNECT_REQUEST:
            server = request(listener, client).id
        else:
            server = establish(listener, client)
            # This also queues an event behind the handler of ESTABLISHED.
            client.disconnect()
        if event is CmEvent.DISCONNECTED:
            server.expect(event)
        destroy_waits_for(server, server)
        assert client.next_event().type in (CmEvent.REJECTED, CmEvent.DISCONNECTED)
        listener.destroy()


def both_ends_destroy_at_any_point_of_a_handshake(cm):
    listener = cm.id("server").serve(SERVICE)
    for _ in range(ROUNDS):
        client = cm.id("client").resolve(SERVICE)
        with client.on(CmEvent.CONNECT_RESPONSE) as same:
            same.establish()
            same.disconnect()
        server = request(listener, client).id
        race(may_lose(server.accept), server.destroy, client.destroy)
    listener.destroy()
    equal(shell("rdma resource show cm_id"), "")


def destroy_against_a_listeners_handler(cm):
    for address in SERVICE, ANY:
        listener, server, _ = held_request(cm, address)
        destroy_waits_for(server, listener)
        server.destroy()


def destroy_a_listener_under_a_lock_that_its_connections_take(cm):
    """nvmet does, with nvmet_config_sem, if a command arrives before the RTU. Lockdep must accept it."""
    for address in SERVICE, ANY:
        listener = cm.id("server").serve(address)
        with listener.on(CmEvent.ESTABLISHED) as child:
            child.call("query", guarded=True)
        establish(listener, cm.id("client").resolve(SERVICE)).destroy()
        with kernel_log() as log:
            listener.call("destroy", guarded=True)
        equal([line for line in log if "WARNING" in line], [])


def destroy_an_id_that_never_listened(cm):
    """nvmet does under that same lock, and svcrdma from the handler of the listener that it was to replace."""
    idle, bound, spare = (cm.id("server") for _ in range(3))
    bound.bind(IpAddress(SERVER_IP, PORT + 1))
    listener, client = pair(cm)
    with listener.on(CmEvent.CONNECT_REQUEST):
        spare.destroy()
    with listener.on(CmEvent.ESTABLISHED) as child:
        child.call("query", guarded=True)
    with kernel_log() as log:
        establish(listener, client).destroy()
        for unused in idle, bound:
            unused.call("destroy", guarded=True)
    equal([line for line in log if "WARNING" in line], [])
    assert spare.status().destroyed


def destroy_against_a_timeout(cm):
    """The requests go to a MAC address that nobody has, and time out after 8 ms."""
    path = path_to_server(cm) | {"dmac": bytes.fromhex(OTHER_MAC.replace(":", "")), "packet_life_time": 0}
    brief = {"remote_cm_response_timeout": 11, "max_cm_retries": 0}
    set_neighbour("client", SERVER_IP, OTHER_MAC)
    try:
        for _ in range(ROUNDS):
            client = cm.ib_id("rxe_client")
            client.send_req(path, SERVICE_ID, **brief)
            time.sleep(0.02 * random.random())
            client.destroy()
        client = cm.ib_id("rxe_client")
        with client.on(IbEvent.REQ_ERROR) as same:
            same.hold()
        client.send_req(path, SERVICE_ID, **brief)
        client.expect(IbEvent.REQ_ERROR, None)
        destroy_waits_for(client, client)
    finally:
        set_neighbour("client", SERVER_IP, mac_of("server"))


def one_connections_events_keep_their_order(cm):
    """Each client sends its RTU and its DREQ together."""
    listener = cm.id("server").serve(SERVICE)
    clients = [cm.id("client").resolve(SERVICE) for _ in range(8)]
    for client in clients:
        with client.on(CmEvent.CONNECT_RESPONSE) as same:
            same.establish()
            same.disconnect()
    servers = [request(listener, client).id for client in clients]
    race(*(server.accept for server in servers))
    for server in servers:
        server.expect(CmEvent.ESTABLISHED)
        server.expect(CmEvent.DISCONNECTED)


def destroy_against_a_join(cm):
    for _ in range(ROUNDS):
        joiner = member(cm)
        joiner.join(GROUP)
        race(may_lose(joiner.join, GROUP), may_lose(joiner.leave, GROUP), joiner.destroy)
    equal(igmp_users("client", GROUP.host), 0)


def destroy_against_a_neighbour_event(cm):
    true_mac = mac_of("server")
    for _ in range(ROUNDS // 4):
        first, *clients = (cm.id("client").resolve(SERVICE) for _ in range(12))
        for client in clients[::3]:
            client.returns(CmEvent.UNREACHABLE, 1)

        def destroy_once_it_starts(first=first, clients=clients):
            first.expect(CmEvent.UNREACHABLE, None)
            for client in reversed(clients):
                may_lose(client.destroy)()

        # The first handler holds up the rest wherever events share a queue.
        with first.on(CmEvent.UNREACHABLE) as same:
            same.sleep(0.01)
        race(lambda: set_neighbour("client", SERVER_IP, OTHER_MAC), destroy_once_it_starts)
        first.destroy()
        set_neighbour("client", SERVER_IP, true_mac)
    shell("wait_for has_no_ids client")


def use_roce_v1():
    """The simulator carries nothing else."""
    for adapter in SERVER, CLIENT:
        with port_directory(adapter.device) as port:
            write(f"{port}/default_roce_mode", "IB/RoCE v1")


def destroy_against_device_removal(cm):
    for _ in range(ROUNDS // 4):
        first = member(cm)
        first.join(GROUP)
        first.expect(CmEvent.MULTICAST_JOIN)
        ends = [end for _ in range(4) for end in connection(cm)]
        pending = cm.id("client")
        pending.resolve_addr(NOBODY, IpAddress(first.query().source.host))
        listeners = [cm.id("client").serve(ANY), cm.id("server").serve(SERVICE)]

        def destroy_once_it_starts(first=first, rest=(*ends, pending, *listeners)):
            while first.next_event().type is not CmEvent.DEVICE_REMOVAL:
                pass
            for other in reversed(rest):
                may_lose(other.destroy)()

        race(lambda: control("remove", CLIENT.adapter), destroy_once_it_starts)
        shell("replug_roce_client")
        use_roce_v1()
    establish(*pair(cm))


def listen_and_destroy_against_a_new_device(cm):
    """Wildcard listeners come and go while each is being extended to a device, and taken off it."""
    listeners = [cm.id("server").serve(IpAddress("0.0.0.0", PORT + number)) for number in range(ROUNDS)]
    plugging = background.submit(
        shell, "for _ in 1 2 3; do sim remove 1; sim add 1; done; sim remove 1; replug_roce_client"
    )
    while not plugging.done():
        number = random.randrange(ROUNDS)
        listeners[number].destroy()
        listeners[number] = cm.id("server").serve(IpAddress("0.0.0.0", PORT + number))
    plugging.result()
    use_roce_v1()
    establish(listeners[0], cm.id("client").resolve(SERVICE))


def removal_waits_until_the_consumer_destroys_its_id(cm):
    _, client = connection(cm, real_qps=True)
    client.returns(CmEvent.DEVICE_REMOVAL, 0)
    removal = background.submit(shell, "rdma link delete rxe_client")
    client.expect(CmEvent.DEVICE_REMOVAL)
    time.sleep(0.3)
    assert not removal.done(), "the device went while an id was using it"
    client.destroy()
    removal.result()


KERNEL = [
    destroy_against_arriving_requests,
    destroy_against_a_shared_listen,
    destroy_against_resolve,
    a_handler_destroys_its_id_during_resolve,
    destroy_against_a_running_handler,
    both_ends_destroy_at_any_point_of_a_handshake,
    destroy_against_a_listeners_handler,
    destroy_a_listener_under_a_lock_that_its_connections_take,
    destroy_an_id_that_never_listened,
    destroy_against_a_timeout,
    one_connections_events_keep_their_order,
    destroy_against_a_join,
    destroy_against_a_neighbour_event,
    removal_waits_until_the_consumer_destroys_its_id,
]

ktap = Ktap()
shell("serve_from_here; two_hosts rxe")
# Only ucma may be asked to destroy an id during another call on it.
ktap.run([destroy_against_listen, destroy_against_resolve, destroy_against_a_join], Ucma, label="ucma")
ktap.run(KERNEL, Probe, label="kernel")
ktap.check("no reference keeps a device", shell, "remove_hosts")
# Each rxe device has thousands of sysfs files, so the simulator's come and go many times as fast.
shell("roce_hosts")
use_roce_v1()
ktap.run([destroy_against_device_removal, listen_and_destroy_against_a_new_device], Probe, label="sim")
ktap.check("sim: no reference keeps a device", shell, "rmmod ib_sim; remove_hosts")
ktap.finish()

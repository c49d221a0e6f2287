#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: icount timeout=400 cost=40 batch=packets
"""Messages that must be dropped and counted, and a flood of requests. The C modules have no such counters."""

import time
from contextlib import contextmanager

from lib.cmtest import load
from lib.cmtest.admin import counters, counting, port_directory
from lib.cmtest.hosts import PORT, STRANGER, pair
from lib.cmtest.ids import establish, request
from lib.cmtest.lab import Ktap, equal, has, kernel_log, read, shell, wait_for
from lib.cmtest.mads import DREQ, REJ, REQ, RTU
from lib.cmtest.probe import Probe
from lib.cmtest.values import REJ_CONSUMER, CmEvent
from lib.cmtest.wire import Wire, burst, fields

# As Documentation/faults.rst states.
BOUND, MOST_BYTES = 16384, 64 << 20


@contextmanager
def dropped(cm, counter, count=1):
    before = counters("ib_cm")[counter]
    with counting("ib_cm") as rises, kernel_log() as log:
        yield
        wait_for(lambda: counters("ib_cm")[counter] >= before + count)
        equal(cm.poll(0.2), None)
    equal({name: rise for name, rise in rises.items() if name.startswith("dropped")}, {counter: count})
    equal(log, [])


def a_good_req(cm, wire):
    """Gives a listener, and a REQ that it has not seen."""
    listener, client = pair(cm)
    server = request(listener, client).id
    req = fields(REQ, wire.sent(REQ)[0])
    server.reject()
    client.expect(CmEvent.REJECTED, REJ_CONSUMER)
    return listener, req | {"local_id": req.local_id ^ 1 << 31}


def bad_reqs(cm, counter, spoil):
    with Wire("client") as wire:
        listener, req = a_good_req(cm, wire)
        mads = spoil(req)
        with dropped(cm, counter, len(mads)):
            for mad in mads:
                wire.send(mad)
        wire.send(REQ.pack(req))
        listener.expect(CmEvent.CONNECT_REQUEST)


def cut_short(req):
    return [REQ.pack(req)[:length] for length in (4, 24, 100, 252)]


def malformed(req):
    """An MRA for no kind of message, and a REJ with more information than fits."""
    return [REQ.pack(req | {"attribute": 0x11, "service_id": 3 << 62}), REJ.pack({"info_length": 127})]


def unknown(req):
    return [REQ.pack(req | {"attribute": attribute}) for attribute in (0, 1, 0xF, 0x1B, 0x1010, 0xFFFF)]


def from_the_wrong_address(cm, message, event, status):
    listener, client = pair(cm)
    with Wire("client") as wire:
        server = establish(listener, client)
        rtu = fields(RTU, wire.sent(RTU)[0])
        rest = {"remote_qpn": server.qp_num} if message is DREQ else {"rejected": 1, "reason": status}
        mad = message.pack({"local_id": rtu.local_id, "remote_id": rtu.remote_id} | rest)
        with dropped(cm, "dropped_wrong_address"):
            wire.send(mad, STRANGER)
        wire.send(mad)
        server.expect(event, status)


def a_flood_of_requests_is_bounded(cm):
    count = 10 * BOUND
    with port_directory("rxe_server") as port:
        equal(int(read(f"{port}/max_pending_requests")), BOUND)
    with Wire("client") as wire:
        listener, req = a_good_req(cm, wire)
        listener.destroy()
        template = REQ.pack(req)
        head, middle, tail = template[:24], template[28:56], template[59:]
        with (
            load.server(count, port=PORT, answer="queue", backlog=65535) as flooded,
            load.server(8),
            load.client(1) as others,
            counting("ib_cm") as rises,
            kernel_log() as log,
        ):
            others.run("connect")
            received = load.messages("rxe_server", "cm_rx_msgs", "req")
            start = peak = load.slab_bytes()
            for first in range(1, count + 1, 256):
                with burst():
                    for number in range(first, first + 256):
                        # A new communication id and QP number.
                        wire.send(b"%b%b%b%b%b" % (head, number.to_bytes(4), middle, number.to_bytes(3), tail))
                peak = max(peak, load.slab_bytes())
                others.run("connect")
            time.sleep(1)
            print(f"# {peak - start} bytes at most, {(peak - start) // BOUND} for each pending request")
            assert load.messages("rxe_server", "cm_rx_msgs", "req") - received >= count
            has(others.figures(), established=1 + count // 256)
            has(flooded.figures(), requests=BOUND)
    equal(rises["dropped_pending_limit"], count - BOUND)
    assert peak - start < MOST_BYTES
    equal(log, [])


shell("two_hosts rxe")
ktap = Ktap()
ktap.check("short MADs are dropped and counted", bad_reqs, Probe, "dropped_short", cut_short)
ktap.check("malformed MADs are dropped and counted", bad_reqs, Probe, "dropped_malformed", malformed)
ktap.check("unknown MADs are dropped and counted", bad_reqs, Probe, "dropped_unknown", unknown)
ktap.check("a REJ from the wrong address", from_the_wrong_address, Probe, REJ, CmEvent.REJECTED, REJ_CONSUMER)
ktap.check("a DREQ from the wrong address", from_the_wrong_address, Probe, DREQ, CmEvent.DISCONNECTED, 0)
ktap.run([a_flood_of_requests_is_bounded], Probe)
ktap.finish()

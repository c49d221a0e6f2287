#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: icount batch=counted
"""The knobs that the C modules lack, and what each does to the wire or the clock."""

import os
import socket
import time
from contextlib import contextmanager
from errno import EINVAL, EOPNOTSUPP, ETIMEDOUT

from lib.cmtest.admin import counting, port_directory, tuned
from lib.cmtest.hosts import SERVICE, connection, pair
from lib.cmtest.ids import establish, request
from lib.cmtest.lab import Ktap, equal, fails, has, kernel_log, on, read, shell, write
from lib.cmtest.mads import REQ
from lib.cmtest.probe import Probe
from lib.cmtest.values import CmEvent, PortSpace, QpState

# Each one's least value, default and greatest value.
KNOBS = {
    "cm_response_timeout": (8, 20, 31),
    "cm_max_retries": (0, 15, 15),
    "roce_packet_lifetime": (0, 16, 31),
    "early_retry": (0, 1, 1),
    "max_pending_requests": (1, 16384, 1048576),
}
IB_CM_KNOBS = "early_retry", "max_pending_requests"
ETH_P_IP = 0x0800
# The IP and UDP headers, the BTH and the DETH.
MAD_OFFSET = 20 + 8 + 12 + 8


def takes_its_range_and_no_more(knob, least, default, most):
    with tuned("rxe_client", **{knob: default}), port_directory("rxe_client") as port:
        path = f"{port}/{knob}"
        equal(os.stat(path).st_mode & 0o777, 0o644)
        for value in least, most:
            for typed in f"{value}", f"{value}\n", f" {value} \r\n", f"\t+{value}", f"{value:#x}\n", f"{value:#X}":
                write(path, typed)
                equal(read(path), str(value))
            for typed in least - 1, most + 1, most + 2**32, "\n", f"{value}s", f"{value}.0", f"{value} {value}":
                with kernel_log() as log, fails(EINVAL), open(path, "wb", buffering=0) as file:
                    file.write(str(typed).encode())
                equal(read(path), str(value))
                assert len(log) == 1 and f"{knob} takes " in log[0] and str(most) in log[0], log
        with port_directory("rxe_server") as untouched:
            equal(read(f"{untouched}/{knob}"), str(default))


def words_may_have_any_case():
    with port_directory("rxe_client") as port:
        for knob, typed, shown in (
            ("early_retry", "Off\n", "0"),
            ("early_retry", "YES", "1"),
            ("default_roce_mode", " roce V2 \r\n", "RoCE v2"),
            ("default_roce_tos", " 0X6A \r\n", "106"),
            ("default_roce_tos", "\t+0", "0"),
        ):
            write(f"{port}/{knob}", typed)
            equal(read(f"{port}/{knob}"), shown)


@contextmanager
def requests_on_the_wire():
    """Gives a list, which afterwards holds the REQs that came to the server."""
    requests = []
    with on("server"):
        tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK, socket.htons(ETH_P_IP))
    with tap:
        yield requests
        while True:
            try:
                mad = int.from_bytes(tap.recv(2048)[MAD_OFFSET:][:256])
            except BlockingIOError:
                return
            if REQ.matches(mad):
                requests.append(REQ.unpack(mad))


@contextmanager
def losing(host, message, count):
    shell(f"drop_cm {host} {message} {count}")
    try:
        yield
    finally:
        shell(f"stop_dropping_cm {host}")


def seconds(exponent):
    return 4.096e-6 * 2**exponent


def seconds_to_give_up(client):
    start = time.monotonic()
    client.connect()
    client.expect(CmEvent.UNREACHABLE, -ETIMEDOUT, seconds=300)
    return time.monotonic() - start


def the_request_carries_the_settings(cm):
    listener = cm.id("server").serve(SERVICE)
    with requests_on_the_wire() as sent:
        with tuned("rxe_client", cm_response_timeout=17, cm_max_retries=4, roce_packet_lifetime=18):
            client = cm.id("client").resolve(SERVICE)
            server = establish(listener, client)
        establish(listener, cm.id("client").resolve(SERVICE))
    has(sent[0], remote_timeout=17, local_timeout=17, max_retries=4, ack_timeout=19)
    has(sent[-1], remote_timeout=20, local_timeout=20, max_retries=15, ack_timeout=17)
    for end in client, server:
        has(end.init_qp_attr(QpState.RTS), timeout=19)


def an_ids_own_ack_timeout_wins(cm):
    with tuned("rxe_client", roce_packet_lifetime=12):
        client = cm.id("client")
        client.set_option("ack_timeout", 19)
        equal(client.resolve(SERVICE).query().path.packet_life_time, 18)


def gives_up_on_time(cm, timeout, retries, lifetime):
    knobs = {"cm_response_timeout": timeout, "cm_max_retries": retries, "roce_packet_lifetime": lifetime}
    with tuned("rxe_client", **knobs), losing("server", "req", "all"), requests_on_the_wire() as sent:
        waited = seconds_to_give_up(cm.id("client").resolve(SERVICE))
    equal(len(sent), retries + 1)
    expected = (retries + 1) * (seconds(timeout) + 2 * seconds(lifetime))
    assert 0.9 < waited / expected < 1.1, f"gave up after {waited} s, not {expected} s"


def sidr_gives_up_on_time(cm):
    with tuned("rxe_client", cm_response_timeout=18, cm_max_retries=2), losing("server", "sidr_req", "all"):
        waited = seconds_to_give_up(cm.id("client", PortSpace.UDP).resolve(SERVICE))
        equal(shell("dropped_cm server"), "3")
    assert 0.9 < waited / (3 * seconds(18)) < 1.1, f"gave up after {waited} s"


def early_retry_repairs_a_loss_sooner(cm):
    def seconds_to_connect(early):
        with tuned("rxe_client", early_retry=early), tuned("rxe_server", early_retry=early):
            with losing("client", "rep", 1):
                start = time.monotonic()
                connection(cm)[0].destroy()
                return time.monotonic() - start

    with_it, without = seconds_to_connect(1), seconds_to_connect(0)
    assert with_it < 0.5 and 4 < without < 6, f"{with_it} s with it and {without} s without"


def requests_beyond_the_pending_bound_wait_their_turn(cm):
    with tuned("rxe_server", max_pending_requests=2), counting("ib_cm") as counted:
        listener, first = pair(cm)
        pending = request(listener, first).id
        request(listener, cm.id("client").resolve(SERVICE))
        third = cm.id("client").resolve(SERVICE)
        third.connect(b"third")
        listener.expect_nothing(10)
        third.expect_nothing()
        pending.reject()
        pending.destroy()
        equal(listener.expect(CmEvent.CONNECT_REQUEST).data[:5], b"third")
    assert counted["dropped_pending_limit"] >= 1


def ib_cm_knobs_are_refused(device):
    with port_directory(device) as port:
        for knob in IB_CM_KNOBS:
            with fails(EOPNOTSUPP):
                read(f"{port}/{knob}")
            with fails(EOPNOTSUPP):
                write(f"{port}/{knob}", 1)


shell("two_hosts rxe; ip link add spare type dummy; add_device here siw siw0 spare")
ktap = Ktap()
for knob, values in KNOBS.items():
    ktap.check(f"{knob} takes its range and no more", takes_its_range_and_no_more, knob, *values)
ktap.run([words_may_have_any_case])
ktap.run(
    [
        the_request_carries_the_settings,
        an_ids_own_ack_timeout_wins,
        sidr_gives_up_on_time,
        early_retry_repairs_a_loss_sooner,
        requests_beyond_the_pending_bound_wait_their_turn,
    ],
    Probe,
)
for settings in (20, 15, 16), (18, 5, 16), (16, 3, 14), (18, 0, 18):
    ktap.check(f"gives up on time with timeout, retries and lifetime {settings}", gives_up_on_time, Probe, *settings)
ktap.check("an iWARP port has no ib_cm knobs", ib_cm_knobs_are_refused, "siw0")
shell('cm-use c "$LAB_RDMA_CM"')
ktap.check("the C ib_cm has no ib_cm knobs", ib_cm_knobs_are_refused, "rxe_client")
ktap.check("the other knobs work over the C ib_cm", the_request_carries_the_settings, Probe)
ktap.finish()

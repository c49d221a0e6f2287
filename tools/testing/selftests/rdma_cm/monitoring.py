#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: icount batch=counted
"""The id lists, counters and histograms in debugfs, and how the modules name themselves."""

import os
import re
import time
from collections import Counter
from errno import EACCES

from lib.cmtest.admin import DEBUGFS, MODULES, counting, rows, table, tuned
from lib.cmtest.hosts import PORT, SERVICE, connection, pair
from lib.cmtest.ids import establish, request
from lib.cmtest.lab import SERVER_IP, Ktap, equal, fails, has, kernel_log, read, shell, wait_for
from lib.cmtest.probe import Probe
from lib.cmtest.ucma import Ucma
from lib.cmtest.values import CmEvent, IpAddress

FILES = "connect_time", "counters", "failures", "ids"
NOBODY_UID = 65534


def only_root_can_read():
    for module in MODULES:
        equal(sorted(os.listdir(f"{DEBUGFS}/{module}")), list(FILES))
        # Some hosts open debugfs itself to all.
        directory = os.open(f"{DEBUGFS}/{module}", os.O_PATH)
        os.seteuid(NOBODY_UID)
        try:
            for name in FILES:
                with fails(EACCES):
                    os.open(name, os.O_RDONLY, dir_fd=directory)
        finally:
            os.seteuid(0)
            os.close(directory)


def states(module):
    return sorted((row.device, row.state) for row in table(module, "ids") if not row.state.lower().startswith("listen"))


def has_states(client, server):
    """Each is a state in rdma_cm and one in ib_cm."""
    # ib_cm's state can change once more as the handler returns.
    time.sleep(0.01)
    for module, at_client, at_server in zip(("rdma_cm", "ib_cm"), client, server, strict=True):
        equal(states(module), [("rxe_client", at_client), ("rxe_server", at_server)])


def ids_show_each_step_of_a_connection(cm):
    listener, client = pair(cm)
    server = request(listener, client).id
    has_states(("connecting", "REQ_SENT"), ("pending", "MRA_REQ_SENT"))
    server.accept()
    client.expect(CmEvent.CONNECT_RESPONSE)
    has_states(("responded", "MRA_REP_SENT"), ("accepted", "REP_SENT"))
    client.establish()
    server.expect(CmEvent.ESTABLISHED)
    has_states(("established", "ESTABLISHED"), ("established", "ESTABLISHED"))
    client.disconnect()
    server.expect(CmEvent.DISCONNECTED)
    server.disconnect()
    for kind in CmEvent.DISCONNECTED, CmEvent.TIMEWAIT_EXIT:
        client.expect(kind)
    server.expect(CmEvent.TIMEWAIT_EXIT)
    has_states(("disconnected", "IDLE"), ("disconnected", "IDLE"))


def ids_tell_a_waiting_connect_from_a_dead_one(cm):
    shell("drop_cm server req all")
    try:
        start = time.monotonic()
        client = cm.id("client").resolve(SERVICE)
        client.connect()
        time.sleep(12)
        (upper,), (lower,) = table("rdma_cm", "ids"), table("ib_cm", "ids")
        assert 12 <= float(lower.age) <= float(upper.age) + 0.1 <= time.monotonic() - start + 0.1, (upper, lower)
        peer = {"destination": f"{SERVER_IP}:{PORT}", "device": "rxe_client"}
        has(upper, state="connecting", comm_id=lower.id, owner="[cm_probe]", **peer)
        has(lower, state="REQ_SENT", **peer)
        # Two on schedule, and perhaps an early one.
        assert lower.retries in ("2", "3"), lower
        client.expect(CmEvent.UNREACHABLE, None, seconds=120)
        equal(states("rdma_cm"), [("rxe_client", "failed")])
    finally:
        shell("stop_dropping_cm server")


def the_manuals_command_gives_state_age_retries_and_peer(cm):
    manual = read(f"{os.path.dirname(__file__)}/../../../../Documentation/monitoring.rst")
    command = re.search(r"^  awk 'NR == FNR.*\n.*", manual, re.MULTILINE)[0]
    listener, client = pair(cm)
    establish(listener, client)
    shell("drop_cm server req all")
    try:
        with tuned("rxe_client", early_retry=0):
            start = time.monotonic()
            cm.id("client").resolve(SERVICE).connect()
            time.sleep(10.5)
            shown = {(row.device, row.state): row for row in rows(shell(command))}
            # The clock can leap while awk loads.
            elapsed = time.monotonic() - start
            (later,) = (row for row in table("ib_cm", "ids") if row.state == "REQ_SENT")
    finally:
        shell("stop_dropping_cm server")
    waiting = shown["rxe_client", "connecting"]
    has(waiting, destination=f"{SERVER_IP}:{PORT}")
    assert 2 <= int(waiting.retries) <= int(later.retries), (waiting, later)
    assert 10.5 <= float(waiting.age) <= elapsed, (waiting, elapsed)
    has(shown["rxe_client", "established"], retries="0")
    has(shown["rxe_server", "listening"], retries="-")


def a_long_list_has_each_id_once_however_it_is_read(cm):
    ports = range(10000, 10300)
    for port in ports:
        cm.id("server" if port % 2 else "client").serve(IpAddress("0.0.0.0", port))
    wanted = Counter(f"0.0.0.0:{port}" for port in ports)
    equal(Counter(row.source for row in table("rdma_cm", "ids") if row.device == "-"), wanted)
    with open(f"{DEBUGFS}/ib_cm/ids", "rb", buffering=0) as file:
        whole = file.read()
        equal((whole.count(b" LISTEN "), len(set(whole.splitlines()))), (2 * len(ports), 2 * len(ports) + 1))
        file.seek(0)
        equal(b"".join(iter(lambda: file.read(61), b"")), whole)
        file.seek(len(whole) // 2)
        equal(file.read(), whole[len(whole) // 2 :])


def histogram(module):
    return Counter({(row.from_us, row.to_us): int(row["count"]) for row in table(module, "connect_time")})


def the_histogram_counts_a_connection_by_its_time(cm):
    before = [histogram(module) for module in MODULES]
    for delay in 0.1, 0.1, 0.7:
        listener, client = pair(cm)
        server = request(listener, client).id
        time.sleep(delay)
        server.accept()
        client.expect(CmEvent.CONNECT_RESPONSE)
        for end in client, server, listener:
            end.destroy()
    for module, earlier in zip(MODULES, before, strict=True):
        equal(histogram(module) - earlier, {("65536", "131072"): 2, ("524288", "1048576"): 1})


def iwarp_connections_are_counted(cm):
    with counting("rdma_cm") as counted:
        server, client = connection(cm, real_qps=True)
        client.disconnect()
        for end in server, client:
            end.expect(CmEvent.DISCONNECTED)
        listener, refused = pair(cm)
        refused.create_qp()
        request(listener, refused).id.reject()
        refused.expect(CmEvent.REJECTED, None)
    has(counted, iwarp_connects=2, iwarp_requests=2, iwarp_established=2, iwarp_closed=2, iwarp_failed=1)


def an_open_file_holds_its_module():
    shell("rmmod cm_probe rdma_ucm")
    with open(f"{DEBUGFS}/rdma_cm/ids") as file:
        assert "in use" in shell("fails rmmod rdma_cm 2>&1")
        assert file.read().startswith("id ")
    shell("cm-use none")
    assert not any(os.path.exists(f"{DEBUGFS}/{module}") for module in MODULES)


def modinfo_and_the_log_tell_ours_from_c():
    for implementation, ours in ("c", 0), ("rust", 1):
        with kernel_log() as log:
            shell(f"cm-use {implementation}")
        for module in MODULES:
            equal(sum(line.startswith(f"{module}: ") and "in Rust" in line for line in log), ours)
            equal(shell(f"modinfo -F description {module}").endswith("in Rust"), ours)


shell("two_hosts rxe")
ktap = Ktap()
ktap.run([only_root_can_read])
ktap.run([ids_tell_a_waiting_connect_from_a_dead_one, ids_show_each_step_of_a_connection], Probe)
ktap.run([the_manuals_command_gives_state_age_retries_and_peer], Probe)
ktap.run([a_long_list_has_each_id_once_however_it_is_read, the_histogram_counts_a_connection_by_its_time], Ucma)
ktap.check("the lists end up empty", wait_for, lambda: not any(table(module, "ids") for module in MODULES))
shell("remove_hosts; two_hosts siw")
ktap.run([iwarp_connections_are_counted], Probe)
ktap.run([an_open_file_holds_its_module, modinfo_and_the_log_tell_ours_from_c])
ktap.finish()

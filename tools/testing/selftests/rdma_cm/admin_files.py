#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: icount batch=counted
"""The configfs files, sysfs counters and trace events that scripts know from the C modules."""

import os
import re
from collections import Counter
from errno import EINVAL, ENODEV, EPERM, ERANGE
from glob import glob

from lib.cmtest.admin import CONFIGFS, port_directory, tuned
from lib.cmtest.hosts import SERVICE, connection, pair
from lib.cmtest.ids import request
from lib.cmtest.lab import CLIENT_IP, Ktap, equal, fails, is_rust, read, shell, write
from lib.cmtest.probe import Probe
from lib.cmtest.values import REJ_CONSUMER, REJ_INVALID_SERVICE_ID, CmEvent, PortSpace

EVENTS = "/sys/kernel/tracing/events"
SYSTEMS = "ib_cma", "rdma_cma"

# As Documentation/monitoring.rst lists them.
TRACE_DIFFERENCES = (
    (r"(cm_id_attach: .*dst=)\(einval\)", r"\g<1>0.0.0.0:0"),
    (r"(icm_send_drep: .* state=)TIMEWAIT", r"\1DREQ_RCVD"),
    (r"(icm_no_listener_err: local_id=)\d+", r"\g<1>0"),
    (r"(icm_send_dup_rep: .*)\n.*icm_remote_no_priv_err: .*", r"\1"),
)


def mode(path):
    return os.stat(path).st_mode & 0o777


def defaults_and_permissions():
    for device, version in ("rxe_client", "RoCE v2"), ("siw0", "IB/RoCE v1"):
        with port_directory(device) as port:
            equal(os.listdir(f"{CONFIGFS}/{device}"), ["ports"])
            equal(os.listdir(f"{CONFIGFS}/{device}/ports"), ["1"])
            for knob, text in ("default_roce_mode", version), ("default_roce_tos", "0"):
                with open(f"{port}/{knob}") as file:
                    equal((file.read(), mode(file.name)), (text + "\n", 0o644))


def only_devices_get_directories():
    with fails(ENODEV):
        os.mkdir(f"{CONFIGFS}/rxe_clien")
    with port_directory("rxe_client") as port:
        for change, path in (os.rmdir, port), (os.mkdir, f"{port}/../2"):
            with fails(EPERM):
                change(path)


def good_values_are_kept_after_rmdir():
    for typed, value in ("106\n", "106"), ("0xff", "255"), ("010", "8"), ("+0", "0"):
        with port_directory("rxe_client") as port:
            write(f"{port}/default_roce_tos", typed)
            write(f"{port}/default_roce_mode", "RoCE v2\n")
        with port_directory("rxe_client") as port, port_directory("rxe_server") as other:
            equal((read(f"{port}/default_roce_tos"), read(f"{other}/default_roce_tos")), (value, "0"))


def bad_values_change_nothing():
    too_large = EINVAL if is_rust("rdma_cm") else ERANGE
    with tuned("rxe_client", default_roce_tos=32), port_directory("rxe_client") as port:
        for typed, error in ("256", too_large), ("-1", EINVAL), ("\n", EINVAL), ("1 2", EINVAL), ("high", EINVAL):
            with fails(error):
                write(f"{port}/default_roce_tos", typed)
        # rxe has only version 2.
        for typed in "IB/RoCE v1", "RoCE v3", "RoCE v", "2", "\n":
            with fails(EINVAL):
                write(f"{port}/default_roce_mode", typed)
        equal((read(f"{port}/default_roce_tos"), read(f"{port}/default_roce_mode")), ("32", "RoCE v2"))


def a_directory_follows_the_name_and_not_the_device():
    with port_directory("siw0") as port:
        write(f"{port}/default_roce_tos", 8)
        shell("rdma link delete siw0")
        with fails(ENODEV):
            read(f"{port}/default_roce_tos")
        with fails(ENODEV):
            write(f"{port}/default_roce_tos", 8)
        shell("add_device here siw siw0 spare")
        equal(read(f"{port}/default_roce_tos"), "0")


def the_default_tos_yields_to_the_ids_own(cm):
    with tuned("rxe_client", default_roce_tos=104):
        equal(cm.id("client").resolve(SERVICE).query().path.traffic_class, 104)
        choosy = cm.id("client")
        choosy.set_option("service_type", 32)
        equal(choosy.resolve(SERVICE).query().path.traffic_class, 32)


def connect_and_disconnect(cm):
    server, client = connection(cm, real_qps=True)
    client.disconnect()
    server.expect(CmEvent.DISCONNECTED)
    server.disconnect()
    client.expect(CmEvent.DISCONNECTED)
    for end in client, server:
        end.expect(CmEvent.TIMEWAIT_EXIT)
        end.destroy_qp()


def reject(cm):
    listener, client = pair(cm)
    request(listener, client).id.reject()
    client.expect(CmEvent.REJECTED, REJ_CONSUMER)


def no_listener(cm):
    client = cm.id("client").resolve(SERVICE)
    client.connect()
    client.expect(CmEvent.REJECTED, REJ_INVALID_SERVICE_ID)


def sidr(cm):
    listener, client = pair(cm, PortSpace.UDP)
    request(listener, client).id.accept()
    client.expect(CmEvent.ESTABLISHED)


def lost_rtu(cm):
    shell("drop_cm server rtu")
    connect_and_disconnect(cm)
    shell("stop_dropping_cm server")


def silent_peer(cm):
    shell("drop_cm server req all")
    client = cm.id("client").resolve(SERVICE)
    client.connect()
    client.expect(CmEvent.UNREACHABLE, None, seconds=120)
    client.destroy()
    shell("stop_dropping_cm server")


def message_counts():
    files = glob("/sys/class/infiniband/rxe_*/ports/1/cm_*/*")
    return Counter({re.sub(r".*/rxe_|ports/1/", "", path): int(read(path)) for path in files})


def traced_lines():
    """Without the numbers that differ from run to run."""
    trace = read("/sys/kernel/tracing/trace")
    for in_c, in_ours in TRACE_DIFFERENCES:
        trace = re.sub(in_c, in_ours, trace)
    lines = re.findall(r"^[^#].*?\d: (i?cm_.*)", trace, re.MULTILINE)
    varying = rf"(\.id=|_id=|qp_num=|{CLIENT_IP}:)[1-9]\d*|(cm\.id=|pd\.id=)0"
    return Counter(re.sub(varying, r"\1\2N", line) for line in lines)


def observe(scenario):
    write("/sys/kernel/tracing/trace", "")
    before = message_counts()
    with Probe() as cm:
        scenario(cm)
    return {"counters": message_counts() - before, "trace": traced_lines()}


def survey():
    """What the loaded modules show, in general and in each scenario."""
    formats = (path for system in SYSTEMS for path in glob(f"{EVENTS}/{system}/*/format"))
    seen = {
        "trace formats": Counter(re.sub(r"ID: \d+| (?=,)", "", read(path)) for path in formats),
        "counter files": Counter((path, mode(path)) for path in glob("/sys/class/infiniband/*/ports/1/cm_*/*")),
    }
    for system in SYSTEMS:
        write(f"{EVENTS}/{system}/enable", 1)
    for scenario in connect_and_disconnect, reject, no_listener, sidr, lost_rtu, silent_peer:
        for kind, found in observe(scenario).items():
            seen[f"{kind} of {scenario.__name__.replace('_', ' ')}"] = found
    for system in SYSTEMS:
        write(f"{EVENTS}/{system}/enable", 0)
    return seen


def same(ours, theirs):
    assert theirs, "the C modules showed nothing"
    lines = [f"only in C: {item} x{count}" for item, count in (theirs - ours).items()]
    lines += [f"only here: {item} x{count}" for item, count in (ours - theirs).items()]
    assert not lines, "\n" + "\n".join(lines)


shell("two_hosts rxe; ip link add spare type dummy; add_device here siw siw0 spare")
ktap = Ktap()
ktap.run(
    [
        defaults_and_permissions,
        only_devices_get_directories,
        good_values_are_kept_after_rmdir,
        bad_values_change_nothing,
        a_directory_follows_the_name_and_not_the_device,
    ],
    label="configfs",
)
ktap.run([the_default_tos_yields_to_the_ids_own], Probe, label="configfs")
tested = survey()
shell("cm-use c")
for subject, in_c in survey().items():
    ktap.check(f"as in C: {subject}", same, tested[subject], in_c)
ktap.finish()

#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: cpus=1 guests=2 timeout=600 cost=50 batch=beside_c
"""Early retries must be safe beside a second guest that runs the C modules."""

import os
import socket
import subprocess
import sys
import threading

from lib.cmtest import load
from lib.cmtest.lab import CLIENT_IP, SERVER_IP, Ktap, has, shell, wait_for

# On the link that `peer` uses.
CONTROL = "169.254.0.2", 515
PATIENCE = 120
KINDS = "req,mra,rej,rep,rtu,dreq,drep"


def relay(link):
    """In the second guest: a line is a write to a job, unless it is empty. The figures come back."""
    with link, open(load.DEVICE, "r+b", buffering=0) as job:
        for line in link.makefile("rb"):
            if line.strip():
                job.write(line)
            link.sendall(os.pread(job.fileno(), 4096, 0) + b"\n")


class PeerJob(load.Job):
    def open(self):
        self.link = socket.create_connection(CONTROL).makefile("rw")

    def write(self, text):
        print(text, file=self.link, flush=True)
        return self.link.readline()

    def read(self):
        return self.write("")

    def close(self):
        self.link.close()


def traffic(kind, address, answer, count, pace_us=0, sleep_us=0):
    """`kind` is the class of the server's job and of the client's."""
    with (
        kind[0]("here", count + 1, src=address, answer=answer, backlog=count, sleep_us=sleep_us) as server,
        kind[1]("here", count, dst=address) as client,
    ):
        server.run("listen")
        accepting = threading.Thread(target=lambda: server.run("accept", count * (pace_us > 0), pace_us=pace_us))
        accepting.start()
        client.run("connect", count, window=count)
        accepting.join()
        wait_for(lambda: server.figures().ids == 1, PATIENCE)
        has(server.figures(), requests=count, duplicates=0)
        has(client.figures(), **{"rejected" if answer == "reject" else "established": count})
        server.run("destroy")


def peers_messages(group):
    return sum(map(int, shell(f"peer cat /sys/class/infiniband/rxe0/ports/1/{group}/{{{KINDS}}}").split()))


def sent():
    """The retries and all the messages of both guests."""
    return [load.messages("rxe0", group) + peers_messages(group) for group in ("cm_tx_retries", "cm_tx_msgs")]


def few_retries_since(before):
    retries, messages = (now - then for now, then in zip(sent(), before, strict=True))
    print(f"# {retries} retries in {messages} messages")
    assert retries < messages * 0.02


def with_few_retries(*arguments):
    before = sent()
    traffic(*arguments)
    few_retries_since(before)


if sys.argv[1:] == ["relay"]:
    with socket.create_server(CONTROL) as listener:
        if os.fork():
            sys.exit()
        os.closerange(0, 3)
        while True:
            threading.Thread(target=relay, args=[listener.accept()[0]]).start()

shell("""peer cm-use c; peer load-test-module cm_load
    set_up_host rxe rxe0 eth0 1; on peer set_up_host rxe rxe0 eth0 2""")
subprocess.run(["peer", os.path.abspath(__file__), "relay"], check=True)
ktap = Ktap()
for role, kind, address in (("client", (PeerJob, load.Job), CLIENT_IP), ("server", (load.Job, PeerJob), SERVER_IP)):
    start = sent()
    ktap.check(f"{role}: slow accepts", with_few_retries, kind, address, "queue", 100, 30_000)
    ktap.check(f"{role}: accepts slower than the early retry", traffic, kind, address, "queue", 2, 2_000_000)
    ktap.check(f"{role}: slow rejects", with_few_retries, kind, address, "reject", 100, 0, 20_000)
    ktap.check(f"{role}: mass rejects", with_few_retries, kind, address, "reject", 2000)
    ktap.check(f"{role}: a burst of 5,000", with_few_retries, kind, address, "accept", 5000)
    ktap.check(f"{role}: few retries in all", few_retries_since, start)
ktap.finish()

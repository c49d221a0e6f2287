#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: cpus=1 timeout=300
"""usage: mutated_mads.py [COUNT [SEED]]

Mutates the messages of some connections, while others run and must not notice.
On the debug kernel it also finds leaks.
"""

import random
import sys

from lib.cmtest import load
from lib.cmtest.lab import SERVER_IP, Ktap, has, shell, wait_for
from lib.cmtest.probe import Probe
from lib.cmtest.values import CmEvent, IpAddress, PortSpace
from lib.cmtest.wire import Wire

COUNT, SEED = [*map(int, sys.argv[1:]), *(10_000, 1)[len(sys.argv) - 1 :]]
BATCH = 200
BATCHES_A_VICTIM = 5
HELD = 20
# These differ in every byte from those of the real connections, which a match would rightly disturb.
VICTIM_PORT, VICTIM_QPN = 9000, 0x123456
ATTRIBUTE, BODY = 17, 24
ATTRIBUTES = range(0x10, 0x1B)


def mutate(rng, original):
    mad = bytearray(original)
    if rng.random() < 0.6:
        mad[ATTRIBUTE] = rng.choice(ATTRIBUTES)
    for _ in range(rng.choice((1, 1, 2, 4, 16))):
        # Most messages have their fields at the front.
        place = rng.randrange(BODY, rng.choice((48, 128, 256)))
        mad[place] = rng.choice((0, 0xFF, rng.getrandbits(8), mad[place] ^ 1 << rng.getrandbits(3)))
    if rng.random() < 0.03:
        mad[rng.randrange(BODY)] = rng.getrandbits(8)
    return bytes(mad[: 4 * rng.randrange(1, 64)] if rng.random() < 0.02 else mad)


def make_victims(cm, wires, rng):
    """Gives the messages of a SIDR exchange and a connection, perhaps half made, each with its wire."""
    for wire in wires:
        wire.sent()
    for space, event in ((PortSpace.UDP, CmEvent.ESTABLISHED), (PortSpace.TCP, CmEvent.CONNECT_RESPONSE)):
        client = cm.id("client", space).resolve(IpAddress(SERVER_IP, VICTIM_PORT))
        client.qp_num = VICTIM_QPN + (rng.randrange(64) << 16)
        client.connect()
        if client.next_event().type is event is CmEvent.CONNECT_RESPONSE and rng.random() < 0.7:
            client.establish()
    return [(wire, mad) for wire in wires for mad in wire.sent()]


def received():
    return sum(load.messages(device, "cm_rx_msgs") for device in ("rxe_server", "rxe_client"))


def real_connections_are_unharmed():
    rng = random.Random(SEED)
    batches = COUNT // BATCH
    with (
        Wire("client") as forth,
        Wire("server") as back,
        load.server(HELD + 64) as server,
        load.client(HELD, hold=True) as held,
        load.client(1) as cycling,
    ):
        held.run("connect", HELD)
        before = received()
        for _ in range(batches // BATCHES_A_VICTIM):
            with (
                load.server(256, port=VICTIM_PORT),
                load.server(256, port=VICTIM_PORT, datagram=True),
                Probe() as cm,
            ):
                originals = make_victims(cm, (forth, back), rng)
                for _ in range(BATCHES_A_VICTIM):
                    for wire, mad in rng.choices(originals, k=BATCH):
                        wire.send(mutate(rng, mad))
                    # This queues behind the batch, so the receive rings never overflow.
                    cycling.run("connect")
        print(f"# the CM took in {received() - before} messages")
        assert received() - before > COUNT * 0.9
        has(cycling.figures(), established=batches, disconnected=batches, rejected=0, failed=0)
        has(held.figures(), connected=HELD, disconnected=0, rejected=0)
        held.run("disconnect")
        wait_for(lambda: server.figures().disconnected == HELD + batches)


shell("two_hosts rxe")
ktap = Ktap()
ktap.check(f"real connections are unharmed by {COUNT} mutated MADs", real_connections_are_unharmed)
ktap.finish()

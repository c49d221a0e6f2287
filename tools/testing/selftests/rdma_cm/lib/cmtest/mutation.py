# SPDX-License-Identifier: GPL-2.0
"""Mutates the messages of some connections on `two_hosts rxe`, while others run and must not notice."""

import random

from . import load
from .admin import counters
from .lab import SERVER_IP, equal, has, kernel_log, wait_for
from .probe import Probe
from .values import CmEvent, IpAddress, PortSpace
from .wire import Wire

_BATCH = 200
_BATCHES_A_VICTIM = 5
_HELD = 20
# These differ in every byte from those of the real connections, which a match would rightly disturb.
_VICTIM_PORT, _VICTIM_QPN = 9000, 0x123456
_ATTRIBUTE, _BODY = 17, 24
_ATTRIBUTES = range(0x10, 0x1B)


def _mutate(rng: random.Random, original: bytes) -> bytes:
    mad = bytearray(original)
    while mad == original:
        # One call for all the dice, since an emulated guest is slow at each.
        kind, changes, header, length, *dice = rng.randbytes(4 + 3 * 16)
        if kind < 154:
            mad[_ATTRIBUTE] = _ATTRIBUTES[kind % len(_ATTRIBUTES)]
        for _ in range((1, 1, 2, 4, 16)[changes % 5]):
            where, how, value = dice.pop(), dice.pop(), dice.pop()
            # Most messages have their fields at the front.
            place = _BODY + where % (24, 104, 232)[how % 3]
            mad[place] = (0, 0xFF, value, mad[place] ^ 1 << value % 8)[how % 4]
    if header < 8:
        # The MAD layer keeps what has another version, class or method.
        mad[rng.randrange(4, _BODY)] = rng.getrandbits(8)
    return bytes(mad[: 4 * rng.randrange(1, 64)] if length < 5 else mad)


def _make_victims(cm: Probe, wires: tuple[Wire, Wire], rng: random.Random) -> list[tuple[Wire, bytes]]:
    """Gives the messages of a SIDR exchange and a connection, perhaps half made, each with its wire."""
    for wire in wires:
        wire.sent()
    for space, event in ((PortSpace.UDP, CmEvent.ESTABLISHED), (PortSpace.TCP, CmEvent.CONNECT_RESPONSE)):
        client = cm.id("client", space).resolve(IpAddress(SERVER_IP, _VICTIM_PORT))
        client.qp_num = _VICTIM_QPN + (rng.randrange(64) << 16)
        client.connect()
        if client.next_event().type is event is CmEvent.CONNECT_RESPONSE and rng.random() < 0.7:
            client.establish()
    return [(wire, mad) for wire in wires for mad in wire.sent()]


def _taken_in() -> int:
    """The messages that ib_cm has parsed, or refused to."""
    counts = counters("ib_cm")
    refused = sum(counts[f"dropped_{why}"] for why in ("short", "malformed", "unknown"))
    return refused + load.messages("rxe_*", "cm_rx_msgs") - load.messages("rxe_*", "cm_tx_msgs")


def real_connections_are_unharmed(count: int, seed: int) -> None:
    rng = random.Random(seed)
    batches = 0
    with (
        Wire("client") as forth,
        Wire("server") as back,
        load.server(_HELD + 64) as server,
        load.client(_HELD, hold=True) as held,
        load.client(1) as cycling,
        kernel_log() as log,
    ):
        held.run("connect", _HELD)
        before = _taken_in()
        while _taken_in() - before < count:
            assert batches * _BATCH < 2 * count, "most of the mutations never reach ib_cm"
            with (
                load.server(256, port=_VICTIM_PORT),
                load.server(256, port=_VICTIM_PORT, datagram=True),
                Probe() as cm,
            ):
                originals = _make_victims(cm, (forth, back), rng)
                for _ in range(_BATCHES_A_VICTIM):
                    for wire, mad in rng.choices(originals, k=_BATCH):
                        wire.send(_mutate(rng, mad))
                    # This queues behind the batch, so the receive rings never overflow.
                    cycling.run("connect")
                    batches += 1
        print(f"# {batches * _BATCH} sent, and ib_cm took in at least {_taken_in() - before}")
        has(cycling.figures(), established=batches, disconnected=batches, rejected=0, failed=0)
        has(held.figures(), connected=_HELD, disconnected=0, rejected=0)
        held.run("disconnect")
        wait_for(lambda: server.figures().disconnected == _HELD + batches)
    equal(log, [])

# SPDX-License-Identifier: GPL-2.0
"""Mutates the messages of some connections on `two_hosts rxe`, while others run and must not notice."""

import random
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice, repeat

from . import load
from .admin import counters
from .lab import SERVER_IP, equal, has, kernel_log, wait_for
from .probe import Probe
from .values import CmEvent, IpAddress, PortSpace
from .wire import Wire, burst

_BATCH = 200
_BATCHES_A_VICTIM = 5
_HELD = 20
# These differ in every byte from those of the real connections, which a match would rightly disturb.
_VICTIM_PORT, _VICTIM_QPN = 9000, 0x123456
_ATTRIBUTE, _BODY = 17, 24
_ATTRIBUTES = range(0x10, 0x1B)
# Most messages have their fields at the front.
_PLACES = [_BODY + number % span for span in (24, 104, 232) for number in range(span * (1024 // span))]
# The bits of a byte to keep, and then those to flip.
_CHANGES = [change for value in range(256) for change in ((0, 0), (0, 0xFF), (0, value), (0xFF, 1 << value % 8))]


def _draws[T](rng: random.Random, choices: Sequence[T]) -> Iterator[T]:
    """Endless random choices. They run no bytecode each, which an emulated guest is slow at."""
    table = list(islice(cycle(choices), 1 << 16))
    dice = (array("H", rng.randbytes(8192)) for _ in repeat(None))
    return map(table.__getitem__, chain.from_iterable(dice))


class _Mutator:
    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.changes = zip(_draws(rng, _PLACES), _draws(rng, _CHANGES), strict=True)
        self.amounts = _draws(rng, (1, 1, 2, 4, 16))

    def mutate(self, original: bytes) -> bytes:
        mad = bytearray(original)
        while mad == original:
            kind, header, length = self.rng.randbytes(3)
            if kind < 154:
                mad[_ATTRIBUTE] = _ATTRIBUTES[kind % len(_ATTRIBUTES)]
            for place, (keep, flip) in islice(self.changes, next(self.amounts)):
                mad[place] = mad[place] & keep ^ flip
        if header < 8:
            # The MAD layer keeps what has another version, class or method.
            mad[self.rng.randrange(4, _BODY)] = self.rng.getrandbits(8)
        return bytes(mad[: 4 * self.rng.randrange(1, 64)] if length < 5 else mad)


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
    mutator = _Mutator(rng)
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
                    mutants = [(wire, mutator.mutate(mad)) for wire, mad in rng.choices(originals, k=_BATCH)]
                    with burst():
                        for wire, mad in mutants:
                            wire.send(mad)
                    # This queues behind the batch, so the receive rings never overflow.
                    cycling.run("connect")
                    batches += 1
        print(f"# {batches * _BATCH} sent, and ib_cm took in at least {_taken_in() - before}")
        has(cycling.figures(), established=batches, disconnected=batches, rejected=0, failed=0)
        has(held.figures(), connected=_HELD, disconnected=0, rejected=0)
        held.run("disconnect")
        wait_for(lambda: server.figures().disconnected == _HELD + batches)
    equal(log, [])

# SPDX-License-Identifier: GPL-2.0
"""Reads and writes CM messages on the veth pair of `two_hosts rxe`, as RoCEv2 over IPv4."""

import os
import socket
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from .hosts import mac_of
from .lab import CLIENT_IP, SERVER_IP, on
from .mads import Message
from .values import Fields

_ALL_PROTOCOLS = 3
_ROCE_PORT = 4791
_UD_SEND_ONLY = 0x64
_GSI_QKEY = 0x80010000
# Ethernet, IP, UDP, BTH and DETH.
_HEADERS = 14 + 20 + 8 + 12 + 8
_ICRC = 4


def fields(message: Message, mad: bytes) -> Fields:
    return message.unpack(int.from_bytes(mad))


@contextmanager
def burst() -> Iterator[None]:
    """What the block sends arrives together. Switching tasks for each message is slow in a guest."""
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


class Wire:
    """What one host sends, and more of the same."""

    def __init__(self, host: str) -> None:
        other = "server" if host == "client" else "client"
        self.source, self.destination = (CLIENT_IP, SERVER_IP) if host == "client" else (SERVER_IP, CLIENT_IP)
        self.ethernet = bytes.fromhex((mac_of(other) + mac_of(host)).replace(":", "") + "0800")
        with on(host):
            self.socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
            self.socket.bind(("eth0", _ALL_PROTOCOLS))
        self._headers: dict[tuple[str, int], tuple[bytes, int]] = {}

    def sent(self, message: Message | None = None) -> list[bytes]:
        """The host's own MADs since the last call, as far as the socket had room."""
        mads = []
        while True:
            try:
                frame = self.socket.recv(2048, socket.MSG_DONTWAIT)
            except BlockingIOError:
                return [mad for mad in mads if not message or message.matches(int.from_bytes(mad))]
            if frame.startswith(self.ethernet) and frame[36:38] == _ROCE_PORT.to_bytes(2):
                mads.append(frame[_HEADERS:-_ICRC])

    def _header(self, source: str, length: int) -> tuple[bytes, int]:
        """Also gives the invariant CRC so far, for which the fields that routers change are all ones."""
        udp_length = _HEADERS - 34 + length + _ICRC
        addresses = socket.inet_aton(source) + socket.inet_aton(self.destination)

        def pack(tos: int, ttl: int, ip_sum: int, udp_sum: int, reserved: int) -> bytes:
            ip = struct.pack("!BBHHHBBH8s", 0x45, tos, 20 + udp_length, 0, 0x4000, ttl, 17, ip_sum, addresses)
            udp = struct.pack("!4H", 0xC000, _ROCE_PORT, udp_length, udp_sum)
            return ip + udp + struct.pack("!BBH4I", _UD_SEND_ONLY, 0, 0xFFFF, reserved << 24 | 1, 0, _GSI_QKEY, 1)

        ip_sum = -sum(struct.unpack_from("!10H", pack(0, 64, 0, 0, 0))) % 0xFFFF
        crc = zlib.crc32(b"\xff" * 8 + pack(0xFF, 0xFF, 0xFFFF, 0xFFFF, 0xFF))
        return self.ethernet + pack(0, 64, ip_sum, 0, 0), crc

    def send(self, mad: bytes, source: str | None = None) -> None:
        """The length must be a multiple of 4."""
        key = source or self.source, len(mad)
        if key not in self._headers:
            self._headers[key] = self._header(*key)
        header, crc = self._headers[key]
        self.socket.send(header + mad + zlib.crc32(mad, crc).to_bytes(_ICRC, "little"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

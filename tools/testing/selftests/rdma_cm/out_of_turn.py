#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
# lab: one-thread batch=calls
"""Calls out of turn on iWARP, which must not reach iw_cm. On the C module they end in a BUG()."""

import socket
from errno import EINVAL

from lib.cmtest.hosts import SERVICE
from lib.cmtest.lab import Ktap, fails, on, shell
from lib.cmtest.ucma import Ucma
from lib.cmtest.values import CmEvent


def a_waiting_client_cannot_answer(answer):
    """The server is plain TCP, so it never replies to the request."""

    def case(cm):
        with on("server"):
            server = socket.create_server((str(SERVICE.host), SERVICE.port))
        with server:
            client = cm.id("client").resolve(SERVICE)
            client.create_qp()
            client.connect()
            with fails(EINVAL):
                getattr(client, answer)()
            # iw_cm waits here until the driver gives up, unless it has forgotten the connect.
            client.disconnect()
            client.expect(CmEvent.UNREACHABLE, None)

    case.__name__ = f"a_waiting_client_cannot_{answer}"
    return case


ktap = Ktap()
shell("two_hosts siw")
ktap.run([a_waiting_client_cannot_answer("reject"), a_waiting_client_cannot_answer("accept")], Ucma)
ktap.finish()

# SPDX-License-Identifier: GPL-2.0
"""Ids on the shell library's `two_hosts`."""

import time
from typing import Any

from .ids import Session, establish, request
from .lab import CLIENT_IP, SERVER_IP, on, run
from .probe import Probe
from .values import CmEvent, Fields, IbEvent, IpAddress, PortSpace

PORT = 7000
SERVICE = IpAddress(SERVER_IP, PORT)
SERVICE_ID = 0x1122334455667788
GROUP = IpAddress("239.1.2.3")
OTHER_MAC = "02:00:00:00:00:99"

# On the hosts' network, but nobody answers for it.
NOBODY = IpAddress("192.0.2.99", PORT)
# A third host, for forged messages.
STRANGER = "192.0.2.77"


def pattern(length: int) -> bytes:
    """Private data in which a shifted or missing byte shows."""
    return bytes(range(1, length + 1))


def pair(cm: Session, space: int = PortSpace.TCP, qp_type: int | None = None) -> tuple[Any, Any]:
    """A listener, and a client that has a route to it."""
    listener = cm.id("server", space, qp_type).serve(SERVICE)
    return listener, cm.id("client", space, qp_type).resolve(SERVICE)


def connection(cm: Session, real_qps: bool = False) -> tuple[Any, Any]:
    """The server's and the client's end of a connection. The listener is gone."""
    listener, client = pair(cm)
    server = establish(listener, client, real_qps)
    listener.destroy()
    return server, client


def held_request(cm: Probe, address: IpAddress = SERVICE) -> tuple[Any, Any, Any]:
    """A listener, the id of a request whose handler is holding, and its client."""
    listener, client = cm.id("server").serve(address), cm.id("client").resolve(SERVICE)
    with listener.on(CmEvent.CONNECT_REQUEST) as child:
        child.hold()
    return listener, request(listener, client).id, client


def destroy_waits_for(held: Any, victim: Any, seconds: float = 0.3) -> float:
    """Lets the handler of `held` go after `seconds`. Gives the CPU time that the destroy took."""

    def destroy() -> float:
        start = time.thread_time()
        victim.destroy()
        return time.thread_time() - start

    # Imported late because it would be a third of each test's start.
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor() as pool:
        destroying = pool.submit(destroy)
        time.sleep(seconds)
        waited = not destroying.done()
        held.release()
        spent = destroying.result()
    assert waited, "destroy returned while the handler was running"
    assert not held.status().handlers
    return spent


def member(cm: Session, address: str = CLIENT_IP) -> Any:
    """An id on the client that can join groups."""
    joiner = cm.id("client", PortSpace.UDP)
    joiner.bind(IpAddress(address))
    return joiner


def path_to_server(cm: Probe) -> Fields:
    scout = cm.id("client").resolve(SERVICE)
    path: Fields = scout.query().path
    scout.destroy()
    return path


def ib_request(cm: Probe, data: bytes = b"", **param: Any) -> tuple[Any, Any]:
    """Sends a REQ through ib_cm on rxe. Gives the server's event and the client's id."""
    listener, client = cm.ib_id("rxe_server"), cm.ib_id("rxe_client")
    listener.listen(SERVICE_ID)
    client.send_req(path_to_server(cm), SERVICE_ID, data, **param)
    event = listener.expect(IbEvent.REQ_RECEIVED)
    listener.destroy()
    return event, client


def ib_replied(cm: Probe, **param: Any) -> tuple[Any, Any]:
    """The server's and the client's ib_cm id, with only the RTU still to send."""
    event, client = ib_request(cm, **param)
    event.id.send_rep()
    client.expect(IbEvent.REP_RECEIVED)
    return event.id, client


def ib_connection(cm: Probe, **param: Any) -> tuple[Any, Any]:
    server, client = ib_replied(cm, **param)
    client.send_rtu()
    server.expect(IbEvent.RTU_RECEIVED)
    return server, client


def set_neighbour(host: str, address: str, mac: str, netdev: str = "eth0") -> None:
    with on(host):
        run("ip", "neighbour", "replace", address, "lladdr", mac, "dev", netdev)


def mac_of(host: str) -> str:
    with on(host):
        return run("ip", "-brief", "link", "show", "eth0").split()[2]

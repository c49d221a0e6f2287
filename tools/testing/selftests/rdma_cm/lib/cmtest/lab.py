# SPDX-License-Identifier: GPL-2.0
"""KTAP output, assertions, and the guest's hosts by way of the shell library."""

import errno
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

LIB = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
SERVER_IP, CLIENT_IP = "192.0.2.1", "192.0.2.2"
SERVER_IP6, CLIENT_IP6 = "2001:db8::1", "2001:db8::2"

# Seconds to wait for something that should happen.
PATIENCE = 30.0

# Then the clock leaps to the next timer whenever the guest waits for a file from the host.
_LONG_LEAPS = "LAB_LONG_LEAPS" in os.environ


@contextmanager
def _short_leaps() -> Iterator[None]:
    """Keeps the next timer near."""
    done = threading.Event()

    def tick() -> None:
        while not done.wait(0.01):
            pass

    if _LONG_LEAPS:
        threading.Thread(target=tick).start()
    try:
        yield
    finally:
        done.set()


def run(*command: str) -> str:
    """Gives what a program prints."""
    with _short_leaps():
        return subprocess.check_output(command).decode().strip()


def shell(script: str) -> str:
    """Runs bash with the functions of net.sh and cm.sh, and gives what it prints."""
    return run("bash", "-c", f". {LIB}/lib.sh >/dev/null\n{script}")


def read(path: str) -> str:
    with open(path) as file:
        return file.read().strip()


def write(path: str, value: object) -> None:
    with open(path, "w") as file:
        file.write(str(value))


def is_rust(module: str) -> bool:
    """The kernel marks the modules that were built out of its tree."""
    return "O" in read(f"/sys/module/{module}/taint")


@contextmanager
def on(host: str) -> Iterator[None]:
    """Moves this thread to a network namespace. "here" is the one that it is in."""
    if host == "here":
        yield
        return
    with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{host}") as away:
        os.setns(away)
        try:
            yield
        finally:
            os.setns(home)


@contextmanager
def kernel_log() -> Iterator[list[str]]:
    """Gives a list, which afterwards holds what the kernel logged meanwhile."""
    lines: list[str] = []
    log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    os.lseek(log, 0, os.SEEK_END)
    try:
        yield lines
        while True:
            try:
                lines.append(os.read(log, 8192).decode().partition(";")[2].strip())
            except BrokenPipeError:
                lines.append("(the log overflowed)")
            except BlockingIOError:
                return
    finally:
        os.close(log)


def igmp_users(host: str, group: str) -> int:
    """How many references a namespace holds to an IPv4 or IPv6 multicast group."""
    with on(host):
        if ":" in group:
            name, table = socket.inet_pton(socket.AF_INET6, group).hex(), "igmp6"
        else:
            name, table = socket.inet_aton(group)[::-1].hex().upper(), "igmp"
        words = read(f"/proc/thread-self/net/{table}").split()
    return int(words[words.index(name) + 1]) if name in words else 0


def wait_for(condition: Callable[[], object], seconds: float = PATIENCE) -> None:
    start, waited = time.monotonic(), 0.0
    while not condition():
        # Only a try that began late is the last, since a counted clock can leap during one.
        assert waited < seconds, f"still false after {seconds} s"
        time.sleep(0.005 + waited / 8)
        waited = time.monotonic() - start


def equal(actual: object, expected: object) -> None:
    assert actual == expected, f"got {actual!r}, expected {expected!r}"


def has(fields: dict[str, Any], **expected: object) -> None:
    """Checks some of an event's or a struct's fields."""
    equal({name: fields.get(name) for name in expected}, expected)


@contextmanager
def fails(number: int) -> Iterator[None]:
    """Checks that the block ends with this errno."""
    try:
        yield
    except OSError as error:
        if error.errno != number:
            raise
    else:
        raise AssertionError(f"succeeded, but should have given {errno.errorcode.get(number)}")


class Ktap:
    def __init__(self) -> None:
        self.cases = 0
        self.failures = 0
        print("KTAP version 1", flush=True)

    def check(self, description: str, case: Callable[..., object], *arguments: Any) -> None:
        """Runs one case. An argument that is a class, such as Probe, is opened for it."""
        verdict = "ok"
        try:
            with ExitStack() as stack:
                case(*(stack.enter_context(a()) if isinstance(a, type) else a for a in arguments))
        except Exception as error:
            # Imported late because it takes an emulated guest a second.
            import traceback

            verdict = "not ok"
            self.failures += 1
            for frame in traceback.extract_tb(error.__traceback__):
                if not frame.filename.startswith(LIB):
                    print(f"# {os.path.basename(frame.filename)}:{frame.lineno}: {frame.line}")
            print(f"# {type(error).__name__}: {error}".replace("\n", "\n# "))
        self.cases += 1
        print(verdict, self.cases, description, flush=True)

    def run(self, cases: list[Callable[..., object]], *arguments: Any, label: str = "") -> None:
        """Runs cases that are described by their names."""
        for case in cases:
            name = case.__name__.replace("_", " ")
            self.check(f"{label}: {name}" if label else name, case, *arguments)

    def finish(self) -> NoReturn:
        print(f"1..{self.cases}", flush=True)
        sys.exit(self.failures > 0)

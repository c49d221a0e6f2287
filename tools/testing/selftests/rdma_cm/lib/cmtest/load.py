# SPDX-License-Identifier: GPL-2.0
"""Jobs of the cm_load module. Its settings.rs and table.rs list the words."""

import glob
import os
from typing import Self

from .lab import SERVER_IP, on, read, run
from .values import Fields

DEVICE = "/dev/cm_load"
PORT = 7100


def _words(values: dict[str, object]) -> str:
    texts = {name: ",".join(value) if isinstance(value, list) else str(value) for name, value in values.items()}
    return " ".join(f"{name}={text.lower()}" for name, text in texts.items())


def load_module() -> None:
    if not os.path.exists(DEVICE):
        run("load-test-module", "cm_load")


class Job:
    """Closing it destroys its ids."""

    def __init__(self, host: str, ids: int, **settings: object) -> None:
        self.host = host
        self.open()
        self.write(_words({"ids": ids, "port": PORT} | settings))

    def open(self) -> None:
        load_module()
        self.file = os.open(DEVICE, os.O_RDWR)

    def write(self, text: str) -> None:
        os.write(self.file, text.encode())

    def read(self) -> str:
        return os.pread(self.file, 4096, 0).decode()

    def close(self) -> None:
        os.close(self.file)

    def run(self, verb: str, count: int = 1, **options: object) -> Fields:
        with on(self.host):
            self.write(f"{verb} {_words({'count': count} | options)}")
        return self.figures()

    def figures(self) -> Fields:
        words = (word.split("=") for word in self.read().split())
        return Fields({name: int(value) for name, value in words})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def server(ids: int, host: str = "server", src: object = SERVER_IP, ports: int = 1, **settings: object) -> Job:
    """A job that listens on `ports` ports, with room for `ids` connections."""
    job = Job(host, ids + ports, src=src, ports=ports, **({"backlog": 1024} | settings))
    job.run("listen", ports)
    return job


def client(ids: int, host: str = "client", dst: object = SERVER_IP, **settings: object) -> Job:
    return Job(host, ids, dst=dst, **settings)


def slab_bytes() -> int:
    """The kernel's small objects, large objects and per-CPU data, less caches that it can drop."""
    words = read("/proc/meminfo").split()
    return 1024 * sum(int(words[words.index(name) + 1]) for name in ("SUnreclaim:", "VmallocUsed:", "Percpu:"))


def messages(device: str, group: str, kind: str = "*") -> int:
    """One of a port's sysfs counters, or the sum of a group."""
    return sum(int(read(path)) for path in glob.glob(f"/sys/class/infiniband/{device}/ports/1/{group}/{kind}"))

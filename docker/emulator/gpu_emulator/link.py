"""The connection between the server and its clients: one JSON object a line, on a Unix socket."""

import json
import os
import socket
import sys
import time
from pathlib import Path
from typing import Any

Message = dict[str, Any]
START_WAIT_S = 10


def state_folder() -> Path:
    return Path(os.environ.get("GPU_EMULATOR_STATE") or "/var/lib/gpu-emulator")


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._unfinished = b""

    def send(self, **message: Any) -> None:
        self.socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> list[Message]:
        """Wait for bytes, and return the messages that they complete."""
        received = self.socket.recv(1 << 16)
        if not received:
            raise ConnectionResetError("the other side has gone")
        *lines, self._unfinished = (self._unfinished + received).split(b"\n")
        return [json.loads(line) for line in lines]


def connect() -> Link:
    """A container starts the server and its clients together, so where the folder exists, wait for the server."""
    deadline_s = time.monotonic() + START_WAIT_S
    connection = socket.socket(socket.AF_UNIX)
    while connection.connect_ex(str(state_folder() / "socket")):
        if time.monotonic() > deadline_s or not state_folder().exists():
            sys.exit("this host has no emulated GPUs: `gpu-emulator serve` is not running")
        time.sleep(0.02)
    return Link(connection)

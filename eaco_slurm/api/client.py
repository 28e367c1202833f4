"""Calls to the daemon. Every submission imports this, so it speaks HTTP/1.0 itself, on a bare socket.

`http.client` loads slowly, and even `socket` takes 4 ms to build its enums.
"""

import _socket
import json
import threading
from contextlib import ExitStack, closing
from typing import Any

from eaco_slurm.api import munge
from eaco_slurm.errors import EacoError
from eaco_slurm.settings import Daemon

MAX_REQUEST_BYTES = 1 << 20


class Unreachable(EacoError):
    """The daemon gave no answer, or cannot do this now. The same call may work later."""


class Refused(EacoError):
    """The daemon understood the call and said no."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def call(daemon: Daemon, target: str, message: Any = None, timeout_s: float = 30) -> Any:
    """POST `message` to `target`, or GET it if there is none, and return the JSON answer."""
    try:
        return json.loads(fetch(daemon, target, message, timeout_s))
    except ValueError as error:
        raise Unreachable(f"{daemon.host}:{daemon.port} does not answer like an EaCO daemon") from error


def fetch(daemon: Daemon, target: str, message: Any = None, timeout_s: float = 30) -> bytes:
    """As `call`, but the answer's bytes. `timeout_s` bounds the whole call."""
    body = b"" if message is None else json.dumps(message).encode()
    if len(body) > MAX_REQUEST_BYTES:
        raise Refused(413, f"a request to the EaCO daemon may hold at most {MAX_REQUEST_BYTES} bytes")
    # A thread, because neither a name lookup nor munged can be given a timeout.
    results: list[bytes | Exception] = []

    def work() -> None:
        try:
            results.append(_exchange(daemon, target, body, timeout_s))
        except (OSError, UnicodeError, munge.MungeError) as error:
            results.append(error)

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    worker.join(timeout_s)
    result = results[0] if results else TimeoutError(f"no answer in {timeout_s:g} s")
    if isinstance(result, Exception):
        raise Unreachable(f"cannot reach the EaCO daemon at {daemon.host}:{daemon.port}: {result}") from result
    return _body(daemon, result)


def _exchange(daemon: Daemon, target: str, body: bytes, timeout_s: float) -> bytes:
    method = "POST" if body else "GET"
    head = (
        f"{method} {target} HTTP/1.0\r\n"
        f"Authorization: MUNGE {munge.sign(method, target, body, daemon.munge_socket)}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with closing(_connect(daemon, timeout_s)) as connection:
        connection.sendall(head.encode() + body)
        return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def _connect(daemon: Daemon, timeout_s: float) -> _socket.socket:
    """To the first of the host's addresses that answers."""
    failure = OSError("it has no address")
    for family, kind, protocol, _, address in _socket.getaddrinfo(
        daemon.host.encode(), daemon.port, 0, _socket.SOCK_STREAM
    ):
        try:
            with ExitStack() as unless_connected:
                connection = unless_connected.enter_context(closing(_socket.socket(family, kind, protocol)))
                connection.settimeout(timeout_s)
                connection.connect(address)
                unless_connected.pop_all()
                return connection
        except OSError as error:
            failure = error
    raise failure


def _body(daemon: Daemon, answer: bytes) -> bytes:
    head, _, body = answer.partition(b"\r\n\r\n")
    if not (head.startswith(b"HTTP/1.") and head[9:12].isdigit()):
        raise Unreachable(f"{daemon.host}:{daemon.port} does not answer like an EaCO daemon")
    status = int(head[9:12])
    if status == 200:
        return body
    try:
        cause = json.loads(body)["error"]
    except (ValueError, KeyError, TypeError):
        cause = head[9:].partition(b"\r\n")[0].decode(errors="replace")
    if status >= 500:
        raise Unreachable(f"the EaCO daemon cannot answer now: {cause}")
    raise Refused(status, f"the EaCO daemon refused: {cause}")

"""MUNGE credentials, through the libmunge that every Slurm host has.

A credential carries the digest of its request, so it vouches for that request alone, and munged refuses a replay.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from eaco_slurm.api.digest import sha256
from eaco_slurm.errors import EacoError

_OPT_SOCKET = 8  # MUNGE_OPT_SOCKET in munge.h


class MungeError(EacoError):
    pass


def sign(method: str, target: str, body: bytes, socket: str = "") -> str:
    """A credential for one request by this process's user."""
    digest, credential = _digest(method, target, body), ctypes.c_void_p()
    with _context(socket) as context:
        _check(_library().munge_encode(ctypes.byref(credential), context, digest, len(digest)), context)
    text = ctypes.string_at(credential).decode()
    _libc().free(credential)
    return text


def verify(credential: str, method: str, target: str, body: bytes, socket: str = "") -> int:
    """The uid that signed this request."""
    payload, length, uid = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_uint32()
    with _context(socket) as context:
        results = ctypes.byref(payload), ctypes.byref(length), ctypes.byref(uid), None
        status = _library().munge_decode(credential.encode(), context, *results)
        signed = ctypes.string_at(payload, length.value) if payload else b""
        _libc().free(payload)
        _check(status, context)
    if signed != _digest(method, target, body):
        raise MungeError("MUNGE: the credential was made for another request")
    return uid.value


def _digest(method: str, target: str, body: bytes) -> bytes:
    return sha256(f"eaco {method} {target}\n".encode() + body)


@contextmanager
def _context(socket: str) -> Iterator[ctypes.c_void_p]:
    context = ctypes.c_void_p(_library().munge_ctx_create())
    try:
        if socket:
            _library().munge_ctx_set(context, _OPT_SOCKET, socket.encode())
        yield context
    finally:
        _library().munge_ctx_destroy(context)


def _check(status: int, context: ctypes.c_void_p) -> None:
    if status:
        cause = _library().munge_ctx_strerror(context) or b"error %d" % status
        raise MungeError(f"MUNGE: {cause.decode(errors='replace')}")


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libmunge.so.2")
    except OSError as error:
        raise MungeError("MUNGE: libmunge.so.2 is not installed; run this on a machine of the cluster") from error
    library.munge_ctx_create.restype = ctypes.c_void_p
    library.munge_ctx_strerror.restype = ctypes.c_char_p
    return library


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)

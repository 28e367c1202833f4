"""Keeps every answer and every error that pynvml gives about one GPU."""

import ctypes
import time
from collections.abc import Callable
from typing import Any

import pynvml


class RawCalls:
    def __init__(self, uuid: str) -> None:
        self.calls: list[dict[str, Any]] = []
        self._handle = _address(pynvml.nvmlDeviceGetHandleByUUID(uuid))
        self._is_within_call = False  # pynvml's functions call their versions
        for name in dir(pynvml):
            if name.startswith("nvmlDeviceGet") and not name.startswith(("nvmlDeviceGetHandle", "nvmlDeviceGetCount")):
                setattr(pynvml, name, self._recording(name, getattr(pynvml, name)))

    def _recording(self, name: str, query: Callable[..., Any]) -> Callable[..., Any]:
        def record(handle: Any, *arguments: Any) -> Any:
            if self._is_within_call or _address(handle) != self._handle:
                return query(handle, *arguments)
            call = {"at": round(time.monotonic(), 4), "call": name, "arguments": _plain(arguments)}
            self.calls.append(call)
            self._is_within_call = True
            try:
                answer = query(handle, *arguments)
            except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError) as error:
                call["error"] = f"{getattr(error, 'value', '')} {error}".strip()
                raise
            finally:
                self._is_within_call = False
                call["took_s"] = round(time.monotonic() - call["at"], 4)
            call["answer"] = _plain(answer)
            return answer

        return record


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, ctypes.Structure):
        return {name: _plain(getattr(value, name)) for name, *_ in value._fields_}
    if isinstance(value, list | tuple | ctypes.Array):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value is None or isinstance(value, int | float | str):
        return value
    return {name: _plain(item) for name, item in vars(value).items()}

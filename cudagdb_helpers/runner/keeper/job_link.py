"""Asks a held job for its modules and its memory. recorder/native/handover.c is the other end."""

import ctypes
import socket
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...model.errors import UnavailableError
from ...model.plan_layout import layout
from ...model.reports import Allocation

_GONE = "the job could not be held for long enough to hand its launch over"


class CopiedVariable(NamedTuple):
    name: str
    block: Allocation
    value: bytes
    is_current: bool


class JobLink:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def close(self) -> None:
        """Let the job go on."""
        self._connection.close()

    def _receive(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (more := self._connection.recv(min(size - len(data), 1 << 22))):
                raise ConnectionError
            data += more
        return bytes(data)

    def _ask(self, demand: int, subject: int, detail: int = 0) -> bytes:
        try:
            self._connection.sendall(bytes(layout.KeeperRequest(demand, subject, detail)))
            return self._receive(int.from_bytes(self._receive(8), "little"))
        except OSError:
            raise UnavailableError(_GONE) from None

    def device_uuid(self, context: int) -> bytes:
        return self._ask(layout.NAME_DEVICE, context)

    def module(self, number: int) -> bytes:
        return self._ask(layout.SEND_MODULE, number)

    def read(self, block: Allocation) -> bytes:
        return self._ask(layout.READ_MEMORY, *block)

    def variables(self, module: int, context: int) -> Iterator[CopiedVariable]:
        data, at = self._ask(layout.SEND_VARIABLES, module, context), 0
        while at < len(data):
            sent = layout.SentVariable.from_buffer_copy(data, at)
            name_at = at + ctypes.sizeof(sent)
            at = name_at + sent.name_size + sent.size
            name, value = data[name_at : at - sent.size].decode(errors="replace"), data[at - sent.size : at]
            yield CopiedVariable(name, Allocation(sent.address, sent.size), value, bool(sent.is_current))

    def share(self, address: int) -> tuple[Any, int | None] | None:
        """Return the Shared that describes the memory at an address, with its file descriptor if it has one."""
        if not (data := self._ask(layout.SHARE_MEMORY, address)):
            return None
        shared = layout.Shared.from_buffer_copy(data)
        descriptors = socket.recv_fds(self._connection, 1, 1)[1] if shared.is_file else [None]
        if not descriptors:
            raise UnavailableError(_GONE)
        return shared, descriptors[0]

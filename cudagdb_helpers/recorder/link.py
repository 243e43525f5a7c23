"""The plugin's end of its line to the recorder: the plan, and answers to the recorder's questions.

native/plugin.c is the other end. Questions come from any process of the job, and while gdb is waiting for the program,
so threads answer them. Those threads must not call gdb.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import socket
import struct
import tempfile
import threading
from pathlib import Path
from typing import Callable, NamedTuple, Protocol, Sequence

from ..model.errors import tolerated
from ..model.stops import Element, Plan

MAX_RANGES = 32
_PLAN = struct.Struct(f"<4I3Qq8Q{16 * MAX_RANGES}s2048s")
_ARMED, _USE_ALLOCATIONS, _DOUBT_OTHER_STREAMS, _HOLD_FOR_DEBUGGER = 1, 2, 4, 8
_PATIENCE = 500  # of the gate's naps: the head start that the reported thread has over others that are about to fault
_OPENING, _DEVICES = struct.Struct("<3Q"), struct.Struct("<16I")
_ABOUT_LIBRARY, _ABOUT_MODULE, _MODULE_REJECTED, _WANT_DEBUGGER, _MAY_WANT_DEBUGGER = 1, 2, 3, 4, 5
_MAX_MODULE = 1 << 30
_MAX_NEEDLE = 255
_TICK = 1.0  # how soon a closed link's thread ends


class Offer(NamedTuple):
    """The answer about a module that holds the fault."""

    kernels: Sequence[str]  #: a launch is watched if its kernel's name holds one of these
    tables: Sequence[str] = ()
    variables: Sequence[str] = ()
    image: bytes = b""  #: to load in its place

    def encoded(self) -> bytes:
        groups = (("k", self.kernels), ("t", self.tables), ("v", self.variables))
        names = "".join(f"{letter}{name}\0" for letter, group in groups for name in group).encode() + b"\0"
        names += bytes(-(len(names) + 8) % 16)  # the driver wants its image aligned
        return len(names).to_bytes(8, "little") + names + self.image


class Listener(Protocol):
    def may_hold_fault(self, library: str) -> bool: ...
    def offer(self, image: bytes, architectures: set[int]) -> Offer | None: ...
    def offer_rejected(self) -> None: ...
    def debugger_wanted(self, pid: int, at_fault: bool) -> None: ...


def in_background(work: Callable[[], object]) -> None:
    """gdb counts on its main thread getting every signal, so the new thread is born with all of them blocked."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        threading.Thread(target=work, daemon=True).start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Link:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="cudafault-"))
        self.listener: Listener | None = None
        self.variables = {"CUDAFAULT_PLUGIN": str(self.folder)}
        (self.folder / "plan").write_bytes(bytes(_PLAN.size))
        self._socket = socket.socket(socket.AF_UNIX)
        folder = os.open(self.folder, os.O_PATH)  # its own path may be too long for a socket's address
        self._socket.bind(f"/proc/self/fd/{folder}/socket")
        os.close(folder)
        self._socket.listen(socket.SOMAXCONN)
        self._socket.settimeout(_TICK)
        in_background(self._serve)

    def close(self) -> None:
        self.listener = None
        self._socket.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def publish(self, plan: Plan | None) -> None:
        """It holds from each process's next module load or launch. The file is mapped, so it is never cut."""
        with (self.folder / "plan").open("r+b") as file:
            file.write(_encoded(plan) if plan else bytes(_PLAN.size))

    def _serve(self) -> None:
        while self._socket.fileno() >= 0:
            with contextlib.suppress(OSError):  # nobody asked
                threading.Thread(target=self._converse, args=self._socket.accept()[:1], daemon=True).start()

    def _converse(self, line: socket.socket) -> None:
        with tolerated(OSError, struct.error), line, line.makefile("rb") as incoming:  # the process has died
            question, pid, size = _OPENING.unpack(incoming.read(_OPENING.size))
            if size <= _MAX_MODULE and len(body := incoming.read(size)) == size:
                answer = self._answer(question, pid, body)
                line.sendall(len(answer).to_bytes(8, "little") + answer, socket.MSG_NOSIGNAL)

    def _answer(self, question: int, pid: int, body: bytes) -> bytes:
        listener = self.listener
        if listener and question == _ABOUT_LIBRARY:
            library = os.path.join(f"/proc/{pid}/cwd", os.fsdecode(body)) if body else f"/proc/{pid}/exe"
            return b"y" * listener.may_hold_fault(os.path.realpath(library))
        if listener and question == _ABOUT_MODULE:
            offer = listener.offer(body[_DEVICES.size :], set(_DEVICES.unpack_from(body)) - {0})
            return offer.encoded() if offer else b""
        if listener and question == _MODULE_REJECTED:
            listener.offer_rejected()
        if listener and question in (_WANT_DEBUGGER, _MAY_WANT_DEBUGGER):
            listener.debugger_wanted(pid, question == _WANT_DEBUGGER)
        return b""


def _encoded(plan: Plan) -> bytes:
    flags = _ARMED | _USE_ALLOCATIONS * plan.use_allocations | _DOUBT_OTHER_STREAMS * plan.doubt_other_streams
    flags |= _HOLD_FOR_DEBUGGER * plan.hold_for_debugger
    ranges = [struct.pack("<QQ", *one) for one in plan.harmless[:MAX_RANGES]]
    name_patterns = b"".join(bytes([len(needle[:_MAX_NEEDLE])]) + needle[:_MAX_NEEDLE] for needle in plan.name_patterns)
    size, offset = plan.hole if plan.hole and max(map(abs, plan.hole)) < 1 << 63 else (0, 0)
    written = (*plan.write.element, plan.write.launch) if plan.write else (*Element(), 0)
    return _PLAN.pack(
        flags, plan.everyone, _PATIENCE, len(ranges), plan.static_shared, plan.access_size, size, offset,
        plan.inspected, *(plan.probed or Element()), *written, b"".join(ranges), name_patterns,
    )  # fmt: skip

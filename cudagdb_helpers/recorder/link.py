"""Connects the plugin to the recorder: it publishes the plan, and answers the recorder's questions.

native/plugin.c is the other end. Questions come from any process of the job, and while gdb is waiting for the program,
so threads answer them. Those threads must not call gdb.
"""

from __future__ import annotations

import os
import struct
from typing import NamedTuple, Protocol, Sequence

from ..model.plan_layout import layout
from ..model.stops import Plan, WatchedValue
from .server import Server

_DEVICES = struct.Struct(f"<{layout.ASKED_DEVICES}I")
_MAX_PATTERN = 255


class Offer(NamedTuple):
    """An offer answers a question about a module that holds the fault."""

    kernels: Sequence[str]  #: a launch is watched if its kernel's name holds one of these
    tables: Sequence[str] = ()
    variables: Sequence[str] = ()
    image: bytes = b""  #: the changed module to load in its place
    wants_compiled: bool = False  #: it is PTX, which the recorder is to compile and then ask about again

    def encoded(self) -> bytes:
        letters = layout.COMPILE_FIRST, layout.KERNEL_NAME, layout.TABLE_NAME, layout.VARIABLE_NAME
        groups = zip(letters, ([""] if self.wants_compiled else [], self.kernels, self.tables, self.variables))
        names = "".join(f"{letter}{name}\0" for letter, group in groups for name in group).encode() + b"\0"
        names += bytes(-(len(names) + 8) % 16)  # the driver wants its image aligned
        return len(names).to_bytes(8, "little") + names + self.image


class Listener(Protocol):
    def may_hold_fault(self, library: str) -> bool: ...
    def offer(self, image: bytes, architectures: set[int]) -> Offer | None: ...
    def refuse(self, reason: str) -> None: ...
    def debugger_wanted(self, pid: int, at_fault: bool) -> None: ...


class Link:
    def __init__(self) -> None:
        self.listener: Listener | None = None
        self._server = Server(lambda _, *question: self._answer(*question))
        self.folder = self._server.folder
        self.variables = {"CUDAFAULT_PLUGIN": str(self.folder)}
        (self.folder / "plan").write_bytes(_encode(None))

    def close(self) -> None:
        self.listener = None
        self._server.close()

    def publish(self, plan: Plan | None) -> None:
        """Write the plan, which each process follows from its next module load or launch."""
        with (self.folder / "plan").open("r+b") as file:  # it is mapped, so it must never be truncated
            file.write(_encode(plan))

    def _answer(self, question: int, pid: int, body: bytes) -> bytes:
        listener = self.listener
        if listener is None:
            return b""
        if question == layout.ABOUT_LIBRARY:
            library = os.path.join(f"/proc/{pid}/cwd", os.fsdecode(body)) if body else f"/proc/{pid}/exe"
            return b"y" if listener.may_hold_fault(os.path.realpath(library)) else b""
        if question == layout.ABOUT_MODULE:
            offer = listener.offer(body[_DEVICES.size :], set(_DEVICES.unpack_from(body)) - {0})
            return offer.encoded() if offer else b""
        if question == layout.MODULE_REJECTED:
            listener.refuse("the driver refused the changed module")
        elif question == layout.WRONG_VERSION:
            listener.refuse(
                f"the recorder reads version {int.from_bytes(body, 'little')} of the plan and the plugin writes "
                f"version {layout.PLAN_VERSION} (reinstall cudagdb-helpers, and restart cuda-gdb)"
            )
        elif question in (layout.WANT_DEBUGGER, layout.MAY_WANT_DEBUGGER):
            listener.debugger_wanted(pid, question == layout.WANT_DEBUGGER)
        return b""


def _encode(plan: Plan | None) -> bytes:
    """Return the contents of the plan's file. With no plan, the recorder leaves the program alone."""
    if plan is None:
        return bytes(layout.Plan(version=layout.PLAN_VERSION))
    patterns = b"".join(bytes([len(text[:_MAX_PATTERN])]) + text[:_MAX_PATTERN] for text in plan.name_patterns)
    size, offset = plan.overrun if plan.overrun and max(map(abs, plan.overrun)) < 1 << 63 else (0, 0)
    harmless = plan.harmless[: layout.PLAN_RANGES]
    encoded = layout.Plan(
        version=layout.PLAN_VERSION,
        armed=True,
        use_allocations=plan.use_allocations,
        distrust_other_streams=plan.distrust_other_streams,
        hold_for_debugger=plan.hold_for_debugger,
        all_threads=plan.all_threads,
        head_start=plan.head_start,
        static_shared=plan.static_shared,
        access_size=plan.access_size,
        overrun_size=size,
        overrun_offset=offset,
        inspected=plan.inspected,
        probed=plan.probed or WatchedValue(),
        harmless_count=len(harmless),
        harmless=harmless,
        name_patterns=tuple(patterns[: layout.PATTERN_BYTES]),
    )
    if plan.write:
        encoded.written, encoded.writing_launch = plan.write.element, plan.write.launch
    return bytes(encoded)

"""Measures one thread's execution of an instruction, for the decision whether to stop there."""

from __future__ import annotations

from dataclasses import dataclass

from ...model.kinds import Space
from ...model.reports import Record
from ...sass.instruction import WINDOW_MASK
from ...source.locate import Sources
from ..access.site import AccessSite
from ..access.which_expression import matched
from ..bounds.classify import classify
from ..variables.snapshot import WarpSnapshot


@dataclass(frozen=True)
class Hit:
    address: int | None
    size: int = 1
    space: str | None = None
    is_bad: bool = False  #: the access leaves the array or allocation that its pointer belongs to
    skipped: bool = False  #: the instruction is predicated or masked off
    pointer: int | None = None  #: what the address was derived from
    index: int | None = None
    stack_pointer: int | None = None  #: for an access to local memory
    shared_size: int | None = None
    shared_limit: int | None = None  #: by the module and the journal, no shared memory lies beyond this
    missing: str = ""  #: why there is no address, if the debugger or the disassembly said


def measure(snapshot: WarpSnapshot, sources: Sources, record: Record) -> Hit:
    """Measure the hit. Only the lane in focus is read, so this is safe inside a breakpoint's condition."""
    site = AccessSite.of(snapshot, sources, record.space)
    if record.space == Space.GLOBAL and (elsewhere := _through_window(site)):
        return elsewhere
    site = matched(site, snapshot.focus, record.access)
    access = site.read(snapshot.focus)
    if access.skipped:
        return Hit(None, skipped=True)
    return Hit(
        access.address.value,
        access.size or 1,
        access.space,
        classify(site, access).is_bad,
        pointer=access.base_pointer,
        index=access.element.written.index,
        stack_pointer=snapshot.focus.register("R1") if record.space == Space.LOCAL else None,
        shared_size=snapshot.shared_size,
        missing=access.address.why_missing.detail if access.address.why_missing else "",
    )


def _through_window(site: AccessSite) -> Hit | None:
    """Return the hit if it is in local or shared memory, which debug code reaches with generic instructions."""
    windows = site.snapshot.windows
    address = site.read_address(site.snapshot.focus).address.value if windows else None
    space = next((space for space, window in windows.items() if address and window.holds(address)), None)
    is_own = space and address and address - windows[space].start <= WINDOW_MASK  # the rest is for other blocks
    return Hit(address, space=space) if is_own else None

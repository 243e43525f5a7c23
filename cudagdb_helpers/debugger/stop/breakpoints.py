"""Sets the gdb breakpoints for a fault, in the one way that cuda-gdb honours.

It refuses a condition on `blockIdx` before the module is loaded, so a pending breakpoint stands in until then.
It calls a Python `stop` method for one lane only, but tries a condition string on every lane, so the test
is a string, whose last term asks the plugin whether this hit is the faulting one.
"""

from __future__ import annotations

import itertools
import json
import re
import struct
from pathlib import Path
from typing import Callable, NamedTuple

import gdb

from ...binary.names import file_name, identifier
from ...diagnosis.stop.target import Target
from ...model.errors import UnavailableError
from ..gdb_api.calls import execute, in_either_language, settings, silently

HERE, PC, SUSPECT = "_cudafault_here", "_cudafault_pc", "_cudafault_suspect"
_AT_ENTRY = 9
_numbers = itertools.count(1)


class Site(NamedTuple):
    """A site is an instruction to stop at, in a loaded module."""

    address: int
    module: str  #: the path of the module's file
    suspect: int | None  #: the register in which its gate flags a lane
    fallback: str | None  #: as in Location
    may_have_this: bool = False  #: whether it may be in a member function of a -G build


class SiteBreakpoint(gdb.Breakpoint):
    def __init__(self, location: str, site: Site, hit: Callable[[], bool]) -> None:
        super().__init__(location)
        self.site, self._hit = site, hit

    def stop(self) -> bool:
        return self._hit()


def stand_in(target: Target) -> gdb.Breakpoint:
    """Set a pending breakpoint, named after the fault, that represents it in `info breakpoints`."""
    record, frame = target.record, target.record.frame
    where = f"{file_name(frame.file)}_{frame.line}" if frame.file else identifier(frame.function)
    words = ["fault_at", where]
    if record.block and record.thread:
        words += ["block", *map(str, record.block), "thread", *map(str, record.thread)]
    if target.index:
        words += [target.index[0], "is", str(target.index[1])]
    with settings({"set breakpoint pending": "on"}):
        execute("break " + re.sub(r"\W+", "_", "_".join(words), flags=re.ASCII))
    return gdb.breakpoints()[-1]


def _entry_point() -> int:
    try:
        vector = Path(f"/proc/{gdb.selected_inferior().pid}/auxv").read_bytes()
    except OSError:
        raise UnavailableError("the program is not on this machine") from None
    return int(dict(struct.iter_unpack("<QQ", vector))[_AT_ENTRY])


def _literal(number: int) -> str:
    """Write a number so that it reads the same in any radix, since gdb parses a condition again as modules load."""
    return str(number) if number < 8 else hex(number)


def place(site: Site, target: Target, hit: Callable[[], bool], loading: bool) -> SiteBreakpoint:
    """Set a breakpoint at a device address. `loading` says that gdb is handling the event for the module's arrival.

    During that event cuda-gdb takes the address for the host's, and the breakpoint would never fire. So it is
    made at the program's entry, through a variable. cuda-gdb re-reads all locations once the module is in.
    """
    variable, address = f"_cudafault_site{next(_numbers)}", site.address
    gdb.set_convenience_variable(variable, _entry_point() if loading else address)
    # The condition is read again in the language that the breakpoint was made in. In C++, that fails and disables
    # the breakpoint where the class of `this` has no debug information, as `__half` has not.
    with settings({"set language": "c"} if site.may_have_this else {}):
        breakpoint = silently(lambda: SiteBreakpoint(f"*${variable}", site, hit))
    gdb.set_convenience_variable(variable, address)
    points = (("blockIdx", target.record.block), ("threadIdx", target.record.thread))
    terms = [f"{name}.{axis} == {_literal(value)}" for name, point in points for axis, value in zip("xyz", point or ())]
    if site.suspect is not None and not target.by_hand:
        terms = [f"({' && '.join(terms) or 0} || ${SUSPECT}({_literal(site.suspect)}))"]
    # A condition is tried on lanes at any breakpoint. `$pc` won't do: parsed here, it is the host's register.
    terms.append(f"${PC}() == {address:#x}")
    asked = filter(None, (target.index and "{} == {}".format(*target.index), target.condition))
    terms.append(f"${HERE}({', '.join(map(json.dumps, asked))})")  # the arguments are for `info breakpoints` to show
    in_either_language(lambda: setattr(breakpoint, "condition", " && ".join(terms)))
    return breakpoint

"""Sets a breakpoint on each of a fault's sites as its module is loaded, in the one way that cuda-gdb honours.

It refuses a condition on `blockIdx` before the module is loaded, so a pending breakpoint stands in until then.
It calls a Python `stop` method for one lane only, but tries a condition string on every lane, so the test
is a string, whose last term asks the plugin whether this hit is the faulting one.
"""

from __future__ import annotations

import itertools
import json
import os
import re
import struct
from pathlib import Path
from typing import Callable, NamedTuple

import gdb

from ...binary.cubin import Cubin
from ...binary.names import file_name, identifier
from ...diagnosis.stop.target import Location, Target, is_branched_past
from ...model.errors import FaultError, UnavailableError
from ...model.kinds import Build
from ...model.notices import Caveat, CaveatKind
from ...model.reports import Coords
from ...model.stops import Waypoint
from ...recorder.offers import file_holds
from ..gdb_api.calls import execute, in_either_language, settings, silently
from ..gdb_api.modules import Modules, is_module

HERE, PC, SUSPECT, PASSES = "_cudafault_here", "_cudafault_pc", "_cudafault_suspect", "_cudafault_passes"
_AT_ENTRY = 9
_numbers = itertools.count(1)


class Site(NamedTuple):
    """A site is an instruction to stop at, in a loaded module."""

    address: int
    offset: int  #: in its section
    module: str  #: the path of the module's file
    is_gated: bool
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


def place(site: Site, condition: str, hit: Callable[[], bool], loading: bool) -> SiteBreakpoint:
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
    in_either_language(lambda: setattr(breakpoint, "condition", condition))
    return breakpoint


def _is_thread(block: Coords | None, thread: Coords | None) -> list[str]:
    points = (("blockIdx", block), ("threadIdx", thread))
    return [f"{name}.{axis} == {_literal(value)}" for name, point in points for axis, value in zip("xyz", point or ())]


def _is_at(site: Site) -> str:
    """A condition is tried on lanes at any breakpoint. `$pc` won't do: parsed here, it is the host's register."""
    return f"${PC}() == {site.address:#x}"


def _at_waypoint(site: Site, waypoint: Waypoint) -> str:
    counted = f"${PASSES}() == {_literal(waypoint.passes)}"
    return " && ".join([*_is_thread(waypoint.block, waypoint.thread), _is_at(site), counted])


def _at_fault(site: Site, target: Target) -> str:
    terms = _is_thread(target.record.block, target.record.thread)
    if site.is_gated and not target.by_hand:
        terms = [f"({' && '.join(terms) or 0} || ${SUSPECT}({site.address:#x}, {site.offset:#x}))"]
    terms.append(_is_at(site))
    asked = filter(None, (target.index and "{} == {}".format(*target.index), target.condition))
    terms.append(f"${HERE}({', '.join(map(json.dumps, asked))})")  # the arguments are for `info breakpoints` to show
    return " && ".join(terms)


def _site(cubin: Cubin, section: int, offset: int, module: str, is_gated: bool, fallback: str | None) -> Site:
    function = cubin.function_at(section, offset)
    may_have_this = cubin.build == Build.DEBUG and bool(function and function.name.startswith("_ZN"))
    return Site(cubin.base(section) + offset, offset, module, is_gated, fallback, may_have_this)


class Sites:
    """Keeps the breakpoints in the process that cuda-gdb holds, and notes whether the run found and gated any site."""

    def __init__(self, target: Target, hit: Callable[[], bool], note: Callable[[Caveat], None]) -> None:
        self._target, self._name_patterns, self._hit, self._note = target, target.name_patterns(), hit, note
        self._locations: dict[str, Location] = {}  # by the module's file
        self.breakpoints: list[SiteBreakpoint] = []
        self.located = self.failed = self.gated = False
        self.waypoint: Waypoint | None = None  #: until the thread has come to this, no site stops it
        self._at_waypoint: SiteBreakpoint | None = None

    def leave_waypoint(self) -> None:
        if self._at_waypoint and self._at_waypoint.is_valid():
            self._at_waypoint.delete()
        self.waypoint = self._at_waypoint = None

    def is_at_waypoint(self, stop: object) -> bool:
        return self._at_waypoint in getattr(stop, "breakpoints", ())

    def clear(self, keep: Callable[[Site], bool] = lambda _: False) -> None:
        old, self.breakpoints = self.breakpoints, [point for point in self.breakpoints if keep(point.site)]
        for breakpoint in old:
            if breakpoint not in self.breakpoints and breakpoint.is_valid():
                breakpoint.delete()

    def consider(self, objfile: gdb.Objfile, modules: Modules, loading: bool) -> bool:
        """Set the breakpoints in a module, and return whether it has a site but no gate."""
        try:
            return is_module(objfile) and self._break_in(objfile, modules, loading)
        except FaultError as error:
            self._fail(str(error))
            return False

    def _fail(self, reason: str) -> None:
        self.failed = True
        self._note(Caveat(CaveatKind.NO_BREAKPOINT, reason))

    def _break_in(self, objfile: gdb.Objfile, modules: Modules, loading: bool) -> bool:
        path = objfile.filename or ""
        if path not in self._locations:
            self._locations[path] = self._locate(objfile, modules)
        sites, fallback = self._locations[path]
        cubin = modules.cubin_of(objfile) if sites or self.waypoint else None
        if cubin is None:
            return False
        patch = modules.patch_of(cubin)
        self.located, self.gated = True, self.gated or patch is not None
        self.clear(keep=lambda site: os.path.exists(site.module))
        addresses = {point.site.address for point in self.breakpoints if point.is_valid()}
        for section, offset in sites if patch or self._target.record.thread else ():  # else every lane would be asked
            site = _site(cubin, section, offset, path, patch is not None, fallback)
            if patch is None and is_branched_past(cubin, section, offset):
                self._fail("with no gate, cuda-gdb would make the warps that skip this access run it")
            elif cubin.base(section) and site.address not in addresses:
                self.breakpoints.append(place(site, _at_fault(site, self._target), self._hit, loading))
        if (waypoint := self.waypoint) and patch and cubin.base(waypoint.section):
            self.leave_waypoint()
            site = _site(cubin, waypoint.section, waypoint.offset, path, True, None)
            self.waypoint, self._at_waypoint = (
                waypoint,
                place(site, _at_waypoint(site, waypoint), lambda: True, loading),
            )
        return patch is None and bool(sites)

    def _locate(self, objfile: gdb.Objfile, modules: Modules) -> Location:
        cubin = modules.cubin_of(objfile) if file_holds(objfile.filename or "", self._name_patterns) else None
        patch = cubin and modules.patch_of(cubin)
        if patch and patch.record is not self._target.record:
            self._note(Caveat(CaveatKind.GATED_FOR_OTHER))
            return Location([])
        if patch:
            return patch.location
        return self._target.locate(cubin) if cubin and self._target.sites is None else Location([])

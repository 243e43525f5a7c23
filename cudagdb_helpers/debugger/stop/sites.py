"""Sets a breakpoint on each of the fault's sites as its module is loaded."""

from __future__ import annotations

import os
from typing import Callable

import gdb

from ...diagnosis.stop.target import Location, Target
from ...model.errors import FaultError
from ...model.kinds import Build
from ...model.notices import Caveat, CaveatKind
from ...recorder.offers import file_holds
from ..gdb_api.modules import Modules, is_module
from .breakpoints import Site, SiteBreakpoint, place


class Sites:
    """Keeps the breakpoints in the process that cuda-gdb holds, and notes whether the run found and gated any site."""

    def __init__(self, target: Target, hit: Callable[[], bool], note: Callable[[Caveat], None]) -> None:
        self._target, self._name_patterns, self._hit, self._note = target, target.name_patterns(), hit, note
        self._locations: dict[str, Location] = {}  # by the module's file
        self.breakpoints: list[SiteBreakpoint] = []
        self.located = self.failed = self.gated = False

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
            self.failed = True
            self._note(Caveat(CaveatKind.NO_BREAKPOINT, str(error)))
            return False

    def _break_in(self, objfile: gdb.Objfile, modules: Modules, loading: bool) -> bool:
        path = objfile.filename or ""
        if path not in self._locations:
            self._locations[path] = self._locate(objfile, modules)
        sites, fallback = self._locations[path]
        cubin = modules.cubin_of(objfile) if sites else None
        if cubin is None:
            return False
        patch = modules.patch_of(cubin)
        self.located, self.gated = True, self.gated or patch is not None
        self.clear(keep=lambda site: os.path.exists(site.module))
        addresses = {point.site.address for point in self.breakpoints if point.is_valid()}
        for section, offset in sites if patch or self._target.record.thread else ():  # else every lane would be asked
            suspect, function = patch.gated.suspect if patch else None, cubin.function_at(section, offset)
            may_have_this = cubin.build == Build.DEBUG and bool(function and function.name.startswith("_ZN"))
            site = Site(cubin.base(section) + offset, path, suspect, fallback, may_have_this)
            if cubin.base(section) and site.address not in addresses:
                self.breakpoints.append(place(site, self._target, self._hit, loading))
        return patch is None

    def _locate(self, objfile: gdb.Objfile, modules: Modules) -> Location:
        cubin = modules.cubin_of(objfile) if file_holds(objfile.filename or "", self._name_patterns) else None
        patch = cubin and modules.patch_of(cubin)
        if patch and patch.record is not self._target.record:
            self._note(Caveat(CaveatKind.GATED_FOR_OTHER))
            return Location([])
        return patch.location if patch else self._target.locate(cubin) if cubin else Location([])

"""The instruction that a snapshot is about, and what address, pointer and index each lane brings to it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from ...model.errors import UnavailableError, tolerated
from ...model.facts import Assumption, Fact, Missing, WhyMissing, unavailable
from ...model.kinds import WINDOWS, Space, Violation
from ...sass.values import BasePointer, RegisterHistory
from ...source.locate import Sources
from ..location.device_frames import user_depth
from ..variables import inline_calls
from ..variables.evaluator import Scope
from ..variables.snapshot import Lane, WarpSnapshot
from . import providers
from .on_line import SourceAccess, find_accesses
from .owner_object import Holders
from .providers import machine
from .providers.machine import Executed
from .providers.view import ArrayView, Query, axes_of, distance
from .references import References

_WINDOW_BITS = 24


@dataclass(frozen=True)
class LaneAccess:
    """One lane at one access."""

    scope: Scope
    address: Fact[int] = Fact()
    size: int | None = None
    space: Space | None = None
    skipped: bool = False  #: the instruction is predicated off for this lane
    view: ArrayView = ArrayView()
    strays_into: Space | None = None  #: the window that an address built on a global pointer landed in

    @property
    def lane(self) -> Lane:
        return self.scope.lane

    @property
    def base_pointer(self) -> int | None:
        """The pointer whose allocation the access belongs in."""
        return self.view.origin.value if self.view.origin else self.view.base

    def distance(self, address: int, start: int) -> int:
        return distance(address, start, self.space)


class AssumedBase(NamedTuple):
    """Stands in for a pointer that can't be traced."""

    root: BasePointer
    assumption: Assumption


class AccessSite:
    """An instruction, tied by `matching.choose` to its expression in the source."""

    def __init__(
        self, snapshot: WarpSnapshot, sources: Sources, reported_space: str | None = None, depth: int | None = None
    ) -> None:
        """`depth` is the frame whose line to read. By default, the innermost of the user's own."""
        self.snapshot, self.reported_space = snapshot, Space.of(reported_space)
        self.instruction, self.access = snapshot.instruction, snapshot.access(reported_space)
        depth = user_depth(snapshot.frames, sources) if depth is None else depth
        self.scope = Scope(snapshot, snapshot.focus, depth, sources)
        source, line = self.scope.source, self.scope.frame.line
        self.accesses: list[SourceAccess] = []
        if source and line:
            references = References(source, snapshot.frames[depth:], sources)
            self.accesses = find_accesses(source, line, self.scope.element, references.may_be_element)
        self.holders = Holders(self.scope, self.accesses)
        self.chosen: SourceAccess | None = None
        self.passed: SourceAccess | None = None  #: the argument that a callee is known to have accessed
        self.candidates: list[SourceAccess] = []
        self.is_exact = False  #: `chosen` has the instruction's very address
        self.first_pass = False  #: read loops as at their first iteration
        self.assumed_base: AssumedBase | None = None

    def executed_by(self, lane: Lane) -> Executed | None:
        code = self.snapshot.code
        if not (code and self.instruction and self.access):
            return None
        now = None if self.snapshot.in_patch else code.offset(lane.pc)
        shared_start = code.cubin.shared_start(self.snapshot.kernel) if self.snapshot.kernel else None
        registers = RegisterHistory(code.flow, lane, now, self.first_pass, shared_start)
        return Executed(registers, self.instruction, self.access)

    def read_address(self, lane: Lane) -> LaneAccess:
        """Only what the instruction's operands give, which is quick."""
        return self._operands(lane, self.executed_by(lane))

    def addresses(self) -> list[tuple[Lane, int]]:
        """Each lane that is at the instruction, with its address if that can be had."""
        readings = map(self.read_address, filter(self.snapshot.is_at_instruction, self.snapshot.lanes))
        return [(one.lane, one.address.value) for one in readings if one.address.value is not None]

    def read(self, lane: Lane) -> LaneAccess:
        executed = self.executed_by(lane)
        plain = self._operands(lane, executed)
        if plain.skipped:
            return plain
        reading = self._with_view(plain, executed)
        if self._has_strayed(reading, executed):
            strayed = self._with_view(replace(plain, space=Space.GLOBAL, strays_into=plain.space), executed)
            return strayed if strayed.space is Space.GLOBAL else reading
        return reading

    def _operands(self, lane: Lane, executed: Executed | None) -> LaneAccess:
        scope = self.scope if lane is self.scope.lane else self.scope.like(lane)
        if executed is None:
            no_code = self.snapshot.no_code
            missing: Fact[int] = unavailable(WhyMissing.FAILED if no_code else WhyMissing.NOT_AN_ACCESS, no_code)
            return LaneAccess(scope, missing, space=self.reported_space)
        registers, instruction, access = executed
        reading = LaneAccess(scope, size=access.size, space=Space.of(access.space) or self._generic_space())
        with tolerated(UnavailableError):
            if not registers.enabled(instruction, access):
                return replace(reading, skipped=True)
        registers.recomputed = False
        try:
            address = registers.address(instruction, access)
        except UnavailableError as error:
            return replace(reading, address=Fact(gap=Missing.after(error)))
        if reading.space in WINDOWS and any(known.holds(address) for known in self.snapshot.memory.allocations):
            reading = replace(reading, space=Space.GLOBAL)  # only another pass landed in the report's window
        unread = address % access.size if access.partial else 0
        assumptions = (Assumption.RECOMPUTED,) if registers.recomputed else ()
        return replace(reading, address=Fact(address - unread, assumptions), size=access.size - unread)

    def _generic_space(self) -> Space | None:
        outside_window = self.snapshot.violation is Violation.OUTSIDE_WINDOW
        return self.reported_space or (Space.SHARED if outside_window else None)

    def _with_view(self, reading: LaneAccess, executed: Executed | None) -> LaneAccess:
        scope, view = reading.scope, ArrayView()
        if self.chosen and not self.chosen.is_opaque:
            start = executed.shared_start() if executed and executed.access.space == Space.SHARED else None
            view = providers.resolve(Query(scope, self.chosen, reading.address.value, reading.space, start))
        view = self._with_origin(replace(view, space=view.space or reading.space), scope, executed)
        view = self.holders.naming(view)
        if reading.address.value is None and view.span and not self.first_pass:
            address = Fact(view.span.start, (Assumption.FROM_VARIABLES,), reading.address.gap)
            reading = replace(reading, address=address, size=reading.size or view.span.size)
        view = machine.complete(view, scope, executed, reading.address.value)
        if self.assumed_base and self.assumed_base.assumption in view.assumptions:  # the instructions did not show it
            view = replace(
                view, assumptions=tuple(one for one in view.assumptions if one is not Assumption.COUNTED_FROM_BASE)
            )
        return replace(reading, space=view.space, view=self._with_coordinates(view, scope))

    def _with_coordinates(self, view: ArrayView, scope: Scope) -> ArrayView:
        """An opaque call's arguments can't be checked against the address, so the warp must not have run on."""
        has_run_on = self.snapshot.exception and not self.snapshot.instrumented
        if not (view.holder and self.chosen and self.chosen.is_opaque and self.chosen.call) or has_run_on:
            return view
        return replace(view, axes=axes_of(scope, inline_calls.arguments(self.chosen.call)))

    def _with_origin(self, view: ArrayView, scope: Scope, executed: Executed | None) -> ArrayView:
        if view.space in WINDOWS:
            return view
        root = executed.root() if executed else None
        view = machine.with_base_pointer(view, scope, root) if root and root.value is not None else view
        if self.assumed_base and (view.origin is None or view.origin.may_be_offset(self.snapshot.build)):
            return machine.with_base_pointer(view, scope, self.assumed_base.root).inferring(
                self.assumed_base.assumption
            )
        return view

    def _has_strayed(self, reading: LaneAccess, executed: Executed | None) -> bool:
        """Whether a generic address is in a window only because a wild index took it there from global memory."""
        address = reading.address.value
        is_generic = executed and Space.of(executed.access.space) is None
        if not (executed and is_generic and self.reported_space and reading.space in WINDOWS) or address is None:
            return False
        root = executed.root()
        if root and root.parameter is not None and not self.snapshot.parameter_at(root.parameter):
            return False  # the window's own base is a constant too
        pointer = root.value if root and root.value is not None else reading.base_pointer
        is_offset = pointer is None or not pointer >> 32
        return not is_offset and (pointer or 0) >> _WINDOW_BITS != address >> _WINDOW_BITS

"""Reads each lane's access at a memory instruction: its address, its base pointer and the element that it is."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Collection, NamedTuple

from ...model.errors import UnavailableError, tolerated
from ...model.facts import Assumption, Fact, Missing, WhyMissing, unavailable
from ...model.kinds import WINDOWS, Space, Violation
from ...model.memory import is_device_pointer
from ...model.reports import Allocation
from ...sass.instruction import WINDOW_MASK, Access
from ...sass.trace.registers import Trace
from ...sass.values import RegisterHistory
from ...source.locate import Sources
from ..location.device_frames import user_depth
from ..variables import inline_calls
from ..variables.evaluator import Scope
from ..variables.snapshot import Lane, WarpSnapshot
from . import base_pointer, languages, providers
from .base_pointer import NamedPointer, Owners
from .executed import Executed
from .languages.source_array import Query, SourceArray, axes_of
from .on_line import References, SourceAccess, find_accesses
from .which_array import NO_ELEMENT, Axis, Element, Measurement, rank


@dataclass(frozen=True)
class LaneAccess:
    """Describes what one lane does at a memory instruction."""

    scope: Scope
    address: Fact[int] = Fact()
    size: int | None = None
    space: Space | None = None
    skipped: bool = False  #: the instruction is predicated off for this lane
    pointer: NamedPointer | None = None
    element: Element = NO_ELEMENT  #: the ranker's answer
    is_dynamic: bool = False  #: the source declares the array as shared memory whose size the launch gives
    strays_into: Space | None = None  #: the window that an address computed from a global pointer landed in

    @property
    def lane(self) -> Lane:
        return self.scope.lane

    @property
    def base_pointer(self) -> int | None:
        """Return the pointer whose allocation the access belongs in."""
        return self.pointer.value if self.pointer else self.element.written.candidate.base


class Match(NamedTuple):
    """Says which of the line's expressions an instruction is."""

    expression: SourceAccess | None = None
    candidates: tuple[SourceAccess, ...] = ()  #: those that fit equally well
    is_exact: bool = False  #: the expression gives the instruction's very address
    passed: SourceAccess | None = None  #: the argument that a callee is known to have accessed


NO_MATCH = Match()


@dataclass(frozen=True)
class AccessSite:
    """Ties a snapshot's instruction to a line of source. `which_expression` returns a copy that has a match."""

    scope: Scope
    reported_space: Space | None
    on_line: tuple[SourceAccess, ...]
    owners: Owners
    disabled: Collection[str]  #: the names of the providers, language readers and guesses that are switched off
    match: Match = NO_MATCH
    guess: NamedPointer | None = None  #: stands in for a base pointer that can't be traced
    is_first_iteration: bool = False  #: work out addresses as they were in the first iteration of each loop

    @classmethod
    def of(
        cls,
        snapshot: WarpSnapshot,
        sources: Sources,
        reported_space: str | None = None,
        depth: int | None = None,
        disabled: Collection[str] = (),
    ) -> AccessSite:
        """Return the site on the line of the frame at `depth`, which by default is the user's innermost."""
        depth = user_depth(snapshot.frames, sources) if depth is None else depth
        scope, on_line = Scope(snapshot, snapshot.focus, depth, sources), []
        if scope.source and scope.frame.line:
            references = References(scope.source, snapshot.frames[depth:], sources)
            on_line = find_accesses(scope.source, scope.frame.line, scope.element, references.may_be_element)
        return cls(scope, Space.of(reported_space), tuple(on_line), Owners(scope, on_line), disabled)

    @property
    def snapshot(self) -> WarpSnapshot:
        return self.scope.snapshot

    @property
    def expression(self) -> SourceAccess | None:
        return self.match.expression

    @cached_property
    def operand(self) -> Access | None:
        """Return the instruction's memory operand, if it has one."""
        return self.snapshot.access(self.reported_space)

    def executed_by(self, lane: Lane) -> Executed | None:
        code, kernel, instruction = self.snapshot.code, self.snapshot.kernel, self.snapshot.instruction
        if not (code and instruction and self.operand):
            return None
        now = None if self.snapshot.in_patch else code.offset(lane.pc)
        shared_start = code.cubin.shared_start(kernel) if kernel else None
        registers = RegisterHistory(code.flow, lane, now, self.is_first_iteration, shared_start)
        return Executed(registers, instruction, self.operand)

    def trace_of(self, access: LaneAccess) -> Trace | None:
        """Return the path on which the lane came to its access, if the kernel's own code can be followed there."""
        code, kernel, instruction, lane = (
            self.snapshot.code,
            self.snapshot.kernel,
            self.snapshot.instruction,
            access.lane,
        )
        if not (code and kernel and instruction and self.operand and kernel.section == code.section):
            return None
        if lane.number not in self._traces and access.address.value is not None and not self.is_first_iteration:
            self._traces[lane.number] = None
            with tolerated(UnavailableError):
                where = kernel.start, instruction, self.operand, access.address.value
                self._traces[lane.number] = Trace.to_access(code.flow, lane, *where)
        return self._traces.get(lane.number)

    @cached_property
    def _traces(self) -> dict[int, Trace | None]:
        return {}

    def read_address(self, lane: Lane) -> LaneAccess:
        """Return only the lane's address, size and space, which is quick."""
        return self._from_operand(lane, self.executed_by(lane))

    def addresses(self) -> list[tuple[Lane, int]]:
        """Return each lane that is at the instruction and has a readable address, with that address."""
        accesses = map(self.read_address, filter(self.snapshot.is_at_instruction, self.snapshot.lanes))
        return [(access.lane, access.address.value) for access in accesses if access.address.value is not None]

    def read(self, lane: Lane) -> LaneAccess:
        """Return the lane's access with its base pointer and its element."""
        executed = self.executed_by(lane)
        bare = self._from_operand(lane, executed)
        if bare.skipped:
            return bare
        access = self._ranked(bare, executed)
        if self._has_strayed(access, executed):
            strayed = self._ranked(replace(bare, space=Space.GLOBAL, strays_into=bare.space), executed)
            return strayed if strayed.space is Space.GLOBAL else access
        return access

    def _from_operand(self, lane: Lane, executed: Executed | None) -> LaneAccess:
        scope = self.scope if lane is self.scope.lane else self.scope.like(lane)
        if executed is None:
            no_code = self.snapshot.no_code
            missing: Fact[int] = unavailable(WhyMissing.FAILED if no_code else WhyMissing.NOT_AN_ACCESS, no_code)
            return LaneAccess(scope, missing, space=self.reported_space)
        registers, instruction, operand = executed
        generic = Space.SHARED if self.snapshot.violation is Violation.OUTSIDE_WINDOW else None
        access = LaneAccess(scope, size=operand.size, space=Space.of(operand.space) or self.reported_space or generic)
        with tolerated(UnavailableError):
            if not registers.enabled(instruction, operand):
                return replace(access, skipped=True)
        registers.recomputed = False
        try:
            address = executed.address()
        except UnavailableError as error:
            return replace(access, address=Fact(why_missing=Missing.after(error)))
        if access.space in WINDOWS and self.snapshot.memory.is_allocated(address):
            access = replace(access, space=Space.GLOBAL)  # it was another execution that landed in the window
        unread = address % operand.size if operand.partial else 0
        assumptions = (Assumption.RECOMPUTED,) if registers.recomputed else ()
        return replace(access, address=Fact(address - unread, assumptions), size=operand.size - unread)

    def _ranked(self, access: LaneAccess, executed: Executed | None) -> LaneAccess:
        """Gather the clues for one lane, and have the ranker choose among the providers' candidates."""
        scope, source = access.scope, self._source_array(access, executed)
        space, pointer = source.space or access.space, source.pointer
        if space not in WINDOWS:
            in_code = executed.base_pointer(self.snapshot.memory) if executed else None
            pointer = base_pointer.best(scope, in_code, pointer)
            if self.guess and (pointer is None or pointer.may_be_offset(self.snapshot.build)):
                pointer = self.guess
        pointer = pointer and self.owners.named(pointer)
        if access.address.value is None and source.span and not self.is_first_iteration:
            address = Fact(source.span.start, (Assumption.FROM_VARIABLES,), access.address.why_missing)
            access = replace(access, address=address, size=access.size or source.span.size)
        start = pointer.value if pointer else source.array.base
        buffer = self._buffer(space, access.address.value if start is None else start)
        measured = Measurement(access.address.value, access.size or 1, space, start, buffer)
        measured = measured if space in WINDOWS else measured._replace(readable=self.snapshot.memory.readable)
        clues = providers.Clues(scope, measured, executed, source, pointer, self._owner_axes(scope, pointer))
        element = rank(providers.offers(clues, self.disabled), measured)
        return replace(access, space=space, pointer=pointer, element=element, is_dynamic=source.is_dynamic)

    def _source_array(self, access: LaneAccess, executed: Executed | None) -> SourceArray:
        if self.expression is None or self.expression.is_opaque:
            return SourceArray()
        start = executed.shared_start() if executed and executed.access.space == Space.SHARED else None
        return languages.read(Query(access.scope, self.expression, access.space, start), self.disabled)

    def _buffer(self, space: Space | None, pointer: int | None) -> Allocation | None:
        if space is Space.LOCAL:
            return None
        if space in WINDOWS:
            return None if self.snapshot.shared_size is None else Allocation(0, self.snapshot.shared_size)
        return None if pointer is None else self.snapshot.memory.allocation_of(pointer)

    def _owner_axes(self, scope: Scope, pointer: NamedPointer | None) -> tuple[Axis, ...]:
        """Return an opaque call's arguments. They can't be tested against the address, so the warp must be at it."""
        call = self.expression.call if self.expression and self.expression.is_opaque else None
        is_usable = pointer and pointer.owner and not self.snapshot.has_run_on
        return axes_of(scope, inline_calls.arguments(call)) if call and is_usable else ()

    def _has_strayed(self, access: LaneAccess, executed: Executed | None) -> bool:
        """Return whether a generic address is in a window only because a wild index took it out of global memory."""
        address, is_generic = access.address.value, executed and Space.of(executed.access.space) is None
        if not (executed and is_generic and self.reported_space and access.space in WINDOWS) or address is None:
            return False
        in_code = executed.base_pointer(self.snapshot.memory)
        if in_code and in_code.parameter is not None and not self.snapshot.parameter_at(in_code.parameter):
            return False  # the window's own base is a constant too
        pointer = (in_code.value if in_code else access.base_pointer) or 0
        return is_device_pointer(pointer) and pointer | WINDOW_MASK != address | WINDOW_MASK

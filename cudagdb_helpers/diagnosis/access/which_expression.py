"""Which of the accesses on a line an instruction is."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from ...binary.names import short_name
from ...model.kinds import WINDOWS, Space
from ...sass.instruction import WINDOW_MASK
from ...source.tree import Node
from ..location.device_frames import call_to, own_depths
from ..variables.evaluator import Scope, is_shared
from ..variables.snapshot import Lane
from ..variables.values import ARRAY
from .on_line import SourceAccess
from .pointer_chain import Span, leftmost_name, pointer_value, span_of, type_of
from .site import AccessSite, LaneAccess

_SAME_IN_EVERY_RUN = 512  # an address modulo this
_POINTER_SIZE = 8


class Fit(IntEnum):
    """How well an expression fits the instruction, worst first."""

    RULED_OUT = 0
    POSSIBLE = 1
    PLAUSIBLE = 2  #: it is in the same space, or hands the same pointer to a function
    SAME_POINTER = 3
    LIKE_THE_LOG = 4  #: its address has the low bits of the log's
    SAME_ADDRESS_HANDED_ON = 5
    SAME_ADDRESS = 6


class _Rated(NamedTuple):
    fit: Fit
    access: SourceAccess
    scope: Scope


def choose(subject: AccessSite, lane: Lane, direction: str | None = None, logged: int | None = None) -> None:
    """Set the subject's `candidates`, and `chosen` if one is left. `logged` is the lane's address in a log's run."""
    subject.chosen, subject.scope = None, subject.scope.like(lane, redo=False)
    plain = subject.read(lane)
    direction = subject.access.direction if subject.access else direction
    pool = [one for one in subject.accesses if direction is None or direction in one.directions]
    rated: list[_Rated] = []
    for scope in (subject.scope, subject.scope.like(redo=True)):
        rated += [_Rated(_fit(subject, one, scope, plain, logged), one, scope) for one in pool]
        if any(one.fit >= Fit.SAME_ADDRESS_HANDED_ON for one in rated):
            break
    best = max((one.fit for one in rated), default=Fit.RULED_OUT)
    winners = [one for one in rated if one.fit is best is not Fit.RULED_OUT]
    subject.is_exact = is_exact = best >= Fit.SAME_ADDRESS_HANDED_ON
    is_narrow = plain.size is not None and plain.size < _POINTER_SIZE
    winners = [one for one in winners if not _is_part_of_another(one, winners, is_exact or is_narrow)]
    if not is_exact:
        winners = [one._replace(access=_whole(one, pool)) for one in _without_value(subject, winners, best)]
    by_text: dict[str, SourceAccess] = {}
    for one in winners:
        by_text.setdefault(subject.scope.show(one.access.node), one.access)
    subject.candidates = list(by_text.values())
    if len(by_text) == 1 or is_exact:
        _, subject.chosen, subject.scope = winners[0]


def _without_value(subject: AccessSite, winners: list[_Rated], best: Fit) -> list[_Rated]:
    """With no address to go by: if a callee made the access, only what the line gives to that callee can be it."""
    if subject.passed:
        return [_Rated(best, subject.passed, subject.scope)]
    call = call_inward(subject.scope) if best < Fit.SAME_POINTER else None
    if call is None:
        return winners
    given = {inner for argument in call.children for inner in (argument, *argument.children[: argument.label == "&"])}
    return [
        one
        for one in winners
        if one.access.is_intrinsic
        or (one.access.call and (one.access.call is call or not one.access.is_opaque))
        or (one.access.is_argument and one.access.node in given)
    ]


def _whole(one: _Rated, pool: list[SourceAccess]) -> SourceAccess:
    """`p[i].values` is no access if it is an array, but it may be all that can be counted of `p[i].values[j]`."""
    outer = next((other for other in pool if other is not one.access and other.base is one.access.node), None)
    type = type_of(one.scope, one.access.node) if outer else None
    return one.access._replace(node=outer.node) if outer and type and type.kind == ARRAY else one.access


def call_inward(scope: Scope) -> Node | None:
    """The call that leads to the instruction, if this frame is not the innermost."""
    return call_to(scope.expressions(), scope.snapshot.frames[scope.depth - 1]) if scope.depth else None


def _is_part_of_another(one: _Rated, winners: list[_Rated], is_no_pointer: bool) -> bool:
    """`a[i][j]` and the `a[i]` inside it may start at the same place. If that is an array, nothing loads it."""
    if not any(other.access is not one.access and other.access.base is one.access.node for other in winners):
        return False
    type = None if is_no_pointer else type_of(one.scope, one.access.node)
    return is_no_pointer or (type is not None and type.kind == ARRAY)


def where_formed(subject: AccessSite, direction: str | None, logged: int | None) -> AccessSite:
    """Walk out of accessors, and of helpers that only use a pointer they are given, to where the address was made."""
    snapshot, best, current = subject.snapshot, subject, subject
    own = own_depths(snapshot.frames, subject.scope.sources)
    for depth in range(subject.scope.depth + 1, len(snapshot.frames)):
        if not (_is_in_member(current) or _is_handed_on(current)):
            break
        if depth not in own:
            continue
        outer = AccessSite(snapshot, subject.scope.sources, subject.reported_space, depth)
        choose(outer, snapshot.focus, direction, logged)
        if outer.chosen and outer.is_exact and (outer.chosen.call or _is_handed_on(current)):
            best = outer
        elif current.scope.depth + 1 == depth and (passed := _as_passed(current, outer)):
            outer.passed, outer.chosen, outer.candidates = passed, passed, [passed]
            best = outer
        elif not _is_handed_on(current):
            break
        current = outer
    return best


def _as_passed(inner: AccessSite, outer: AccessSite) -> SourceAccess | None:
    """The caller's argument for a pointer that is used just as it was given. It needs no value to be the one."""
    if not inner.chosen or inner.chosen.is_opaque or not _is_handed_on(inner):
        return None
    given = inner.scope.argument(leftmost_name(inner.chosen.base).label)
    spans = (
        {(node.start, node.end) for node in (given[1], *given[1].children[: given[1].label == "&"])} if given else ()
    )
    return next((one for one in outer.accesses if one.is_argument and (one.node.start, one.node.end) in spans), None)


def _is_in_member(subject: AccessSite) -> bool:
    """Whether the access is to a member of the object whose function this is."""
    access, scope = subject.chosen, subject.scope
    return access is not None and "::" in short_name(scope.frame.function) and not _is_own(scope, access.base)


def _is_own(scope: Scope, base: Node) -> bool:
    name = leftmost_name(base)
    return scope.is_parameter(name.label) or scope.variable(name).value is not None


def _is_handed_on(subject: AccessSite) -> bool:
    access, scope = subject.chosen, subject.scope
    if access is None or access.is_opaque:
        return all(one.is_opaque for one in subject.candidates)
    name = access.base
    while name.kind == "cast":
        name = name.children[0]
    is_given = name.kind == "name" and scope.is_parameter(name.label) and not scope.variable(name).changes
    return is_given and access.subscript is None


def _fit(subject: AccessSite, access: SourceAccess, scope: Scope, plain: LaneAccess, logged: int | None) -> Fit:
    span = None if access.is_opaque else span_of(scope, access)
    if span and plain.address.value is not None:
        if _covers(span, plain):
            return Fit.SAME_ADDRESS_HANDED_ON if access.is_argument else Fit.SAME_ADDRESS
        return Fit.PLAUSIBLE if access.is_argument and _has_pointer(access, scope, plain) else Fit.RULED_OUT
    if span and logged is not None:
        return Fit.RULED_OUT if (span.start - logged) % _SAME_IN_EVERY_RUN else Fit.LIKE_THE_LOG
    return _fit_by_pointer(subject, access, scope, plain)


def _covers(span: Span, plain: LaneAccess) -> bool:
    gap = (plain.address.value or 0) - span.start
    return 0 <= (gap & WINDOW_MASK if span.in_window or plain.space in WINDOWS else gap) < span.size


def _has_pointer(access: SourceAccess, scope: Scope, plain: LaneAccess) -> bool | None:
    """Whether the expression's pointer is the instruction's. None if either is unknown."""
    base, origin = pointer_value(scope, access.base), plain.view.origin
    return base.integer() == origin.value if base and origin else None


def _fit_by_pointer(subject: AccessSite, access: SourceAccess, scope: Scope, plain: LaneAccess) -> Fit:
    space, needed = _space_of(access, scope), Space.of(subject.access.space) if subject.access else None
    if space and needed and space is not needed:
        return Fit.RULED_OUT
    is_same = _has_pointer(access, scope, plain)
    if is_same:
        return Fit.PLAUSIBLE if access.is_argument else Fit.SAME_POINTER
    if access.is_argument or (is_same is None and _is_other_parameter(access, scope, plain)):
        return Fit.RULED_OUT
    if is_same is None and (holder := plain.view.holder):
        return Fit.SAME_POINTER if scope.show(access.base) == holder else Fit.RULED_OUT
    return Fit.PLAUSIBLE if is_same is None and space in WINDOWS and space is plain.space else Fit.POSSIBLE


def _space_of(access: SourceAccess, scope: Scope) -> Space | None:
    if base := pointer_value(scope, access.base):
        return Space.of(base.space) or Space.GLOBAL
    return Space.SHARED if is_shared(scope.variable(leftmost_name(access.base)).declared) else None


def _is_other_parameter(access: SourceAccess, scope: Scope, plain: LaneAccess) -> bool:
    origin, name = plain.view.origin, leftmost_name(access.base).label
    if origin is None or origin.parameter is None:
        return False
    named = [(at, size) for declared, at, size in scope.kernel_parameters() if declared.name == name]
    return any(not at <= origin.parameter < at + size for at, size in named)

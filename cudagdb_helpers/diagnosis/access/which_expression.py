"""Decides which of the accesses on a line an instruction is."""

from __future__ import annotations

from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from ...binary.names import short_name
from ...model.kinds import WINDOWS, Space
from ...source.tree import Node
from ..location.device_frames import call_to, user_depths
from ..variables.evaluator import Scope, is_shared
from ..variables.snapshot import Lane
from ..variables.values import ARRAY
from .on_line import SourceAccess
from .pointer_chain import leftmost_name, pointer_value, span_of, type_of
from .site import NO_MATCH, AccessSite, LaneAccess, Match
from .which_array import distance

_SAME_IN_EVERY_RUN = 512  # an address modulo this doesn't change from run to run
_POINTER_SIZE = 8


class Fit(IntEnum):
    """Grades how well an expression fits the instruction, worst first."""

    RULED_OUT = 0
    POSSIBLE = 1
    PLAUSIBLE = 2  #: it is in the same space, or hands the same pointer to a function
    SAME_POINTER = 3
    LIKE_THE_LOG = 4  #: its address has the same low bits as the log's
    SAME_ADDRESS_HANDED_ON = 5
    SAME_ADDRESS = 6


class _Rated(NamedTuple):
    fit: Fit
    access: SourceAccess
    scope: Scope


def matched(site: AccessSite, lane: Lane, direction: str | None = None, logged: int | None = None) -> AccessSite:
    """Return the site matched with the expression that fits this lane best. `logged` is its address in a log's run."""
    passed = site.match.passed
    site = replace(site, scope=site.scope.like(lane, recompute=False), match=NO_MATCH)
    bare = site.read(lane)
    direction = site.operand.direction if site.operand else direction
    pool = [access for access in site.on_line if direction is None or direction in access.directions]
    ratings: list[_Rated] = []
    for scope in (site.scope, site.scope.like(recompute=True)):
        ratings += [_Rated(_fit(site, access, scope, bare, logged), access, scope) for access in pool]
        if any(rated.fit >= Fit.SAME_ADDRESS_HANDED_ON for rated in ratings):
            break
    best = max((rated.fit for rated in ratings), default=Fit.RULED_OUT)
    is_exact, is_narrow = best >= Fit.SAME_ADDRESS_HANDED_ON, bare.size is not None and bare.size < _POINTER_SIZE
    winners = [rated for rated in ratings if rated.fit is best is not Fit.RULED_OUT]
    winners = [rated for rated in winners if not _is_part_of_another(rated, winners, is_exact or is_narrow)]
    if not is_exact:
        winners = [_Rated(best, passed, site.scope)] if passed else _given_to_callee(site.scope, winners, best)
        winners = [rated._replace(access=_whole(rated, pool)) for rated in winners]
    by_text: dict[str, SourceAccess] = {}
    for rated in winners:
        by_text.setdefault(site.scope.show(rated.access.node), rated.access)
    expression, scope = winners[0][1:] if len(by_text) == 1 or is_exact else (None, site.scope)
    return replace(site, scope=scope, match=Match(expression, tuple(by_text.values()), is_exact, passed))


def _given_to_callee(scope: Scope, winners: list[_Rated], best: Fit) -> list[_Rated]:
    """Keep only what the line gives to the callee, if a callee made the access and no pointer tells them apart."""
    call = call_inward(scope) if best < Fit.SAME_POINTER else None
    if call is None:
        return winners
    given = {node for argument in call.children for node in _with_and_without_ampersand(argument)}
    calls = [rated for rated in winners if (rated.access.call is call if rated.access.is_opaque else rated.access.call)]
    arguments = [rated for rated in winners if rated.access.is_argument and rated.access.node in given]
    return [rated for rated in winners if rated.access.is_intrinsic or rated in calls or rated in arguments]


def _with_and_without_ampersand(argument: Node) -> tuple[Node, ...]:
    return (argument, argument.children[0]) if argument.label == "&" else (argument,)


def _whole(rated: _Rated, pool: list[SourceAccess]) -> SourceAccess:
    """Widen `p[i].values` to `p[i].values[j]` if it is an array, which is never accessed by itself."""
    access = rated.access
    outer = next((other for other in pool if other is not access and other.base is access.node), None)
    type = type_of(rated.scope, access.node) if outer else None
    return access._replace(node=outer.node) if outer and type and type.kind == ARRAY else access


def call_inward(scope: Scope) -> Node | None:
    """Return the call that leads to the instruction, if this frame is not the innermost."""
    return call_to(scope.nodes(), scope.snapshot.frames[scope.depth - 1]) if scope.depth else None


def _is_part_of_another(rated: _Rated, winners: list[_Rated], is_no_pointer: bool) -> bool:
    """Return whether this is the `a[i]` inside a winning `a[i][j]`, and is not a pointer that had to be loaded."""
    if not any(other.access is not rated.access and other.access.base is rated.access.node for other in winners):
        return False
    type = None if is_no_pointer else type_of(rated.scope, rated.access.node)
    return is_no_pointer or (type is not None and type.kind == ARRAY)


def where_formed(site: AccessSite, direction: str | None, logged: int | None) -> AccessSite:
    """Return the site in the frame that computed the address, outside accessors and helpers that were handed it."""
    snapshot, sources, best, current = site.snapshot, site.scope.sources, site, site
    own = user_depths(snapshot.frames, sources)
    for depth in range(site.scope.depth + 1, len(snapshot.frames)):
        if not (_is_in_member(current) or _is_handed_on(current)):
            break
        if depth not in own:
            continue
        outer = AccessSite.of(snapshot, sources, site.reported_space, depth, site.disabled)
        outer = matched(outer, snapshot.focus, direction, logged)
        if outer.expression and outer.match.is_exact and (outer.expression.call or _is_handed_on(current)):
            best = outer
        elif current.scope.depth + 1 == depth and (passed := _as_passed(current, outer)):
            best = outer = replace(outer, match=Match(passed, (passed,), outer.match.is_exact, passed))
        elif not _is_handed_on(current):
            break
        current = outer
    return best


def _as_passed(inner: AccessSite, outer: AccessSite) -> SourceAccess | None:
    """Return the caller's argument for a pointer that the callee uses unchanged."""
    if not inner.expression or inner.expression.is_opaque or not _is_handed_on(inner):
        return None
    given = inner.scope.argument(leftmost_name(inner.expression.base).label)
    spans = {(node.start, node.end) for node in _with_and_without_ampersand(given[1])} if given else set()
    arguments = (access for access in outer.on_line if access.is_argument)
    return next((access for access in arguments if (access.node.start, access.node.end) in spans), None)


def _is_in_member(site: AccessSite) -> bool:
    """Return whether the access is to a member of the object whose function this is."""
    if site.expression is None or "::" not in short_name(site.scope.frame.function):
        return False
    name = leftmost_name(site.expression.base)
    return not site.scope.is_parameter(name.label) and site.scope.variable(name).value is None


def _is_handed_on(site: AccessSite) -> bool:
    """Return whether the function only uses a pointer or an object that its caller gave it, adding no index."""
    access, scope = site.expression, site.scope
    if access is None or access.is_opaque:
        return all(candidate.is_opaque for candidate in site.match.candidates)
    name = access.base.uncast
    is_given = name.kind == "name" and scope.is_parameter(name.label) and not scope.variable(name).changes
    return is_given and access.subscript is None


def _fit(site: AccessSite, access: SourceAccess, scope: Scope, bare: LaneAccess, logged: int | None) -> Fit:
    span = None if access.is_opaque else span_of(scope, access)
    if span and bare.address.value is not None:
        if 0 <= distance(bare.address.value, span.start, Space.SHARED if span.in_window else bare.space) < span.size:
            return Fit.SAME_ADDRESS_HANDED_ON if access.is_argument else Fit.SAME_ADDRESS
        return Fit.PLAUSIBLE if access.is_argument and _has_pointer(access, scope, bare) else Fit.RULED_OUT
    if span and logged is not None:
        return Fit.RULED_OUT if (span.start - logged) % _SAME_IN_EVERY_RUN else Fit.LIKE_THE_LOG
    return _fit_by_pointer(site, access, scope, bare)


def _has_pointer(access: SourceAccess, scope: Scope, bare: LaneAccess) -> bool | None:
    """Return whether the expression's pointer is the instruction's, or None if either is unknown."""
    base = pointer_value(scope, access.base)
    return base.integer() == bare.pointer.value if base and bare.pointer else None


def _fit_by_pointer(site: AccessSite, access: SourceAccess, scope: Scope, bare: LaneAccess) -> Fit:
    space, needed = _space_of(access, scope), Space.of(site.operand.space) if site.operand else None
    if space and needed and space is not needed:
        return Fit.RULED_OUT
    is_same = _has_pointer(access, scope, bare)
    if is_same:
        return Fit.PLAUSIBLE if access.is_argument else Fit.SAME_POINTER
    if access.is_argument or (is_same is None and _is_other_parameter(access, scope, bare)):
        return Fit.RULED_OUT
    if is_same is None and bare.pointer and bare.pointer.owner:
        return Fit.SAME_POINTER if scope.show(access.base) == bare.pointer.owner else Fit.RULED_OUT
    return Fit.PLAUSIBLE if is_same is None and space in WINDOWS and space is bare.space else Fit.POSSIBLE


def _space_of(access: SourceAccess, scope: Scope) -> Space | None:
    if base := pointer_value(scope, access.base):
        return Space.of(base.space) or Space.GLOBAL
    return Space.SHARED if is_shared(scope.variable(leftmost_name(access.base)).declared) else None


def _is_other_parameter(access: SourceAccess, scope: Scope, bare: LaneAccess) -> bool:
    """Return whether the expression goes through one kernel parameter, and the instruction through another."""
    parameter, name = bare.pointer and bare.pointer.parameter, leftmost_name(access.base).label
    if parameter is None:
        return False
    named = [(at, size) for declared, at, size in scope.kernel_parameters() if declared.name == name]
    return any(not at <= parameter < at + size for at, size in named)

"""The line of an inlined call, where the line table gives a neighbour's.

The compiler says which line a nested helper was called from only the first time. When it comes back to that call, as
in an unrolled loop, the instructions fall to whichever call came last. So of `copy(a)` and `copy(b)` on two lines,
either may be listed under the other. The instruction's pointer tells them apart.
"""

from __future__ import annotations

from ..binary.names import identifier
from ..model.kinds import Build
from ..source.tree import Node
from .places import call_to, own_depths
from .pointers import leftmost_name
from .scope import Scope
from .snapshot import StackFrame
from .values import FLOAT, INT

_REACH = 12  # lines, either way
_MAX_NAMES = 200


def corrected(scope: Scope, parameter: int) -> list[StackFrame] | None:
    """The frames, if one's line can't have used the kernel parameter at this address, and a line like it does."""
    frames = list(scope.snapshot.frames)
    names = [one.name for one, at, size in scope.kernel().kernel_parameters() if 0 <= parameter - at < size]
    if not names or scope.snapshot.build is Build.DEBUG:
        return None
    for depth in reversed([depth for depth in own_depths(frames, scope.sources) if depth]):
        if line := _true_line(scope.like(depth=depth), names[0]):
            frames[depth] = frames[depth]._replace(line=line, listed_line=frames[depth].line)
            return frames
    return None


def _true_line(scope: Scope, parameter: str) -> int | None:
    source, listed = scope.source, scope.frame.line
    if not source or not listed or source.python or source.changed:
        return None
    own = _inward_calls(scope, listed)
    if not own or any(_uses(scope, call, parameter) is not False for call in own):
        return None
    function = source.function(scope.position)
    near = (call for line in range(max(1, listed - _REACH), listed + _REACH + 1) for call in _inward_calls(scope, line))
    lines = {
        source.line_of(call.start)
        for call in near
        if source.function(call.start) == function and _uses(scope, call, parameter)
    }
    closest = [line for line in lines if abs(line - listed) == min(abs(other - listed) for other in lines)]
    return closest[0] if len(closest) == 1 else None


def _inward_calls(scope: Scope, line: int) -> list[Node]:
    """Those on a line that may be to the function of the next frame in."""
    assert scope.source
    callee, expressions = scope.snapshot.frames[scope.depth - 1], scope.source.expressions(line)
    if not identifier(callee.function).startswith("operator"):
        return list(filter(None, (call_to([top], callee) for top in expressions)))
    nodes = (node for top in expressions for node in top.walk())
    return [node for node in nodes if node.kind in ("call", "index") and _is_on_object(scope, node)]


def _is_on_object(scope: Scope, call: Node) -> bool:
    name = leftmost_name(call) if call.kind == "index" else call
    declared = scope.variable(name).declared
    return declared is not None and "*" not in declared.type and not declared.dimensions


def _uses(scope: Scope, call: Node, parameter: str) -> bool | None:
    """Whether the kernel's parameter goes into any pointer or object that the call is given. None if it may."""
    queue, seen, is_whole = [(scope, call)], set(), True
    for where, expression in queue:  # grows as definitions bring in more names
        for name in (node for node in expression.walk() if node.kind in ("name", "call")):
            if (where.depth, name.label) in seen or not _may_hold_pointer(where, name):
                continue
            seen.add((where.depth, name.label))
            if where.is_kernel and name.label == parameter and where.is_parameter(parameter):
                return True
            inputs = _inputs(where, name) if len(seen) < _MAX_NAMES else None
            is_whole = is_whole and inputs is not None
            queue += inputs or []
    return False if is_whole else None


def _may_hold_pointer(scope: Scope, name: Node) -> bool:
    if not (scope.source and name.label.isidentifier() and scope.source.is_local(name.label, name.start)):
        return False
    declared = scope.variable(name).declared
    type = scope.type_of(declared) if declared else None
    return type is None or type.kind not in (INT, FLOAT) or (type.kind, type.size) == (INT, 8)


def _inputs(scope: Scope, name: Node) -> list[tuple[Scope, Node]] | None:
    assert scope.source
    assigned = scope.source.assigned(name.label, name.start)
    if assigned is None:
        return None
    inputs = [(scope, value) for value in assigned]
    if scope.is_kernel or not scope.is_parameter(name.label):
        return inputs
    given = scope.argument(name.label)
    return [*inputs, given] if given else None

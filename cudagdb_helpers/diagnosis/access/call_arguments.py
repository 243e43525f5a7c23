"""Works out from the source which of a kernel's parameters go into the call that leads to an instruction."""

from __future__ import annotations

from ...binary.names import identifier
from ...source.tree import Node
from ..location.device_frames import call_to
from ..variables.evaluator import Scope
from ..variables.values import FLOAT, INT
from .pointer_chain import leftmost_name

_MAX_NAMES = 200


def parameter_name(scope: Scope, address: int) -> str | None:
    """Return the name of the kernel parameter at this address in constant bank 0."""
    placed = scope.kernel().kernel_parameters()
    return next((declared.name for declared, at, size in placed if 0 <= address - at < size), None)


def line_uses(scope: Scope, parameter: str | None) -> bool | None:
    """Return whether the frame's line passes the kernel parameter to its callee, or None if that is unknown."""
    line, is_readable = scope.frame.line, scope.cpp and not scope.cpp.changed
    calls = inward_calls(scope, line) if line and is_readable and scope.depth else []
    answers = {uses(scope, call, parameter) for call in calls if parameter}
    return answers.pop() if len(answers) == 1 else None


def inward_calls(scope: Scope, line: int) -> list[Node]:
    """Return the calls on this line that may lead to the callee frame."""
    assert scope.source
    callee = scope.snapshot.frames[scope.depth - 1]
    if identifier(callee.function).startswith("operator"):
        return [node for node in scope.source.nodes(line, "call", "index") if _is_on_object(scope, node)]
    return list(filter(None, (call_to(top.walk(), callee) for top in scope.source.expressions(line))))


def _is_on_object(scope: Scope, call: Node) -> bool:
    declared = scope.variable(leftmost_name(call) if call.kind == "index" else call).declared
    return declared is not None and "*" not in declared.type and not declared.dimensions


def uses(scope: Scope, call: Node, parameter: str) -> bool | None:
    """Return whether the kernel parameter goes into any pointer or object that the call is given, or None if unsure."""
    queue, visited, is_complete = [(scope, call)], set(), True
    for where, expression in queue:  # grows as definitions bring in more names
        for name in (node for node in expression.walk() if node.kind in ("name", "call")):
            if (where.depth, name.label) in visited or not _may_hold_pointer(where, name):
                continue
            visited.add((where.depth, name.label))
            if where.is_kernel and name.label == parameter and where.is_parameter(parameter):
                return True
            inputs = _inputs(where, name) if len(visited) < _MAX_NAMES else None
            is_complete = is_complete and inputs is not None
            queue += inputs or []
    return False if is_complete else None


def _may_hold_pointer(scope: Scope, name: Node) -> bool:
    if not (scope.source and name.label.isidentifier() and scope.source.is_local(name.label, name.start)):
        return False
    declared = scope.variable(name).declared
    type = scope.type_of(declared) if declared else None
    return type is None or type.kind not in (INT, FLOAT) or (type.kind, type.size) == (INT, 8)


def _inputs(scope: Scope, name: Node) -> list[tuple[Scope, Node]] | None:
    """Return every expression that is assigned or passed to a variable, or None if some are out of sight."""
    assigned = scope.cpp.assigned(name.label, name.start) if scope.cpp else None
    if assigned is None:
        return None
    inputs = [(scope, value) for value in assigned]
    if scope.is_kernel or not scope.is_parameter(name.label):
        return inputs
    given = scope.argument(name.label)
    return [*inputs, given] if given else None

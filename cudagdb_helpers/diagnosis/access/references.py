"""Finds C++ references that are bound to an element, whose use is then an access with no subscript in sight."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from ...binary.names import identifier
from ...model.reports import Frame
from ...source.locate import Sources
from ...source.tree import Node, Source
from ..location.device_frames import call_to
from ..variables import inline_calls
from ..variables.snapshot import StackFrame
from .on_line import without_members

_MAX_HOPS = 16
_MAY_BE_ELEMENTS = ("index", "call", "cast", "ternary", "other")


class References(NamedTuple):
    """Follows the references of one frame's function to what they are bound to."""

    source: Source
    frames: Sequence[Frame | StackFrame]  #: that frame, then its callers
    sources: Sources

    def may_be_element(self, node: Node, hops: int = 0) -> bool:
        """Return whether an expression may be an array's element. A name may if it is a reference to one."""
        node = without_members(node)
        if node.kind != "name":
            return node.kind in _MAY_BE_ELEMENTS or (node.kind, node.label) == ("unary", "*")
        variable = self.source.variable(node.label, node.start)
        if not variable or not variable.declared or "&" not in variable.declared.type:
            return False
        if self.source.is_carried(node.label, node.start):
            return False
        bound = (self, variable.value) if variable.value and not variable.changes else self._argument(node)
        return bound is None or hops > _MAX_HOPS or bound[0].may_be_element(bound[1], hops + 1)

    def _argument(self, name: Node) -> tuple[References, Node] | None:
        """Return what the caller passed for a parameter, with the caller's own references."""
        function, callers = self.source.function(name.start), self.frames[1:]
        names = [parameter.name for parameter in function.parameters] if function else []
        is_own_parameter = function and function.name == identifier(self.frames[0].function) and name.label in names
        if not (callers and is_own_parameter):
            return None
        source = self.sources.get(callers[0].file, line=callers[0].line)
        call = call_to(source.expressions(callers[0].line or 0), self.frames[0]) if source else None
        given = dict(zip(names, inline_calls.arguments(call))).get(name.label) if call else None
        return (References(source, callers, self.sources), given) if source and given else None

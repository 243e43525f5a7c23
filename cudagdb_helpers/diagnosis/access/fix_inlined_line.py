"""The line of an inlined call, where the line table gives a neighbour's.

The compiler says which line a nested helper was called from only the first time. When it comes back to that call, as
in an unrolled loop, the instructions fall to whichever call came last. So of `copy(a)` and `copy(b)` on two lines,
either may be listed under the other. The instruction's pointer tells them apart.
"""

from __future__ import annotations

from ...model.kinds import Build
from ..location.device_frames import own_depths
from ..variables.evaluator import Scope
from ..variables.snapshot import StackFrame
from .call_arguments import inward_calls, line_uses, parameter_name, uses

_REACH = 12  # lines, either way


def corrected(scope: Scope, parameter: int) -> list[StackFrame] | None:
    """The frames, if one's line can't have used the kernel parameter at this address, and a line like it does."""
    frames = list(scope.snapshot.frames)
    name = parameter_name(scope, parameter)
    if not name or scope.snapshot.build is Build.DEBUG:
        return None
    for depth in reversed([depth for depth in own_depths(frames, scope.sources) if depth]):
        if line := _true_line(scope.like(depth=depth), name):
            frames[depth] = frames[depth]._replace(line=line, listed_line=frames[depth].line)
            return frames
    return None


def _true_line(scope: Scope, parameter: str) -> int | None:
    source, listed = scope.source, scope.frame.line
    if not source or not listed or line_uses(scope, parameter) is not False:
        return None
    function = source.function(scope.position)
    near = (call for line in range(max(1, listed - _REACH), listed + _REACH + 1) for call in inward_calls(scope, line))
    lines = {
        source.line_of(call.start)
        for call in near
        if source.function(call.start) == function and uses(scope, call, parameter)
    }
    closest = [line for line in lines if abs(line - listed) == min(abs(other - listed) for other in lines)]
    return closest[0] if len(closest) == 1 else None

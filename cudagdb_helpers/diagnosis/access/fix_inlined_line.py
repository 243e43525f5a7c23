"""Corrects the line of an inlined call, where the line table gives a neighbour's.

The compiler says which line a nested helper was called from only the first time. When it comes back to that call, as
in an unrolled loop, the instructions fall to whichever call came last. So of `copy(a)` and `copy(b)` on two lines,
either may be listed under the other. The instruction's pointer tells them apart.
"""

from __future__ import annotations

from dataclasses import replace

from ...model.kinds import Build
from ..location.device_frames import user_depths
from ..variables.evaluator import Scope
from .call_arguments import inward_calls, line_uses, parameter_name, uses
from .site import AccessSite

_REACH = 12  # lines, either way


def on_true_line(site: AccessSite) -> AccessSite:
    """Return the site with a frame moved to a nearby line, if only that one can use the instruction's pointer."""
    snapshot, scope, frames = site.snapshot, site.scope, list(site.snapshot.frames)
    if len(frames) == 1 or snapshot.build is Build.DEBUG:
        return site
    executed = site.executed_by(snapshot.focus)
    pointer = executed.base_pointer(snapshot.memory) if executed else None
    name = parameter_name(scope, snapshot.descriptor_address or (pointer and pointer.parameter) or 0)
    for depth in reversed(user_depths(frames, scope.sources)):
        if depth and name and (line := _true_line(scope.like(depth=depth), name)):
            frames[depth] = frames[depth]._replace(line=line, listed_line=frames[depth].line)
            moved = replace(snapshot, frames=frames)
            return AccessSite.of(moved, scope.sources, site.reported_space, disabled=site.disabled)
    return site


def _true_line(scope: Scope, parameter: str) -> int | None:
    """Return the nearest line whose call uses the parameter, if the listed line surely doesn't."""
    source, listed = scope.source, scope.frame.line
    if not source or not listed or line_uses(scope, parameter) is not False:
        return None
    function = source.function(scope.position)
    near = (call for line in range(max(1, listed - _REACH), listed + _REACH + 1) for call in inward_calls(scope, line))
    in_function = (call for call in near if source.function(call.start) == function)
    lines = {source.line_of(call.start) for call in in_function if uses(scope, call, parameter)}
    closest = [line for line in lines if abs(line - listed) == min(abs(other - listed) for other in lines)]
    return closest[0] if len(closest) == 1 else None

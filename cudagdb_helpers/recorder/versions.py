"""Notes the versions of the machine where a job ran, so that a report that is written elsewhere can give them."""

from __future__ import annotations

import json
import re
from itertools import islice
from pathlib import Path
from typing import Iterable

from ..binary.packages import package_of
from ..model.errors import InputError, tolerated
from ..model.results import Versions
from ..toolchain import tools
from .timeline import Timeline

FILE = "versions.json"
_IN_FRAMEWORK = re.compile(
    r"/(?:site|dist)-packages/(torch|triton|cupy|numba\w*|jax|jaxlib|tensorflow|paddle|warp|taichi|vllm|sglang)/"
)
_EVENTS_SEARCHED = 2000
_MAX_BYTES = 1 << 16


def of_this_machine(debugger: str | None = None, journals: Iterable[str | None] = ()) -> Versions:
    """Return the versions of the GPU and its tools, and of the frameworks that the journals' processes called."""
    found = None
    with tolerated(InputError):  # a misnamed debugger is reported where it is needed, and must not cost the evidence
        found = next(iter(tools.debuggers(debugger)), None)
    versions = tools.versions(found)
    for path in filter(None, journals):
        with tolerated(InputError):
            versions.update(_frameworks(Timeline(path)))
    return versions


def _frameworks(timeline: Timeline) -> Versions:
    latest = islice(timeline.events(since=timeline.end - _EVENTS_SEARCHED), _EVENTS_SEARCHED)
    stacks = list(map(timeline.stack, {event.stack for event in latest}))
    files = {frame.library for stack in stacks for frame in stack.native}
    files |= {frame.file for stack in stacks for frame in stack.python if frame.file}
    one_of_each = {match[1]: file for file in sorted(files) if (match := _IN_FRAMEWORK.search(file))}
    packages = (package_of(file, timeline.process) for file in one_of_each.values())
    return {package.name: package.version for package in packages if package}


def save(folder: Path, versions: Versions) -> None:
    with tolerated(OSError):  # the evidence is worth keeping without them
        (folder / FILE).write_text(json.dumps(versions))


def load(folder: Path) -> Versions | None:
    """Return the versions that were saved in a folder, or None if none can be read."""
    with tolerated(OSError, ValueError, AttributeError, RecursionError), (folder / FILE).open("rb") as file:
        return {name: version and str(version) for name, version in json.loads(file.read(_MAX_BYTES)).items()}
    return None

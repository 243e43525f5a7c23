"""Words what the `warp` commands say besides their tables."""

from __future__ import annotations

from typing import Iterable

from ...binary.names import short_name
from ...model.lanes import Danger
from ...model.location import Excerpt
from ...model.reports import Coords, Frame
from ...model.results import Json
from ..fault.lane_table import value_of
from ..result import source_result
from ..words import coords, place

DUMP_CANT_STEP = "A dump can't be stepped; `warp indices` and `warp print` read it."
ENDED_CANT_STEP = "A hardware exception has ended the kernel, so it can't be stepped; `fault run` starts again."
ENDED_BY_STEP = "A hardware exception has ended the kernel. `fault explain` reads it; `fault run` starts again."


def position(frame: Frame, excerpt: Excerpt | None) -> Json:
    return {"location": f"{short_name(frame.function)}, {place(frame)}", "source": source_result(excerpt)}


def no_addresses(instruction: object, no_code: str) -> str:
    why = f"{no_code}." if no_code else f"`{instruction}` is no memory access; `warp stepi` moves on."
    return f"Addresses are unavailable, because {why}"


def worked_out(expressions: Iterable[str]) -> list[str]:
    listed = ", ".join(sorted(expressions))
    return [f"{listed} has no value in the debug information here, and is worked out from the code."] if listed else []


def exited(block: Coords, thread: Coords) -> str:
    return f"Block {coords(block)}, thread {coords(thread)} has exited."


def _bad_access(danger: Danger) -> str:
    return f"lane {danger.lane}'s access is {value_of(danger.standing)}"


def refused(danger: Danger) -> list[str]:
    return [
        f"Warning: {_bad_access(danger)}. Stepping over it will kill the CUDA context, so the warp was not moved.",
        "Repeat the command, or add --force, to step anyway.",
    ]


def stepped_over(danger: Danger) -> str:
    return f"Warning: stepped over a bad access: {_bad_access(danger)}."


def step_failed(error: Exception) -> str:
    return f"The step failed: {error}. See `fault status`."


def trace_reached(condition: str) -> str:
    return f"Stopped, because {condition} holds."


def trace_limit(steps: int) -> str:
    return f"Stopped after {steps} steps; repeat the command to go on."

"""Words what an inferred value rests on, and why one is unavailable."""

from __future__ import annotations

from typing import Iterable

from ...model.access import Array
from ...model.facts import Assumption, Missing, WhyMissing
from ..words import Aside, count, pointer

_LANE = "The exception flags the whole warp. This lane is inferred to be the guilty one, because "
_UNTRACED = "The pointer could not be traced; the parameter "
_ASSUMPTIONS = {
    Assumption.RECOMPUTED: "The address registers were overwritten; the address is worked out again from the code.",
    Assumption.FROM_VARIABLES: "The address comes from the source's variables, because {why}.",
    Assumption.FIRST_ITERATION: (
        "The loop ran on after the exception; the index shown is its first pass's, worked out from the code."
    ),
    Assumption.LOOP_RAN_ON: (
        "A loop can run on after an exception, so these figures may be a later pass's than the fault's."
    ),
    Assumption.FLAT_ARRAY: "No subscript could be shown to be out of range, so {array} is counted as one flat array.",
    Assumption.NEAREST_PARAMETER: _UNTRACED + "nearest to the address is taken for it.",
    Assumption.PARAMETER_OF_LINE: _UNTRACED + "that the line's objects come from is taken for it.",
    Assumption.PARAMETER_OF_LANES: _UNTRACED + "whose buffer the other lanes use is taken for it.",
    Assumption.COUNTED_FROM_PARAMETER: (
        "{array} may have been moved. The index counts from it as the kernel was passed it."
    ),
    Assumption.COUNTED_FROM_BASE: "The index is counted from {array}, as the instructions show it.",
    Assumption.SHARED_START_FROM_CODE: "Where the shared array starts is inferred from the instructions.",
    Assumption.ITEM_SIZE_FROM_CODE: "The element size, {item_bytes}, is inferred from the instructions.",
    Assumption.REPORT_ALONE: (
        "Inferred from the report alone, assuming {item_size}-byte elements and a pointer to the start of "
        "the allocation beside the address."
    ),
    Assumption.LOGS_SIZES: "The length is the log's, assuming that its run had the same sizes.",
    Assumption.HOST_RAN_AHEAD: (
        "The host went on allocating in stream order, so the report's allocation may be a later one, of another size."
    ),
    Assumption.LOGS_EXECUTION: "This is taken for the reported execution; `fault run` would confirm it.",
    Assumption.OTHER_THREADS_ALLOCATION: (
        "The length is that of the report's nearest allocation, which it gives for another thread."
    ),
    Assumption.NO_ALLOCATIONS: "The cause is inferred: the program's allocations were not recorded.",
    Assumption.WHERE_IT_LIES: "That it is a host address is inferred from where it lies.",
    Assumption.LANE_UNMAPPED: _LANE + "nothing is mapped at its address.",
    Assumption.LANE_WRAPPED: _LANE + "its index wrapped in 32 bits.",
    Assumption.LANE_FAR: _LANE + "its address is far from the other lanes'.",
    Assumption.LANE_NEGATIVE: _LANE + "its index is negative.",
    Assumption.LANE_ELECTED: _LANE + "Triton has a warp's first lane issue its tile copies.",
}
#: These say where a figure came from, and give no reason to doubt it.
_ONLY_METHOD = (Assumption.RECOMPUTED, Assumption.COUNTED_FROM_BASE, Assumption.SHARED_START_FROM_CODE)
_REASONS = {
    WhyMissing.FAILED: "{detail}",
    WhyMissing.NOT_AN_ACCESS: "the instruction is not a load, store or atomic that can be decoded",
    WhyMissing.NOT_EVALUATED: "it can't be evaluated here",
    WhyMissing.LANE_ELSEWHERE: "the lane is elsewhere",
    WhyMissing.THREAD_ELSEWHERE: "it is elsewhere in the code",
    WhyMissing.NO_THREAD: "it holds no GPU thread",
    WhyMissing.NO_BOUNDS: "no bounds are known to test their addresses against, and none stands out",
    WhyMissing.NO_ADDRESS: "the address is unavailable",
    WhyMissing.NO_POINTER: "the pointer that it counts from could not be found",
    WhyMissing.NO_ALLOCATION: "no log or live run shows this pointer's allocation",
    WhyMissing.OTHER_SIZES: "the log is from a run with other sizes",
    WhyMissing.REGISTERS_REUSED: "their registers have been reused",
    WhyMissing.BUILT_WITHOUT_LINES: "the module that holds this code has no line information (-lineinfo or -G adds it)",
    WhyMissing.NO_LINE: "the module's line table has no line for this instruction",
    WhyMissing.NO_MODULE: "the module that holds this code could not be read",
    WhyMissing.NOT_UNDERSTOOD: "the code on the way to the access could not be followed in full",
    WhyMissing.FILE_NOT_FOUND: "{detail}",
    WhyMissing.SOURCE_TOO_SHORT: "{detail} has changed since it was compiled: it ends before this line",
    WhyMissing.SOURCE_CHANGED: "the source is not the one that was compiled",
    WhyMissing.READ_IN_LIBRARY: "a library function reads it, and has not kept its address",
    WhyMissing.NEEDS_ABSENT_THREAD: "it depends on a thread that is not there",
    WhyMissing.NEEDS_EARLIER_MEMORY: "it depends on what memory held earlier",
    WhyMissing.OPERAND_NOT_UNDERSTOOD: "the operand {detail} was not understood",
    WhyMissing.BARRIER_NOT_NAMED: "neither the registers nor the source line say which barrier it is",
    WhyMissing.BARRIER_NOT_INITIALIZED: "it holds {detail}, which is not a barrier that has been initialised",
    WhyMissing.BARRIER_LAYOUT_UNKNOWN: "the layout of a barrier before sm_90 is not known",
}


def because(why_missing: Missing) -> str:
    return _REASONS[why_missing.reason].format(detail=why_missing.detail)


def missing(what: str, why_missing: Missing | None) -> list[str]:
    """Return the sentence that a value is unavailable, if it is. `what` ends in its verb: "The length is"."""
    return [f"{what} unavailable, because {because(why_missing)}."] if why_missing else []


def inferences(
    assumptions: Iterable[Assumption], array: Array, why_missing: Missing | None, moot: Iterable[Assumption] = ()
) -> list[str]:
    """Return a sentence for each assumption. `why_missing` is why the address was not measured."""
    words = {"array": pointer(array.name), "item_size": array.item_size, "why": why_missing and because(why_missing)}
    words["item_bytes"] = count(array.item_size or 0, "byte")
    sentences = {assumption: _ASSUMPTIONS[assumption].format(**words) for assumption in assumptions}
    return [Aside(text) if assumption in (*_ONLY_METHOD, *moot) else text for assumption, text in sentences.items()]

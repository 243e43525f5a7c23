"""Words where an index came from, and whether its arithmetic wrapped."""

from __future__ import annotations

from typing import Sequence

from ...model.access import Derivation, Load, Step, Wrap
from ...model.reports import Frame
from ..words import Aside, count, equation, loaded_from, number, place, when
from .certainty import because

_GATHERED = " (inferred, since every lane's index equals its element there)"


def steps(history: Sequence[Step], suspect: Load | None = None) -> list[str]:
    """Word the steps. Beside a suspect, any other load that only the instructions show is an aside."""
    innocent = [step for step in history if suspect and step.link is Derivation.FED and step.load != suspect]
    return [Aside(_step(step)) if step in innocent else _step(step) for step in history]


def _step(step: Step) -> str:
    value = None if step.value is None else number(step.value)
    named = equation(step.name, value)
    line = place(Frame(None, step.file, step.line)) if step.file else f"line {step.line}"
    at = f"   ({line})" if step.line else ""
    if step.why_missing:
        return f"The address depends on a value from memory. That is unavailable, because {because(step.why_missing)}."
    if step.load and step.load.is_stored_over:
        return f"The index depends on {loaded_from(step.load)}, which this thread has overwritten since it read it."
    if step.load and step.link is Derivation.OPERAND:
        return f"The stored value depends on {step.load.value}, read from {loaded_from(step.load)}."
    if step.load and step.link in (Derivation.FED, Derivation.GATHERED):
        doubt = when(step.link is Derivation.GATHERED, _GATHERED)
        return f"The index depends on {step.load.value}, read from {loaded_from(step.load)}{doubt}."
    if step.load and step.readers > 1:
        return f"{named} in {step.readers} elements of this tile, the first read from {loaded_from(step.load)}{at}"
    if step.load:
        return f"{named}, read from {loaded_from(step.load)}{at}"
    if step.link is Derivation.COMPUTED:
        return equation(step.name, step.filled_in, value)
    if step.link is Derivation.ELEMENT:
        return f"{named}, from {step.definition}{at}"
    if step.link is Derivation.UPDATED:
        after = f"{named}, after {step.definition}" if value else step.definition
        return f"{after}{f', which is by {step.filled_in}' if step.filled_in else ''}{at}"
    if step.link is Derivation.STEPPED:
        times = count(step.iterations, "time")
        return f"{step.definition} ran {times} before this pass, by {step.filled_in} each time{at}"
    if step.link is Derivation.INITIAL:
        return f"{step.name} began as {equation(step.definition, step.filled_in)}{at}"
    if step.link is Derivation.OUTDATED:
        return f"{named}, from {step.definition} on {line}, whose operands have changed since"
    if step.link is Derivation.NARROWED:
        return f"{named}, because its type can't hold {step.definition} = {step.wide_value}{at}"
    if step.link is Derivation.STARTED:
        return f"{named}; {line} sets it to {step.definition}, and it may have been changed since"
    return equation(step.name, value, step.definition, step.filled_in) + at


def wrap(wrapped: Wrap, length: int | None) -> str:
    arithmetic = equation(wrapped.expression, wrapped.filled_in) or "The index arithmetic"
    if wrapped.exact < 0 < wrapped.got and not abs(wrapped.exact) >> 31:
        return f"{arithmetic} is {wrapped.exact}, which unsigned arithmetic turns into {wrapped.got}."
    if wrapped.filled_in and not wrapped.expression:
        doing = "steps a loop's counter to" if wrapped.is_counter else "computes"
        arithmetic = f"The kernel {doing} {arithmetic}, which"
    fits = when(length and wrapped.bits == 32 and 0 <= wrapped.exact < length, " and in bounds")
    frame = wrapped.frame or Frame()
    at = f" ({place(frame)})" if frame.line else when(frame.offset, f" (at +{frame.offset or 0:#x})")
    return f"{arithmetic} is {wrapped.exact} in 64 bits{fits}; in {wrapped.bits} bits it wraps to {wrapped.got}{at}."

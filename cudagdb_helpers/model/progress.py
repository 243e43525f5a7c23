"""Defines the events that `Options.progress` is given. Each is a sentence, and some have fields as well."""

from __future__ import annotations

from typing import Any, TypeVar

from .results import NoticeResult

_Event = TypeVar("_Event", bound="ProgressEvent")


class ProgressEvent(str):
    """Tells the user something that should stay on the screen."""

    def __new__(cls: type[_Event], message: str, **fields: Any) -> _Event:
        event = super().__new__(cls, message)
        vars(event).update(fields)
        return event


class Noticed(ProgressEvent):
    """Reports something about the inputs, such as a file that can't be read."""

    notice: NoticeResult


class StepFailed(ProgressEvent):
    """Reports that one way to stop on the fault has failed. Any other is tried next."""


class Step(ProgressEvent):
    """Says what is being done now, which the next step replaces."""


class RunStarted(Step):
    number: int  #: counted from 1
    name: str


class RunEnded(Step):
    name: str
    seconds: float
    outcome: str


class FaultFound(Step):
    headline: str


class Replaying(Step):
    """Says that the guilty launch is being run by itself."""


class Tracing(Step):
    """Says that the writer of a bad value is being looked for."""


class DebuggerStep(Step):
    """Passes on what the plugin says while one of its commands runs."""

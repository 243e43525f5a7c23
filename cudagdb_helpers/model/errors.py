"""Defines the errors that reach the user as one line, and logs those that are tolerated."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import traceback
from typing import Iterator

DEBUG_PREFIX = "debug: "
_log = logging.getLogger(__name__)


class FaultError(Exception):
    """Reports a problem that its message explains in full."""


class InputError(FaultError):
    """Reports bad usage or a bad file, for which the exit status is 2."""


class UnavailableError(FaultError):
    """Reports that a value can't be read. The message completes "unavailable, because ..."."""


class NotReproducedError(UnavailableError):
    """Reports that a launch doesn't have its fault again on the memory that the fault left, as it might from before."""


def lowered(sentence: str) -> str:
    """Return a message with a small first letter, so that it can follow "because"."""
    return sentence[:1].lower() + sentence[1:]


def internal(error: Exception) -> str:
    """Return words for an error that nothing expected, and log its traceback."""
    for line in "".join(traceback.format_exception(type(error), error, error.__traceback__)).splitlines():
        _log.debug("%s", line)
    return f"internal error ({type(error).__name__}: {str(error)[:200]}); CUDAFAULT_DEBUG=1 shows where"


@contextlib.contextmanager
def tolerated(*error_types: type[BaseException]) -> Iterator[None]:
    """Carry on after these errors, logging each with the line that it came from."""
    try:
        yield
    except error_types as error:
        if _log.isEnabledFor(logging.DEBUG):
            caught = traceback.extract_tb(error.__traceback__, limit=2)[-1]
            _log.debug("%s:%s tolerated %r", os.path.basename(caught.filename), caught.lineno, error)


def start_debug_log() -> None:
    """Send the package's log to the process's own stderr, which is not cuda-gdb's, if CUDAFAULT_DEBUG is set."""
    package = logging.getLogger(__name__.partition(".")[0])
    if os.environ.get("CUDAFAULT_DEBUG") and not package.handlers:
        handler = logging.StreamHandler(sys.__stderr__)
        handler.setFormatter(logging.Formatter(DEBUG_PREFIX + "%(message)a"))  # so that quoted text stays text
        package.addHandler(handler)
        package.setLevel(logging.DEBUG)

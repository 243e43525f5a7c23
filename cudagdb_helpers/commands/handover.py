"""Trades typed values with `cudafault`, which drives this cuda-gdb from outside, through a private file."""

import pickle
from pathlib import Path

from ..debugger.gdb_api.calls import settings
from ..debugger.read import attach_sample
from ..debugger.session import session
from . import loading

_PROTOCOL = 4  # the two sides may have different versions of Python


def explanation(path: str) -> None:
    Path(path).write_bytes(pickle.dumps(session.explanation, _PROTOCOL))


def sample(path: str, pid: int, may_run_kernel: bool) -> None:
    with settings():
        sampled = attach_sample.take(pid, may_run_kernel, session.process, session.sources)
        Path(path).write_bytes(pickle.dumps(sampled, _PROTOCOL))


def replay(path: str) -> None:
    """Take a replay, and any sanitizer's report of it, from `cudafault`."""
    with settings():
        loading.adopt_replay(*pickle.loads(Path(path).read_bytes()))

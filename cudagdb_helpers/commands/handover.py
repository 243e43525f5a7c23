"""Hands typed values to `cudafault`, which drives this cuda-gdb from outside, through a private file that it names."""

import pickle
from pathlib import Path

from ..debugger.gdb_api.calls import settings
from ..debugger.read import attach_sample
from ..debugger.session import session

_PROTOCOL = 4  # the two sides may have different versions of Python


def explanation(path: str) -> None:
    Path(path).write_bytes(pickle.dumps(session.explanation, _PROTOCOL))


def sample(path: str, pid: int, may_run_kernel: bool) -> None:
    with settings():
        sampled = attach_sample.take(pid, may_run_kernel, session.process, session.sources)
        Path(path).write_bytes(pickle.dumps(sampled, _PROTOCOL))

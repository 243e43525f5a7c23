"""Answers a job's recorder while the job runs, and starts a keeper for a process that has a launch to hand over."""

import contextlib
import itertools
import logging
import multiprocessing
import os
import resource
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, cast

from ...capture import code
from ...capture.replay import Replay
from ...diagnosis.launch.which_launch import is_named_by
from ...diagnosis.nan.signatures import pointee_formats
from ...model.captures import WantedLaunch
from ...model.errors import FaultError, UnavailableError, tolerated
from ...model.events import Launch
from ...model.plan_layout import layout
from ...recorder.folder import listing_of, timelines_in
from ...recorder.server import Server
from ...recorder.timeline import Timeline
from ...toolchain import processes
from .messages import Conclusion, Order, Saved

# The user's folder and PYTHONPATH are for the job, and may hold modules with the standard library's names.
_START = f"import sys; sys.path.append({str(Path(__file__).parents[3])!a}); import {__package__}.main as m; m.main()"
_SECONDS_TO_LEAVE = 2
_log = logging.getLogger(__name__)


class Keeper:
    """Stands for a keeper's process. The launch's memory stays on the GPU until this is closed."""

    def __init__(self, job: socket.socket, order: Order, number: int) -> None:
        self.pid, self.keeps_file = order.pid, order.file is not None
        self.number = number  #: counted from 1 among those of the job
        self._cleanup = contextlib.ExitStack()
        self._answer: Replay | FaultError | None = None
        (self._connection, theirs), (self._descriptors, their_descriptors) = multiprocessing.Pipe(), socket.socketpair()
        with theirs, their_descriptors:
            files = [job.fileno(), theirs.fileno(), their_descriptors.fileno()]
            command = [sys.executable, "-I", "-S", "-c", _START, *map(str, files)]
            self._process = processes.start(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, pass_fds=files
            )
        self._connection.send(order)

    def _receive(self) -> Any:
        try:
            answer = self._connection.recv()
        except (EOFError, OSError):
            answer = UnavailableError("the process that was to take the launch over has died")
        return answer

    @property
    def has_answered(self) -> bool:
        return self._answer is not None or self._connection.poll()

    def replay(self) -> Replay:
        """Wait for the launch, or raise UnavailableError with the reason why it can't be replayed."""
        if self._answer is None:
            answer = self._receive()
            self._answer = self._with_own_descriptors(answer) if isinstance(answer, Replay) else answer
        if not isinstance(self._answer, Replay):
            self.keeps_file = False
            raise cast("FaultError", self._answer)
        return self._answer

    def amend(self, **changes: Any) -> None:
        """Add to the capture what replays have shown about it."""
        self._answer = replace(self.replay(), capture=replace(self.replay().capture, **changes))

    def _with_own_descriptors(self, replay: Replay) -> Replay:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if len(replay.descriptors) > soft // 2:  # a program that we start would inherit a raised limit
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        pages = []
        for theirs in replay.source.pages:
            (descriptor,) = socket.recv_fds(self._descriptors, 1, 1)[1]
            os.set_inheritable(descriptor, False)
            self._cleanup.callback(os.close, descriptor)
            pages.append(theirs._replace(descriptor=descriptor))
        return replace(replay, source=replay.source._replace(pages=pages))

    def save(self, conclusion: Conclusion) -> Saved:
        """Complete the file, or raise UnavailableError."""
        self.keeps_file = False
        with contextlib.suppress(OSError):  # it has failed, and has said why
            self._connection.send(conclusion._replace(nan=self.replay().capture.nan, tool=self.replay().capture.tool))
        if isinstance(answer := self._receive(), Saved):
            return answer
        raise answer

    def close(self) -> None:
        self._connection.close()
        self._descriptors.close()
        self._cleanup.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # it deletes a file that it has not finished
            self._process.wait(_SECONDS_TO_LEAVE if self.keeps_file else 0)
        processes.end(self._process)


class Sampler(Protocol):
    """Takes some of a healthy job's launches, each with a keeper of its own."""

    def wants(self, timeline: Timeline, launch: Launch) -> bool: ...
    def make_room(self) -> None: ...
    def check(self, keeper: Keeper) -> None: ...


class KeeperService:
    """Serves one run of a job. While it has a keeper, any other process that calls is let go at once."""

    def __init__(
        self,
        journals: Path,
        file: Path | None,
        limit: int,
        wanted: WantedLaunch | None = None,
        on_keeper: Callable[[Keeper], None] = lambda _: None,
        sampler: Sampler | None = None,
    ) -> None:
        """`file` is the capture's path or its folder, or None if none is to be kept."""
        self._journals, self._file, self._limit, self._wanted = journals, file, limit, wanted
        self._on_keeper, self._sampler, self._lock = on_keeper, sampler, threading.Lock()
        self.keeper: Keeper | None = None
        self._numbers, self._takes_more = itertools.count(1), True
        self._cleanup, self._folder = contextlib.ExitStack(), ""
        with tolerated(OSError):  # the job runs even where no temporary folder can be made
            self._folder = str(self._cleanup.enter_context(contextlib.closing(Server(self._answer))).folder)
        self.variables = {
            "CUDAFAULT_KEEPER": self._folder,
            "CUDAFAULT_WANTED_LAUNCH": str(wanted.number if wanted else 0),
            "CUDAFAULT_SAMPLES": str(int(bool(sampler))),
        }

    def release_keeper(self, takes_more: bool) -> None:
        """Give the GPU's memory back."""
        with self._lock:
            if self.keeper:
                self.keeper.close()
            self.keeper, self._takes_more = None, takes_more and self._takes_more

    def close(self) -> None:
        self.release_keeper(takes_more=False)
        self._cleanup.close()

    def _answer(self, connection: socket.socket, topic: int, pid: int, body: bytes) -> bytes | None:
        if topic == layout.ABOUT_VARIABLES:
            with tolerated(UnavailableError, LookupError, ValueError, struct.error):
                names = code.variables_to_copy(body)
                _log.debug("a module's variables: %s", names)
                return "".join(f"{name}\0" for name in [*names, ""]).encode()
        elif topic == layout.ABOUT_KERNEL:
            return b"y" if self._is_wanted(pid, os.fsdecode(body)) else b""
        elif topic == layout.ABOUT_PARAMETERS:
            return "".join(f"{int(format)}" for format in pointee_formats(os.fsdecode(body))).encode() + b"\0"
        elif topic == layout.ABOUT_LAUNCH:
            return b"y" if self._is_sampled(pid, layout.Moment.from_buffer_copy(body).sequence) else b""
        elif topic == layout.HAND_OVER:
            moment = layout.Moment.from_buffer_copy(body)
            if self._sampler and moment.sequence:
                self._sampler.make_room()
                sample = self._new_keeper(connection, pid, moment, WantedLaunch(""))
                connection.close()
                self._sampler.check(sample)
            elif keeper := self._start_keeper(connection, pid, moment):
                connection.close()  # so that the job goes on when the keeper hangs up
                self._on_keeper(keeper)
            return None
        return b""

    def _is_wanted(self, pid: int, kernel: str) -> bool:
        if self._wanted is None or not is_named_by(self._wanted.pattern, kernel):
            return False
        ranks = [process.rank for process in listing_of(self._journals, pid).processes.values()]
        return self._wanted.rank is None or self._wanted.rank in ranks

    def _is_sampled(self, pid: int, sequence: int) -> bool:
        timelines = timelines_in(self._journals, pid)[-1:]
        launches = ((timeline, launch) for timeline in timelines for launch in timeline.launches_at(sequence))
        return any(self._sampler and self._sampler.wants(*pair) for pair in launches)

    def _new_keeper(self, job: socket.socket, pid: int, moment: Any, wanted: WantedLaunch | None) -> Keeper:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        order = Order(self._journals, pid, folder, self._file, self._limit, wanted, moment.sequence, moment.place)
        return Keeper(job, order, next(self._numbers))

    def _start_keeper(self, job: socket.socket, pid: int, moment: Any) -> Keeper | None:
        with self._lock:
            if self.keeper or not self._takes_more or bool(moment.sequence) != bool(self._wanted):
                return None
            self.keeper = self._new_keeper(job, pid, moment, self._wanted)
            return self.keeper

"""Takes the guilty launch out of a held job.

The job is held only while its modules and memory are collected. Then the suspects are replayed, each on the memory as
the fault left it, and the first that has the job's error is the guilty one. Those after it never ran in the job, so
their inputs may be missing, and their faults prove nothing.
"""

import contextlib
import logging
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...binary.names import short_name
from ...capture import code, script
from ...capture.replay import ASSERTS, JOURNAL, Replay
from ...model.blocks import merged
from ...model.captures import Capture, CapturedLaunch
from ...model.errors import NotReproducedError, UnavailableError
from ...model.events import DEVICE_ERRORS, FAILED_ASSERT, EventKind
from ...model.reports import Allocation
from ...recorder.folder import timelines_in
from ...recorder.journal import Journal
from ...recorder.timeline import Timeline
from ...toolchain.mappings import mappings_of
from . import trials
from .collect import WRITERS_BEHIND, Collector, shares_arrays
from .gpu import Gpu
from .job_link import JobLink
from .memory import HeldMemory
from .messages import Order
from .suspects import contested_arrays, graphs_writes, may_write, suspects_in

_MAX_WRITERS, _MAX_ASSERT_TEXT = 6, 4 << 20
_OWN_MODULE = "module-own.cubin"
_log = logging.getLogger(__name__)
_KERNEL_SPACE = 1 << 57


class _Collected(NamedTuple):
    replay: Replay  #: its capture has no launch yet
    suspects: list[CapturedLaunch]
    writers: list[CapturedLaunch]
    collector: Collector


def take(job: JobLink, order: Order) -> tuple[Replay, HeldMemory]:
    """Return the launch, ready to run, and its memory."""
    with ThreadPoolExecutor() as threads:
        with contextlib.closing(job):
            if not (timelines := timelines_in(order.journals, order.pid)):
                raise UnavailableError("the process has no journal")
            timeline = timelines[-1]
            journal = threads.submit(_copy_journal, timeline, order.folder / JOURNAL)
            collected = _collect(job, timeline, order, threads)
            journal.result()
        _log.debug("held the job for %.2f s", time.time() - (timeline.process.failed_at or time.time_ns()) / 1e9)
        replay, memory = _chosen(collected, timeline), collected.collector.memory
        memory.keep_only(buffer for launch in replay.capture.launches for buffer in launch.buffers)
        launch, *writers = replay.capture.launches
        current = set() if launch.node else collected.collector.current_variables(replay.recorded(timeline))
        with_cubin = threads.submit(_with_own_cubin, launch, replay, current)
        capture = _confirmed(replay, memory, collected.collector) if replay.capture.error else replay.capture
        return replace(replay, capture=replace(capture, launches=(with_cubin.result(), *writers))), memory


def _copy_journal(timeline: Timeline, to: Path) -> None:
    shutil.copyfile(timeline.path, to)
    Journal(str(to)).hide_secrets_in(str(to))


def _collect(job: JobLink, timeline: Timeline, order: Order, threads: ThreadPoolExecutor) -> _Collected:
    last = next(timeline.newest_first([EventKind.LAUNCH, EventKind.REPLAY]), None)
    likely = {last.context: threads.submit(Gpu, job.device_uuid(last.context))} if last else {}  # it is slow to start
    mappings = [mapping for mapping in mappings_of(order.pid) if mapping.block.start < _KERNEL_SPACE]
    nodes = suspects_in(timeline, order)
    context = nodes[-1].launch.context
    future_gpu = likely.get(context) or threads.submit(Gpu, job.device_uuid(context))
    collector = Collector(job, future_gpu, timeline, nodes, order.folder)
    (suspects, writers), memory = collector.collect(), collector.memory
    if not suspects or (order.wanted and collector.problems):
        raise UnavailableError(next(iter(collector.problems.values())))
    gpu = memory.gpu
    if order.wanted:
        memory.detach_from_job()
    else:
        gpu.when_full = job.close
    memory.settle(buffer for launch in (*suspects, *writers) for buffer in launch.buffers)
    capture = Capture(
        (),
        gpu.architecture,
        order.wanted.error if order.wanted else timeline.process.error,
        is_after_fault=not order.wanted,
        host=tuple(merged(mapping.block for mapping in mappings if mapping.is_private_memory)),
        reserved=tuple(merged(mapping.block for mapping in mappings if mapping.is_device or not mapping.is_readable)),
    )
    replay = Replay(order.folder, capture, script.Source(gpu.uuid.hex(), memory.pages))
    return _Collected(replay, suspects, writers, collector)


def _chosen(collected: _Collected, timeline: Timeline) -> Replay:
    """Return the replay of the guilty launch, or of the wanted one."""
    replay, suspects, writers, collector = collected
    place, contested = len(suspects) - 1, set[Allocation]()
    if not replay.capture.is_after_fault:
        _run_earlier_nodes(replay, timeline, suspects)
    elif place:
        faulting = trials.faulting(replay, suspects, replay.capture.error)
        if (place := next(faulting, -1)) < 0:
            raise UnavailableError(f"none of the {len(suspects):,} suspect launches {_alone(collector)}")
        if later := next(faulting, 0):
            contested = contested_arrays(replay, timeline, suspects[place : later + 1])
    launches = _with_writers(suspects[place], [*suspects[:place][::-1], *writers])
    return replace(replay, capture=replace(replay.capture, launches=launches, contested=tuple(contested)))


def _with_writers(guilty: CapturedLaunch, earlier: Sequence[CapturedLaunch]) -> tuple[CapturedLaunch, ...]:
    """Return a launch, the latest different ones that share its arrays, and then those that share theirs."""
    kept = {(guilty.kernel, guilty.arguments, True): guilty}
    for _ in range(WRITERS_BEHIND):
        for launch in [each for each in earlier if any(shares_arrays(reader, each) for reader in kept.values())]:
            kept.setdefault((launch.kernel, launch.arguments, False), launch)
    return tuple(kept.values())[: 1 + _MAX_WRITERS]


def _alone(collector: Collector) -> str:
    """Complete a sentence about launches that did not fault, naming a suspect that could not be tried."""
    untried = [f" ({short_name(node.launch.kernel)} was not tried: {why})" for node, why in collector.problems.items()]
    return "faulted again by itself" + "".join(untried[:1])


def _run_earlier_nodes(replay: Replay, timeline: Timeline, nodes: Sequence[CapturedLaunch]) -> None:
    """Bring the memory from its state before a graph's replay to its state before the last of these kernels."""
    writes = graphs_writes(replay, timeline, nodes[-1])
    if any(may_write(writes, array) for node in nodes for array in node.arrays):
        raise UnavailableError("a copy or a memset in its graph may write its inputs, and only kernels are replayed")
    if nodes[:-1] and trials.run_in_turn(replay, nodes[:-1]).finished < len(nodes) - 1:
        raise UnavailableError("a kernel before it in its graph did not run to its end when it was replayed")


def _confirmed(replay: Replay, memory: HeldMemory, collector: Collector) -> Capture:
    """Check that the launch has the job's fault when it runs by itself, and note the arrays that it changes."""
    output, changed = trials.run_and_compare(replay, memory)
    replayed, kernel = script.read_output(output), short_name(replay.capture.launch.kernel)
    if replayed.problem:
        raise UnavailableError(replayed.problem)
    if replayed.error is None:
        raise NotReproducedError(f"{kernel} has not {_alone(collector)}")
    if not trials.is_same_fault(replayed.error, replay.capture.error):
        raise NotReproducedError(
            f"by itself {kernel} has another fault, {DEVICE_ERRORS.get(replayed.error, 'an assert')}"
        )
    if replayed.error == FAILED_ASSERT:
        printed = (line for line in output[:_MAX_ASSERT_TEXT].splitlines(True) if not line.startswith("replay: "))
        (replay.folder / ASSERTS).write_text("".join(printed))
    return replace(replay.capture, error=replayed.error, changed=tuple(changed))


def _with_own_cubin(launch: CapturedLaunch, replay: Replay, current: set[str]) -> CapturedLaunch:
    """Replace a fat binary by the one cubin that ran, and note the variables whose values may be out of date."""
    cubin = code.cubin_of(replay, launch)
    if cubin is None:
        return launch
    (replay.folder / _OWN_MODULE).write_bytes(cubin.image)
    stale = tuple(name for name in code.writable_variables(cubin) if name not in current)
    return replace(launch, module=_OWN_MODULE, stale_variables=stale)

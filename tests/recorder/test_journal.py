"""The recorder and its journal, against a stand-in driver."""

import contextlib
import lzma
import random
import signal
import struct
import sys
from pathlib import Path

import pytest

from cudagdb_helpers.debugger.stop.module_patcher import Patcher
from cudagdb_helpers.diagnosis.launch.which_launch import Running, candidates, suspects
from cudagdb_helpers.diagnosis.stop.decide import plan_for
from cudagdb_helpers.diagnosis.stop.target import Target
from cudagdb_helpers.model.errors import InputError
from cudagdb_helpers.model.events import EventKind, GuardSide, JournalGap, MemoryKind, Settings
from cudagdb_helpers.model.reports import Allocation
from cudagdb_helpers.recorder import environment, library
from cudagdb_helpers.recorder.folder import timelines_in
from cudagdb_helpers.recorder.link import Link
from cudagdb_helpers.recorder.timeline import Timeline
from cudagdb_helpers.reports.reading import read_file
from cudagdb_helpers.toolchain.building import compile_to
from helpers.paths import FAULTS, PROGRAMS, log_for
from helpers.running import GUARDED, run

BUSY = """
    kept = allocate(4000)
    for step in range(STEPS):
        buffer = allocate(64)
        launch("_Z4pokePii", buffer, step)
        call("cuMemFree_v2", buffer)
"""


def launches(timeline):
    return list(timeline.events([EventKind.LAUNCH, EventKind.REPLAY]))


def test_events_carry_their_details(recorded):
    done = recorded(
        """
        import os
        def work(buffer):
            launch("_Z4pokePii", buffer, 41)
        buffer = allocate(4000)
        copy(buffer, 1, 2, 3)
        os.environ["PYTEST_CURRENT_TEST"] = "test_a.py::test_b (call)"
        work(buffer), work(buffer)
        print(buffer, launch("_Z4pokePii", buffer, 0, threads=2048))
        """,
        RANK="3",
    )
    timeline, (buffer, refused) = done.timeline, done.numbers
    (copy,), second = timeline.events([EventKind.COPY]), launches(timeline)[1]
    assert (copy.to, copy.size, refused, timeline.gaps) == (buffer, 12, 1, set())
    assert (second.kernel, second.number, second.grid, second.block_size) == ("_Z4pokePii", 2, (2, 1, 1), (32, 1, 1))
    assert (second.arguments, timeline.text(second.test)) == (
        struct.pack("<Qi", buffer, 41),
        "test_a.py::test_b (call)",
    )
    assert [(frame.function, frame.line) for frame in timeline.stack(second.stack).python[2:]] == [
        ("work", 4),
        ("<module>", 8),
    ]
    assert (timeline.process.rank, timeline.process.launches, timeline.process.failed_launches) == ("3", 2, 1)
    assert timeline.memory().allocations == [Allocation(buffer, 4000)]


@pytest.mark.parametrize("version", ["3.8", "3.10", "3.12", "3.13", "3.14"])
def test_python_frames_of_each_version(version, recorded, other_python):
    code = """
        def größe():
            yield allocate(8)
        class Model:
            def forward(self):
                return next(größe())
        Model().forward()
    """
    timeline = recorded(code, python=other_python(version)).timeline
    frames = timeline.stack(timeline.live()[0].stack).python[3:]
    assert [(frame.function.split(".")[-1], frame.line) for frame in frames] == [
        ("größe", 3),
        ("forward", 6),
        ("<module>", 7),
    ]
    assert frames[0].file.endswith("job.py")


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
@pytest.mark.parametrize("settings", [Settings(), GUARDED], ids=["plain", "guarded"])
def test_threads_and_forks_under_sanitizers(sanitizer, settings, stand_in, cc, tmp_path):
    flags = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-g"]
    compile_to(tmp_path / "librecorder.so", library.RECORDER, flags)
    program = [
        PROGRAMS / "busy_threads.c",
        *flags,
        "-Wl,--no-as-needed",
        tmp_path / "librecorder.so",
        "-pthread",
        "-ldl",
    ]
    cc(*program, "-o", tmp_path / "busy")
    variables = {**environment.recording(tmp_path, settings, {}.get), "LD_PRELOAD": "", "LD_LIBRARY_PATH": stand_in}
    done = run(["setarch", "-R", tmp_path / "busy"], env={**variables, "ASAN_OPTIONS": "detect_leaks=0"})
    assert (done.returncode, done.stderr) == (0, "")
    parent, child = timelines_in(tmp_path)
    assert sorted(launch.number for launch in launches(parent)) == list(range(1, 801))
    assert (len(parent.live()), len({launch.thread for launch in launches(parent)})) == (4, 4)
    assert (child.process.parent, child.process.launches, len(child.live())) == (parent.process.pid, 3, 1)


def test_exec_and_a_kill_leave_whole_journals(recorded):
    code = """
        import os, sys
        allocate(10 + len(sys.argv))
        os.execv(sys.executable, [sys.executable, __file__, "again"]) if len(sys.argv) == 1 else os.kill(os.getpid(), 9)
    """
    timelines = recorded(code, status=-signal.SIGKILL).timelines
    assert [(one.live()[0].block.size, one.gaps) for one in timelines] == [(11, set()), (12, set())]


def test_the_users_own_preload_and_sitecustomize_still_work(recorded, cc, stand_in, tmp_path):
    (tmp_path / "own.c").write_text(
        "#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <stdio.h>\n"
        'int cuMemAlloc_v2(void *p, long n) { puts("77"); '
        'return ((int (*)(void *, long))dlsym(RTLD_NEXT, "cuMemAlloc_v2"))(p, n); }'
    )
    cc("-shared", "-fPIC", tmp_path / "own.c", "-o", tmp_path / "own.so", "-ldl")
    (tmp_path / "sitecustomize.py").write_text("print(55)")
    code = "import ctypes; ctypes.CDLL(None).cuMemAlloc_v2(byref(c_uint64()), 24)"
    done = recorded(code, LD_PRELOAD=str(tmp_path / "own.so"), PYTHONPATH=f"{tmp_path}:{stand_in}/site-packages")
    assert (sorted(done.numbers), done.timeline.live()[0].block.size) == ([55, 77], 24)


def test_the_program_runs_on_if_no_journal_can_be_written(recorded):
    done = recorded("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999)); print(allocate(8) > 0)")
    assert (done.stdout, done.timelines) == ("True\n", [])
    assert "stepped aside" in done.stderr


def test_a_long_job_keeps_its_live_allocations_in_bounded_space(recorded):
    timeline = recorded(BUSY.replace("STEPS", "40000")).timeline
    assert Path(timeline.path).stat().st_size < 64 << 20
    assert ([one.block.size for one in timeline.live()], timeline.gaps) == ([4000], set())
    assert next(timeline.newest_first([EventKind.LAUNCH])).number == 40000
    assert not timeline.is_whole_since(1)


def test_a_cut_or_damaged_journal_gives_only_true_events(recorded, tmp_path):
    whole = recorded(BUSY.replace("STEPS", "20")).timeline
    data, events, generator = Path(whole.path).read_bytes(), list(whole.events()), random.Random(1)
    ring, copy = len(data) - (128 << 17), tmp_path / "copy.journal"
    copy.write_bytes(data)
    for at in (generator.randrange(ring + 128, ring + 128 * whole.end) for _ in range(40)):
        with copy.open("r+b") as file:
            file.seek(at), file.write(bytes([data[at] ^ 0x55])), file.flush()
            damaged = Timeline(str(copy))
            read = list(damaged.events())
            file.seek(at), file.write(data[at : at + 1])
        assert JournalGap.DAMAGED in damaged.gaps
        assert all(event in events or event.arguments == b"" for event in read)
        assert len(read) >= len(events) - 1
    for size in (200, 5000, ring + 1000):
        copy.write_bytes(data[:size])
        cut = Timeline(str(copy))
        assert JournalGap.CUT_SHORT in cut.gaps
        assert all(event in events or event.arguments == b"" for event in cut.events())
        assert not cut.memory().complete


def test_a_packed_journal_opens_and_a_newer_one_is_refused(recorded, tmp_path):
    data = Path(recorded("allocate(8)").timeline.path).read_bytes()
    (tmp_path / "packed").write_bytes(lzma.compress(data, preset=0))
    assert Timeline(str(tmp_path / "packed")).live()[0].block.size == 8
    (tmp_path / "newer").write_bytes(data[:8] + b"\3" + data[9:5000])
    with pytest.raises(InputError, match="upgrade"):
        Timeline(str(tmp_path / "newer"))


def test_a_graph_counts_its_launches_and_a_captured_free_is_none(recorded):
    done = recorded(
        """
        side, buffer = stream(), allocate(64)
        launch("_Z4pokePii", buffer, 1)
        def work():
            launch("_Z4pokePii", buffer, 2, stream=side)
            call("cuMemFreeAsync", buffer, side)
        step = graph(side, work)
        for _ in range(3):
            call("cuGraphLaunch", step, side)
        """
    )
    timeline, last = done.timeline, launches(done.timeline)[-1]
    assert (last.number, last.replay.number, last.arguments[8]) == (4, 3, 2)
    assert [timeline.stack(stack).python[at].line for stack, at in ((last.stack, 2), (last.replay.stack, 1))] == [5, 9]
    assert [one.size for one in timeline.memory([last]).allocations] == [64]


@pytest.mark.parametrize(
    ("ordering", "is_good"),
    [
        ("pass", False),
        ("call('cuEventRecord', 9, compute); call('cuStreamWaitEvent', other, 9)", True),
        ("call('cuStreamSynchronize', compute)", True),
        ("call('cuStreamSynchronize', other)", False),
    ],
)
def test_a_free_takes_effect_in_its_stream(ordering, is_good, recorded):
    done = recorded(
        f"""
        other, compute = stream(), stream()
        buffer = make("cuMemAllocAsync", 128, other)
        launch("_Z4readPKi", buffer, stream=compute)
        {ordering}
        call("cuMemFreeAsync", buffer, other)
        """
    )
    memory = done.timeline.memory(launches(done.timeline))
    assert (len(memory.allocations), len(memory.freed)) == (is_good, not is_good)


def test_mapped_chunks_join_and_a_reset_frees_one_devices_memory(recorded):
    done = recorded(
        """
        make("cuDevicePrimaryCtxRetain", 1)
        call("cuMemMap", 1 << 40, 4096, 0, 1, 0), call("cuMemMap", (1 << 40) + 4096, 4096, 0, 2, 0)
        allocate(10)
        call("cuCtxSetCurrent", 0xC1), allocate(20), call("cuDevicePrimaryCtxReset_v2", 1)
        """
    )
    memory = done.timeline.memory()
    assert (sorted(one.size for one in memory.allocations), [one.size for one in memory.freed]) == ([10, 8192], [20])


def test_marks_name_the_launch_that_faulted_though_the_program_never_waits(recorded):
    code = "for name in ('fine', 'fine', 'crash', 'fine'): launch(name, 0, 0, 0)"
    timeline = recorded(code, Settings(marks=True)).timeline
    assert (timeline.process.error, [launch.kernel for launch in suspects(timeline)]) == (700, ["crash"])


@pytest.mark.parametrize(("guard", "offset"), [(GuardSide.AFTER, 4000), (GuardSide.BEFORE, -1)])
def test_a_guard_traps_the_first_byte_outside(guard, offset, recorded):
    code = f"""
        import ctypes
        buffer = allocate(4000)
        ctypes.memset(buffer, 1, 4000), print(1, flush=True)
        ctypes.memset(buffer + {offset}, 1, 1)
    """
    assert recorded(code, Settings(guard=guard), status=-signal.SIGSEGV).numbers == [1]


def test_quarantine_leaves_freed_memory_unmapped(recorded):
    code = "import ctypes; old = allocate(64); call('cuMemFree_v2', old); print(int(allocate(64) == old), flush=True); "
    assert recorded(code, Settings(guard=GuardSide.AFTER)).numbers == [1]
    quarantined = Settings(guard=GuardSide.AFTER, quarantine=True)
    assert recorded(code + "ctypes.memset(old, 1, 1)", quarantined, status=-signal.SIGSEGV).numbers == [0]


def test_guarded_memory_keeps_to_its_budget_and_serves_the_rest_normally(recorded):
    churn = "for n in range(3000): call('cuMemFree_v2', allocate((n % 40 + 1) << 20))"
    process = recorded(churn, GUARDED).timeline.process
    assert (process.unguarded, process.guarded_peak <= (80 << 20) + (1 << 30)) == (0, True)
    crowded = recorded("[allocate(16) for _ in range(600)]", GUARDED).timeline
    assert (len(crowded.live()), 0 < crowded.process.unguarded < 200) == (600, True)
    short = recorded("allocate(16)", GUARDED, STAND_IN_FREE_MIB="4").timeline.process
    assert (short.unguarded, short.guarded_peak) == (1, 0)


def test_pytorchs_tensors_lie_within_their_pool(recorded):
    symbol = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
    code = f"""
        import ctypes
        pool = allocate(1 << 21)
        report = lambda at, size: ctypes.CDLL(None).{symbol}(c_uint64(pool + at), ctypes.c_int64(size), 0, 0, 1)
        report(0, 512), report(512, 1024), report(0, -512)
    """
    live = recorded(code).timeline.live()
    assert [(one.block.size, one.memory_kind) for one in live] == [
        (1 << 21, MemoryKind.DEVICE),
        (1024, MemoryKind.ROUNDED_TENSOR),
    ]


def test_the_plugin_is_asked_for_a_gate_and_its_table_is_written(recorded, build, debugger):
    module = build(FAULTS / "off_by_one.cu", "lineinfo", "-arch=sm_90", "-cubin")
    target, patches = Target(read_file(str(log_for("off_by_one.lineinfo"))).faults[0]), {}
    code = f"""
        import ctypes
        loaded = make("cuModuleLoadData", open({str(module)!r}, "rb").read())
        other, buffer = allocate(64), allocate(4000)
        launch("_Z5saxpyPfPKffi", buffer, buffer, 0, 1000)
        table = c_uint64()
        call("cuModuleGetGlobal_v2", byref(table), byref(c_uint64()))
        print(buffer, *(c_uint64 * 4).from_address(table.value)[2:], *ctypes.string_at(loaded, 64))
    """
    with contextlib.closing(Link()) as link:
        link.listener = Patcher(target, patches, use_gate=True)
        link.publish(plan_for(target))
        buffer, start, end, *header = recorded(code, **link.variables).numbers
    (patch,) = patches.values()
    assert (start, end, bytes(header)) == (buffer, buffer + 3997, patch.gated.image[:64])


def test_without_a_compiler_the_reason_is_given(tmp_path):
    code = "from cudagdb_helpers.runner.execute.single_run import why_no_recorder; print(why_no_recorder())"
    done = run([sys.executable, "-c", code], env={"PATH": tmp_path, "XDG_CACHE_HOME": tmp_path})
    assert "no C compiler" in done.stdout


def test_a_marked_launch_is_a_candidate_behind_any_number_of_others(recorded):
    code = """
        for one in [stream(), *[stream()] * 100]: launch("fine", 0, 0, 0, stream=one)
    """
    timeline = recorded(code, GUARDED).timeline
    first, *_, last = launches(timeline)
    running = Running(frozenset(["fine"]), first.grid, first.block_size, {})
    assert candidates(timeline, [first.sequence, last.sequence], running) == [first, last]

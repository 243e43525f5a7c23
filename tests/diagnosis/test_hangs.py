"""Tests hangs with no GPU: dumps of stuck kernels, the loops that count as waits, and jobs."""

import json
import lzma
import signal
import time
from dataclasses import replace
from types import SimpleNamespace

import jsonschema
import pytest

from cudagdb_helpers import api
from cudagdb_helpers.binary import elf
from cudagdb_helpers.binary.cubin import Cubin
from cudagdb_helpers.diagnosis.explain import pipeline
from cudagdb_helpers.diagnosis.hangs import locks, stuck_job, stuck_kernel
from cudagdb_helpers.diagnosis.hangs.kernel_snapshot import KernelSnapshot, LaneGroup
from cudagdb_helpers.diagnosis.hangs.spin_loops import Loops
from cudagdb_helpers.diagnosis.variables.snapshot import Code
from cudagdb_helpers.model.errors import UnavailableError
from cudagdb_helpers.model.events import JournalGap
from cudagdb_helpers.model.hangs import HostThread, HostWait, ProcessSample, Progress, Role
from cudagdb_helpers.model.kinds import EvidenceKind
from cudagdb_helpers.model.reports import Frame
from cudagdb_helpers.render.result import result_of
from cudagdb_helpers.sass.effects import following
from cudagdb_helpers.sass.flow import Flow
from cudagdb_helpers.sass.listing import disassemble
from cudagdb_helpers.sass.values import RegisterHistory
from cudagdb_helpers.source.locate import Sources
from helpers.answers import SCHEMA
from helpers.paths import DATA, PROGRAMS, ROOT, line_of
from helpers.running import as_json, in_gdb, run
from helpers.tools import fetched

SAMPLES, DUMPS = ROOT / "examples" / "hangs", DATA / "hangs"
CHAINED = [(8, "poll", 2), (13, "syncthreads", 126)], ["ready[5], which is 0", "block 5, which has exited", ".cu:6"]
COUNTED = [(15, "mbarrier", 192)], ["expects 128 arrivals, and has 96", "threads 96..127", "barrier_count.cu:13"]
DEADLOCKS = {
    "chained_wait.lineinfo.hung": CHAINED,
    "chained_wait.lineinfo": CHAINED,  # it has no global memory
    "barrier_count.debug": COUNTED,
    "barrier_count.lineinfo": COUNTED,
    "expected_bytes.lineinfo": ([(19, "mbarrier", 512)], ["expect 1,024 bytes, and 512 came"]),
    "divergent_barrier.debug": ([(9, "syncthreads", 40), (12, "warp-sync", 24)], ["Threads 32..39", "threads 40..63"]),
}


def rows(waiting):
    return [(row["frame"]["line"], row["on"], row["threads"]) for row in waiting]


def unwrapped_text(result):
    return " ".join(api.render(result).split())


def unpacked(name, folder):
    (folder / name).write_bytes(lzma.decompress((DUMPS / f"{name}.xz").read_bytes()))
    return folder / name


# Dumps


@pytest.mark.parametrize("name", DEADLOCKS)
def test_dump_of_a_deadlock(debugger, name):
    result = as_json("explain", "--source", SAMPLES, DUMPS / f"{name}.core.xz")
    jsonschema.validate(result, SCHEMA)
    (fault,), (waiting, phrases) = result["faults"], DEADLOCKS[name]
    assert (fault["kind"], fault["diagnosis"]["cause"], rows(fault["waiting"])) == ("hang", "deadlock", waiting)
    assert fault["user_frame"]["line"] == waiting[0][0]
    assert [phrase for phrase in (*phrases, "one look") if phrase not in unwrapped_text(result)] == []
    lines = api.render(result).splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert json.loads(api.render(result, "sarif"))["runs"][0]["results"][0]["ruleId"] == "deadlock"
    assert all("waiting for" in api.render(result, format) for format in ("junit", "markdown"))


def test_dump_of_a_slow_kernel_is_no_deadlock(debugger):
    (fault,) = as_json("explain", "--source", SAMPLES, DUMPS / "slow.lineinfo.core.xz")["faults"]
    assert (fault["diagnosis"]["cause"], rows(fault["waiting"])) == ("unknown", [(9, "nothing", 64)])


def test_commands_on_a_dump_with_its_journal(each_debugger, tmp_path):
    dump, journal = unpacked("chained_wait.lineinfo.core", tmp_path), DUMPS / "chained_wait.lineinfo.journal.xz"
    commands = [f"set cudafault source {SAMPLES}", f"target cudacore {dump}", f"fault load {journal}"]
    commands += ["cuda block 7 thread 40", "warp waits --json", "fault explain --json", "warp waits", "cuda thread"]
    done = in_gdb(each_debugger, *commands)
    waits, explained = done.results
    assert rows(waits["waiting"]) == CHAINED[0]
    assert (explained["faults"][0]["launch"]["number"], explained["faults"][0]["launch"]["grid"]) == (1, [8, 1, 1])
    assert "thread 0 of blocks 6..7" in done.stdout
    assert done.stdout.rstrip().endswith("thread (40,0,0)")


def test_exception_whose_warp_has_gone_is_no_hang(core):
    """Only the SM remembers it. cuda-gdb 13 can't open such a dump."""
    dump = core("int_overflow.lineinfo.driver")
    data = bytearray(dump.read_bytes())
    for table in elf.section_table(lambda at, count: data[at : at + count]):
        if flag_at := {0x8000000E: 24, 0x8000000F: 32}.get(table.kind):  # of warps, and of lanes
            for at in range(table.offset + flag_at, table.offset + table.size, table.entry_size):
                data[at : at + 4] = bytes(4)
    dump.write_bytes(data)
    done = in_gdb(fetched("cuda-gdb-12.9", "cuda-gdb"), f"target cudacore {dump}", "fault explain --json")
    assert "hang" not in [fault["kind"] for fault in done.results[0]["faults"]]


def test_warp_waits_with_nothing_stopped(debugger):
    assert "Nothing is stopped" in in_gdb(debugger, "warp waits").said


# Loops

WAITS = {
    "flag": "poll", "shared_flag": "poll", "sleepy": "poll", "counted": "poll", "lock": "poll", "phase": "mbarrier",
    "hoisted": "endless-loop",
}  # fmt: skip


@pytest.fixture(scope="module")
def compiled(nvcc, debugger, tmp_path_factory):
    def compile_it(source, flag="-lineinfo"):
        output = tmp_path_factory.mktemp("cubin") / "code.cubin"
        done = run([nvcc, "-arch=sm_90", flag, "-cubin", source, "-o", output])
        assert done.returncode == 0, done.stderr
        cubin = Cubin(output.read_bytes())
        return {
            kernel.name: Code(cubin, kernel.section, Flow(disassemble(cubin.elf.data(kernel.section), 90)))
            for kernel in cubin.functions
            if kernel.is_kernel
        }

    return compile_it


@pytest.mark.parametrize("flag", ["-lineinfo", "-G"])
def test_only_loops_that_wait_are_waits(compiled, flag):
    waits = {}
    for name, code in compiled(PROGRAMS / "waits.cu", flag).items():
        loops = filter(None, map(Loops(code).around, code.flow.reachable(0)))
        waits.update((name, loop.wait) for loop in loops if not loop.gives_up)
    assert {name: wait for name, wait in waits.items() if name not in ("acquire", "grid")} == WAITS


# A full GPU, and jobs. The snapshots are made up; the code is the compiler's.


class Thread:
    """Stands for a thread that polls the start of the second parameter's buffer, which holds `value`."""

    def __init__(self, lane_group, value, poll):
        low = poll.access().terms[0].register
        self.block, self._value, self._registers = lane_group.block, value, {low: 0x9000, following(low): 0x7F00}

    def constant(self, address):
        return {0x210: 0x1000, 0x214: 0x7F00, 0x218: 0x9000, 0x21C: 0x7F00}.get(address, 0)

    def special(self, name):
        return self.block[0] if name == "CTAID.X" else 0

    def register(self, name):
        if name not in self._registers:
            raise UnavailableError("it was not made up")
        return self._registers[name]

    def read(self, address, size, space):
        assert address == 0x7F00_0000_9000
        return self._value.to_bytes(size, "little")


@pytest.fixture(scope="module")
def full_gpu(compiled):
    (code,) = compiled(SAMPLES / "grid_barrier.cu").values()
    poll = next(loop.poll for loop in map(Loops(code).around, sorted(code.flow.reachable(0))) if loop)
    barrier = [one.offset for one in code.flow.listing if one.opcode == "BAR"][-1]

    def sample(blocks=528, value=528):
        lane_groups = []
        for block in ((x, 0, 0) for x in range(blocks)):
            lane_groups += [
                LaneGroup(block, 0, 1, (poll.offset,), True),
                LaneGroup(block, 0, ~1 & 0xFFFFFFFF, (barrier,), True),
            ]
            lane_groups += [LaneGroup(block, first, 0xFFFFFFFF, (barrier + 16,), False) for first in range(32, 512, 32)]
        launch = EvidenceKind.LIVE, 1, (2048, 1, 1), (512, 1, 1)
        kernel = KernelSnapshot(
            *launch, lane_groups, True, lambda _: code, lambda lane_group: Thread(lane_group, value, poll)
        )
        return stuck_kernel.examine(kernel, Sources())

    return sample


def test_full_gpu_at_a_hand_made_barrier(full_gpu):
    started = time.process_time()
    result = result_of(pipeline.explain(pipeline.Evidence(Sources(), kernels=[full_gpu()])))
    assert time.process_time() - started < 2
    assert rows(result["faults"][0]["waiting"]) == [(10, "poll", 528), (12, "syncthreads", 528 * 511)]
    assert result["faults"][0]["diagnosis"]["cause"] == "deadlock"
    assert "arrived[0], which is 528 528 of the grid's 2,048 blocks" in unwrapped_text(result)
    assert len(api.render(result).splitlines()) <= 24


def host(wait):
    return (HostThread(1, wait, (Frame("main"),), (Frame("main"),)),)


def observed(pid, *samples, wait=HostWait.CUDA, others=(), world_size=0, signals=()):
    """Return a process's history. Each sample is a kernel, several or None. Ranks need a world size."""
    kernels = [sample if type(sample) is tuple else (sample,) if sample else () for sample in samples]
    samples = [
        ProcessSample(stuck_job.culprit_first(each), (*host(wait), *others), signals=frozenset(signals))
        for each in kernels
    ]
    journal = SimpleNamespace(process=SimpleNamespace(rank=str(pid)), gaps={JournalGap.UNCOUNTED_LAUNCHES}, live=list)
    return stuck_job.SampledProcess(pid, journal if world_size else None, samples, world_size)


def judged(*job, is_whole=True):
    finding = stuck_job.assess_job(job, is_whole, 2)
    return finding.progress, finding.members[0].pid, finding.members[0].role


def test_launches_are_compared_between_ranks_that_share_memory(full_gpu, recorded):
    collective = replace(full_gpu(4, 4), names=frozenset({"nccl_sum"}))
    sharing = "make('cuMemExportToShareableHandle', 5, 1, 0)\n"
    ahead, behind = (recorded(sharing + "launch('nccl_sum', 0, 0, 0)\n" * times).timeline for times in (3, 2))
    assert ahead.gaps == behind.gaps == {JournalGap.SHARED_MAPPINGS}
    job = [observed(1, collective)._replace(timeline=ahead), observed(2, None)._replace(timeline=behind)]
    assert {member.pid: member.launched for member in stuck_job.assess_job(job, True, 2).members} == {1: 3, 2: 2}


def test_what_counts_as_progress(full_gpu):
    still, further = full_gpu(4, 4), full_gpu(4, 3)
    collective = replace(still, names=frozenset({"ncclDevKernel_AllReduce"}))
    peer, busy = observed(1, collective, collective), observed(2, None, None, wait=HostWait.OTHER)
    assert judged(observed(1, still, full_gpu(4, 4))) == (Progress.NEVER, 1, Role.OWN_KERNEL)
    assert judged(observed(1, further, still)) == (Progress.SOME, 1, Role.MOVING)
    assert judged(observed(1, still, still, wait=HostWait.OTHER))[0] is Progress.NONE  # the host may write the flag
    assert judged(peer, observed(2, still, still)) == (Progress.NEVER, 2, Role.OWN_KERNEL)
    assert judged(peer, observed(2, further, still))[0] is Progress.SOME
    assert judged(peer, busy)[0] is Progress.NONE
    assert judged(stuck_job.SampledProcess(1, None, [ProcessSample(unseen="refused")])) == (
        Progress.SOME,
        1,
        Role.UNSEEN,
    )


SAVING = HostThread(2, HostWait.OTHER, (Frame("write"), Frame(None, None, None, None, "/usr/bin/python3.12")), ())
WRITING = HostThread(2, HostWait.OTHER, (Frame("write", None, None, None, "/site-packages/tensorstore.so"),), ())


@pytest.mark.parametrize(
    ("absent", "world_size", "progress"),
    [
        ({}, 2, Progress.NEVER),
        ({}, 0, Progress.NONE),  # no variable says how many peers there are
        ({}, 3, Progress.NONE),
        ({"others": [SAVING]}, 2, Progress.NONE),
        ({"others": [WRITING]}, 2, Progress.NONE),
        ({"signals": [signal.SIGUSR1]}, 2, Progress.NONE),
        ({"wait": HostWait.PROCESS}, 2, Progress.NONE),
    ],
)
def test_ranks_that_wait_for_a_peer_hang_only_if_it_can_never_come(absent, world_size, progress, full_gpu):
    collective = replace(full_gpu(4, 4), names=frozenset({"ncclDevKernel_AllReduce"}))
    late = observed(2, None, None, **{"wait": HostWait.LOCK, "world_size": world_size, **absent})
    assert judged(observed(1, collective, collective, world_size=world_size), late)[0] is progress


def test_a_python_thread_may_yet_end_a_wait_for_the_gpu(full_gpu):
    still = full_gpu(4, 4)
    collective = replace(still, names=frozenset({"ncclDevKernel_AllReduce"}))
    ranks = [observed(n, collective, collective, world_size=2, others=[SAVING][:n]) for n in (0, 1)]
    assert (judged(*ranks)[0], judged(observed(1, still, still, others=[SAVING]))[0]) == (Progress.NONE,) * 2


def test_a_kernel_that_waits_for_the_one_before_it_is_not_stuck(compiled, full_gpu):
    code = compiled(PROGRAMS / "waits_for_host.cu")["_Z16after_collectivePi"]
    (wait,) = (one.offset for one in code.flow.listing if one.opcode == "ACQBULK")
    lane = SimpleNamespace(register=lambda _: 0)
    still = full_gpu(4, 4)
    collective = replace(still, names=frozenset({"ncclDevKernel_AllReduce"}))
    for at in (wait, wait + 16):
        lane_groups = [LaneGroup((0, 0, 0), 0, 0xFFFFFFFF, (at,), False)]
        kernel = KernelSnapshot(
            EvidenceKind.LIVE, 2, (1, 1, 1), (32, 1, 1), lane_groups, False, lambda _: code, lambda _: lane
        )
        parked = stuck_kernel.examine(kernel, Sources())
        assert judged(observed(1, *[(parked, collective)] * 2)) == (Progress.NONE, 1, Role.AWAITS_PEERS)
        assert judged(observed(1, parked, parked))[0] is Progress.NONE
        assert judged(observed(1, *[(parked, still)] * 2))[0] is Progress.NEVER


def test_stuck_process_is_named_before_its_peers(full_gpu):
    still = full_gpu(4, 4)
    collective = replace(still, names=frozenset({"ncclDevKernel_AllReduce"}))
    job = [observed(pid, *[still if pid == 2 else collective] * 2) for pid in (1, 2, 3)]
    result = result_of(pipeline.explain(pipeline.Evidence(Sources(), job=stuck_job.assess_job(job, True, 2))))
    jsonschema.validate(result, SCHEMA)
    assert "Process 2 is stuck in its own kernel, relax" in unwrapped_text(result)
    assert "Each of process 1, process 3 waits for its peers" in unwrapped_text(result)


class AtBarrier:
    """Stands for a thread whose registers all hold 2, and whose barrier has had none of its one arrival."""

    block = (0, 0, 0)

    def register(self, name):
        return 2

    constant = special = register

    def read(self, address, size, space):
        return ((-1 % (1 << 20)) * (1 << 1 | 1 << 43)).to_bytes(size, "little")


def samples_around_loop(code):
    """Return what a look at one waiting warp shows, for each instruction of its loop that it may be caught at."""
    loop = next(filter(None, map(Loops(code).around, sorted(code.flow.reachable(0)))))
    launch = EvidenceKind.LIVE, 1, (1, 1, 1), (64, 1, 1)
    warps = (LaneGroup((0, 0, 0), 0, 2**32 - 1, (at,), False) for at in loop.body)
    kernels = (KernelSnapshot(*launch, [warp], False, lambda _: code, lambda _: AtBarrier()) for warp in warps)
    return [stuck_kernel.examine(kernel, Sources()) for kernel in kernels]


def test_a_barrier_is_named_at_the_call_of_its_wrapper(compiled):
    source = PROGRAMS / "stages.cu"
    sample = samples_around_loop(*compiled(source).values())[0]
    assert (sample.obstacle.name, sample.groups[0].frame.line) == ("ring.ready[2]", line_of(source, "].pass()"))
    assert [frame.line for frame in sample.obstacle.signallers] == [line_of(source, "].signal()")]


def test_a_wait_looks_the_same_wherever_in_its_loop_the_warp_is_caught(compiled, tmp_path):
    """The outer loop steps the barrier's address, so the code alone doesn't give that."""
    (tmp_path / "stepped.cu").write_text((PROGRAMS / "stages.cu").read_text().replace("[stage]", "[n]"))
    samples = samples_around_loop(*compiled(tmp_path / "stepped.cu").values())
    assert (len(samples) > 2, len({sample.signature for sample in samples})) == (True, 1)


LOCKED = """__global__ void count(int *lock, int *flags, int *total) {{
  if (threadIdx.x == 0) while (atomicCAS(lock, 0, 1)) {{}}
  __syncthreads();
  {}
  total[threadIdx.x]++;
  __syncthreads();
  if (threadIdx.x == 0) {{ total[99]++; __threadfence(); atomicExch(lock, 0); }}
}}"""


@pytest.mark.parametrize(("middle", "lines"), [("if (!flags[blockIdx.x]) return;", [4]), ("", [])])
def test_only_an_exit_that_a_locks_holder_can_take_leaks_it(middle, lines, compiled, tmp_path):
    (tmp_path / "lock.cu").write_text(LOCKED.format(middle))
    (code,) = compiled(tmp_path / "lock.cu").values()
    loop = next(filter(None, map(Loops(code).around, sorted(code.flow.reachable(0)))))
    assert [frame.line for frame in locks.leaks(code, loop, Sources())] == lines
    registers = RegisterHistory(code.flow, AtBarrier(), None)
    assert [locks.is_held(registers, loop.poll, word) for word in (0, 1, 0x3F800000)] == [False, True, False]

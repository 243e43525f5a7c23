"""Checks whether a hit is the reported one, against recorded journals."""

import re
import struct

import pytest

from cudagdb_helpers.binary import elf
from cudagdb_helpers.diagnosis.stop.decide import decide, plan_for
from cudagdb_helpers.diagnosis.stop.measure_hit import Hit
from cudagdb_helpers.diagnosis.stop.target import Target
from cudagdb_helpers.model.events import EventKind
from cudagdb_helpers.model.stops import Unconfirmed
from cudagdb_helpers.reports.reading import read_file
from cudagdb_helpers.sass.instruction import Instruction
from helpers.paths import DATA, log_for
from helpers.running import in_gdb


def fault_of(log):
    return read_file(str(log)).faults[0]


def memory_at_launch(done):
    return done.timeline.memory(list(done.timeline.events([EventKind.LAUNCH]))[-1:])


@pytest.mark.parametrize(
    ("size", "offset", "stop", "unconfirmed"),
    [
        (4000, 3996, False, None),
        (4000, 4000, True, None),
        (8000, 4000, False, None),
        (8000, 8000, True, Unconfirmed.OTHER_SIZES),
    ],
)
def test_a_stop_is_checked_against_the_reports_sizes(size, offset, stop, unconfirmed, recorded):
    done = recorded(f"x = allocate({size}); launch('saxpy', x, 0, 0); call('cuMemFree_v2', x); print(x)")
    reading = Hit(done.numbers[0] + offset, 4, "global", is_bad=offset == size, pointer=done.numbers[0])
    decision = decide(reading, fault_of(log_for("off_by_one.debug")), memory_at_launch(done))
    assert (decision.stop, decision.unconfirmed) == (stop, unconfirmed)


@pytest.mark.parametrize("is_ordered", [True, False])
def test_a_later_free_in_another_stream_makes_the_hit_bad(is_ordered, recorded):
    done = recorded(f"""
        copying, computing = stream(), stream()
        delta = make("cuMemAllocAsync", 128, copying)
        launch("apply", delta, 0, 0, stream=computing)
        call("cuMemFreeAsync", delta, computing if {is_ordered} else copying), print(delta)
    """)
    fault = fault_of(DATA / "realistic" / "adapter_stream.lineinfo.memcheck.log")
    decision = decide(Hit(done.numbers[0], 4, "global"), fault, memory_at_launch(done))
    assert (decision.stop, decision.unconfirmed) == (not is_ordered, None)


@pytest.mark.parametrize(("offset", "stop"), [(0xC04, False), (0xC08, True), (0x2000, True)])
def test_any_shared_offset_beyond_the_launchs_size_is_the_fault(offset, stop, recorded):
    fault = fault_of(DATA / "realistic" / "radix_select.lineinfo.memcheck.log")
    reading = Hit(offset, 4, "shared", shared_limit=0xC08)
    assert decide(reading, fault, recorded("allocate(8)").timeline.memory()).stop == stop
    assert plan_for(Target(fault)).all_threads


def test_a_masked_off_copy_is_no_access(recorded):
    copy = Instruction.parse(0, "LDGSTS.E.BYPASS.128 [R3], desc[UR8][R4.64], P2").access("global")
    decision = decide(
        Hit(None, skipped=True), fault_of(log_for("off_by_one.debug")), recorded("allocate(8)").timeline.memory()
    )
    assert (copy.only_if, decision.stop) == ("P2", False)


def moved_to(dump, offset):
    """Numba's dump, with its lanes put back to an earlier instruction that has the same registers."""
    data, lane_table, dumped_at = bytearray(dump.read_bytes()), 0x8000000F, 0x1BA0
    for table in elf.section_table(lambda at, count: data[at : at + count]):
        for at in range(table.offset, table.offset + table.size, table.entry_size) if table.kind == lane_table else ():
            struct.pack_into("<QQ", data, at, *(pc + offset - dumped_at for pc in struct.unpack_from("<QQ", data, at)))
    dump.write_bytes(data)
    return dump


JUDGE_A_TRAP = """
from cudagdb_helpers.debugger.read import warp_snapshot
from cudagdb_helpers.debugger.session import session
from cudagdb_helpers.diagnosis.stop import decide, measure_hit
from cudagdb_helpers.model.reports import Allocation, Record, Report

report, taken = Report(), warp_snapshot.take(session.process, whole_warp=False)
report.add(Record("cuda-gdb-exception", "Illegal address", space="global", trapped=True))
taken.memory.allocations, taken.memory.complete = [Allocation(0x7F0CB6800000, 4000)], True
reading = measure_hit.measure(taken, session.sources(), report.faults[0].first)
decision = decide.decide(reading, report.faults[0], taken.memory)
print("decided", decision.stop, decision.unconfirmed, decision.lasting and hex(decision.harmless.start))
"""


@pytest.mark.parametrize(("offset", "decided"), [(0x1BA0, "True None False"), (0x1730, "False None 0x7f0cd1000000")])
def test_a_generic_access_to_the_stack_is_not_the_global_fault(offset, decided, each_debugger, core, tmp_path):
    (tmp_path / "judge.py").write_text(JUDGE_A_TRAP)
    dump = moved_to(core("numba_guard.sanitizer"), offset)
    done = in_gdb(each_debugger, f"target cudacore {dump}", f"source {tmp_path / 'judge.py'}")
    assert f"decided {decided}\n" in done.stdout


MEMBER_OF_NO_CLASS = """
struct { int x, y, z; } blockIdx, threadIdx;
extern "C" int convert(void *self) { return self != 0; }
"""
LOADS_IT = """#include <dlfcn.h>
struct { int x, y, z; } blockIdx, threadIdx;
int main(int, char **words) { return ((int (*)(void *))dlsym(dlopen(words[1], RTLD_NOW), "convert"))(0); }
"""
BREAK_AS_IT_LOADS = """
from cudagdb_helpers.debugger.stop import breakpoints
from cudagdb_helpers.debugger.session import session
from cudagdb_helpers.diagnosis.stop.target import Target

def loaded(event):
    if event.new_objfile.filename.endswith("member.so"):
        address = gdb.block_for_pc(int(gdb.parse_and_eval("(long)&convert"))).start
        site = breakpoints.Site(address, 0, "member.so", None, None, may_have_this=True)
        breakpoints.place(site, Target(session.fault), lambda: True, loading=True)

gdb.events.new_objfile.connect(loaded)
"""


def test_a_breakpoint_holds_where_this_has_no_class(each_debugger, cc, tmp_path):
    """The host's compiler leaves no class out, so a `void *` parameter is renamed to `this`."""
    for name, text in (("member.cpp", MEMBER_OF_NO_CLASS), ("main.cpp", LOADS_IT), ("break.py", BREAK_AS_IT_LOADS)):
        (tmp_path / name).write_text(text)
    assembly, library, program = (tmp_path / name for name in ("member.s", "member.so", "main"))
    cc("-g", "-fPIC", "-S", tmp_path / "member.cpp", "-o", assembly)
    assembly.write_text(assembly.read_text().replace('"self"', '"this"'))
    cc("-shared", assembly, "-o", library)
    cc("-g", tmp_path / "main.cpp", "-o", program, "-ldl")
    commands = (f"fault load {log_for('off_by_one.debug')}", f"source {tmp_path / 'break.py'}", "run")
    done = in_gdb(each_debugger, *commands, "info breakpoints", "show language", program=[program, library])
    assert re.search(r"keep y +0x\w+ .*convert", done.stdout)
    assert ("condition is invalid" in done.said, '"auto' in done.stdout) == (False, True)

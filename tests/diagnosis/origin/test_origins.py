"""Tests what a journal adds to a fault: its launch, buffer and root cause. The programs run on a stand-in driver."""

import contextlib
import struct
from dataclasses import replace

import jsonschema
import pytest

from cudagdb_helpers.diagnosis import advice
from cudagdb_helpers.diagnosis.explain import from_journal
from cudagdb_helpers.diagnosis.launch import tma
from cudagdb_helpers.diagnosis.launch.python_notes import inspection_of
from cudagdb_helpers.diagnosis.launch.tensors import Tensors
from cudagdb_helpers.diagnosis.launch.which_launch import Running, candidates
from cudagdb_helpers.diagnosis.origin import last_writer, value_origin
from cudagdb_helpers.model.access import AccessFinding, Array, Derivation, Load, PointerName, Step
from cudagdb_helpers.model.context import (
    BadIndex,
    Candidates,
    CheckedIndex,
    Copied,
    Indexed,
    Lifetime,
    NeverWritten,
    Written,
)
from cudagdb_helpers.model.events import EventKind, Probe, Settings
from cudagdb_helpers.model.facts import Fact
from cudagdb_helpers.model.findings import Finding
from cudagdb_helpers.model.kinds import Cause, EvidenceKind
from cudagdb_helpers.model.location import FaultLocation
from cudagdb_helpers.model.reports import Frame, Record
from cudagdb_helpers.model.stops import Plan, WatchedValue
from cudagdb_helpers.recorder import link
from cudagdb_helpers.render.formats import text
from cudagdb_helpers.render.result import fault_result
from cudagdb_helpers.source.locate import Sources
from helpers.answers import SCHEMA
from helpers.paths import DATA, WORKLOADS
from helpers.running import as_json

READ, POKE = "_Z4readPKii", "_Z4pokePii"
TENSOR = """
        import ctypes
        pool = allocate(1 << 21)
        report = ctypes.CDLL(None)._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
        def tensor(size): report(c_uint64(pool), ctypes.c_int64(size), 0, 0, 1)
"""


def last(timeline, kernel=READ):
    return next(one for one in timeline.newest_first([EventKind.LAUNCH, EventKind.REPLAY]) if one.kernel == kernel)


def load_at(address, value=35):
    return Load(PointerName("ids"), 1, value, address + 4, 4)


def finding(cause, **access):
    where = FaultLocation(Frame("read"), None, (Frame("read"),), None)
    payload = AccessFinding(**{"address": Fact(1), "index": Fact(35), "length": Fact(35), "is_bad": True, **access})
    return Finding(Record(access="read"), EvidenceKind.LIVE, Fact(cause), where, Fact((0, 0, 0)), payload=payload)


def explained(timeline, diagnosed, launches=None):
    diagnosed = from_journal.with_context(diagnosed, timeline, launches or [last(timeline)])
    fault = fault_result(replace(diagnosed, clue=advice.find(diagnosed)))
    fault["said"] = " ".join(" ".join(text.fault_lines(fault)).split())
    return fault


def loaded(address):
    return finding(Cause.PAST_END, history=(Step(Derivation.DEFINED, "id", 35, load=load_at(address)),))


def test_the_only_value_behind_a_negative_index_is_followed():
    step = Step(Derivation.DEFINED, "id", 0, load=load_at(64, value=0))
    below, beyond = (finding(Cause.BEFORE_START, index=Fact(index), history=(step,)) for index in (-1, 35))
    assert (value_origin.load_to_trace(below), value_origin.load_to_trace(beyond)) == (step.load, None)


def test_a_copy_is_the_writer_if_only_readers_follow(recorded):
    done = recorded(f"""
        ids = allocate(64)
        copy(ids, 0, 1)
        copy(ids, 0, 35)
        copy(ids, 9)
        launch({READ!r}, ids, 2), launch({READ!r}, ids, 2), print(ids)
    """)
    origin = explained(done.timeline, loaded(*done.numbers))["diagnosis"]["root"]
    assert (origin["kind"], origin["line"]) == ("host-copy", 4)
    assert "ids[1] was last written by a copy from the host at job.py:4" in origin["summary"]


def test_a_copy_within_the_device_says_where_its_source_is_from(recorded):
    done = recorded(f"""
        fresh = allocate(64)
        ids = allocate(64)
        call("cuMemcpyDtoD_v2", ids, fresh, 64), launch({READ!r}, ids, 2), print(ids)
    """)
    said = explained(done.timeline, loaded(*done.numbers))["said"]
    assert "by a copy from the device at job.py:4. That copy's source was allocated at job.py:2." in said


@pytest.mark.parametrize(
    ("work", "kind"),
    [("pass", NeverWritten), ("call('cuMemsetD8_v2', ids, 1, 64)", Copied), (f"launch({POKE!r}, ids, 1)", Candidates)],
)
def test_the_origin_depends_on_the_writes_between_allocation_and_launch(work, kind, recorded):
    done = recorded(f"ids = allocate(64); {work}; launch({READ!r}, ids, 2); copy(ids, 1, 2); print(ids)")
    assert type(last_writer.trace(done.timeline, last(done.timeline), load_at(*done.numbers))) is kind


@pytest.mark.parametrize("work", ["pass", "copy(ids, 1, 2)"])
def test_a_buffer_that_other_processes_can_write_gets_no_writer_by_elimination(work, recorded):
    done = recorded(f"ids = allocate(64); share(ids); {work}; launch({READ!r}, ids, 2); print(ids)")
    assert last_writer.trace(done.timeline, last(done.timeline), load_at(*done.numbers)) is None


def test_candidate_writers_are_listed_but_are_no_root_cause(recorded):
    done = recorded(f"ids = allocate(64); launch({POKE!r}, ids, 1); launch({READ!r}, ids, 2); print(ids)")
    fault = explained(done.timeline, loaded(*done.numbers))
    assert fault["diagnosis"]["root"] is None
    assert "Candidates for what wrote ids[1], the latest of each kernel first: launch 1 of poke" in fault["said"]


@pytest.mark.parametrize(("value", "writer"), [(35, 3), (36, None)])
def test_probes_find_the_launch_that_changed_the_element(value, writer, recorded):
    code = f"""
        import ctypes, glob, os, struct
        ids = allocate(64)
        for step, value in enumerate([7, 8, 35, 9, 9]):
            launch({POKE!r}, ids + (4 if step < 3 else 8), value)
        launch({READ!r}, ids, 2)
        header = open(glob.glob(os.environ["CUDAFAULT_JOURNALS"] + "/*.journal")[0], "rb").read(64)
        print(ids, *(c_uint64 * 24).from_address(struct.unpack_from("<Q", header, 56)[0] + 2048))
    """
    with contextlib.closing(link.Link()) as line:
        line.publish(Plan(probed=WatchedValue(64, 4, 4)))
        done = recorded(code, Settings(marks=True), **line.variables)
    timeline, (ids, *words) = done.timeline, done.numbers
    candidates = last_writer.trace(timeline, last(timeline), load_at(ids, value))
    probes = [Probe(*words[at : at + 4]) for at in range(0, len(words), 4)]
    origin, launch = last_writer.narrowed(timeline, last(timeline), candidates, probes, 4)
    assert (type(origin), launch and launch.number) == (Written if writer else Candidates, writer)


@pytest.mark.parametrize(
    ("code", "how", "line"),
    [
        ("call('cuMemFree_v2', ids)\nrun()", Lifetime.FREED_BEFORE, 4),
        ("run()\ncall('cuMemFreeAsync', ids, stream())", Lifetime.FREED_IN_OTHER_STREAM, 5),
        (
            "step = graph(side, run)\ncall('cuMemFree_v2', ids)\ncall('cuGraphLaunch', step, side)",
            Lifetime.HELD_BY_GRAPH,
            5,
        ),
    ],
)
def test_a_freed_buffer_names_the_call_that_freed_it(code, how, line, recorded):
    done = recorded(
        f"ids, side = allocate(64), stream(); print(ids)\nrun = lambda: launch({READ!r}, ids, 2, stream=side)\n{code}"
    )
    stale = finding(Cause.STALE_POINTER, base_pointer=done.numbers[0], array=Array(PointerName("ids")))
    assert from_journal.with_context(stale, done.timeline, [last(done.timeline)]).context.origin.how is how
    diagnosis = explained(done.timeline, stale)["diagnosis"]
    assert (diagnosis["root"]["kind"], diagnosis["root"]["line"]) == ("freed", line)
    assert (diagnosis["buffer"]["allocated"]["line"], diagnosis["buffer"]["freed"]["line"]) == (2, line)


@pytest.mark.parametrize("waits", [False, True])
def test_a_pool_that_hands_a_block_on_too_early(waits, recorded):
    done = recorded(f"""{TENSOR}
        side = stream()
        tensor(512), copy(pool, 0, 35)
        launch({READ!r}, pool, 2, stream=side)
        tensor(-512)
        {"call('cuEventRecord', 9, side), call('cuEventQuery', 9)" if waits else "pass"}
        tensor(512), launch({POKE!r}, pool, 1), print(pool)
    """)
    diagnosis = explained(done.timeline, loaded(*done.numbers))["diagnosis"]
    assert (diagnosis["root"]["kind"], "record_stream" in diagnosis["next"]) == (
        "host-copy" if waits else "freed",
        not waits,
    )


@pytest.mark.parametrize(
    ("sizes", "remark"),
    [
        (
            [64, 64, 64, 70],
            "argument 2 is 70; that is no multiple of the block size, 32, and the 3 before it passed 64",
        ),
        ([1, 2, 3, 4], None),
        ([64, 70, 70], None),
    ],
)
def test_an_argument_that_differs_from_earlier_launches(sizes, remark, recorded):
    done = recorded(f"ids = allocate(64)\nfor size in {sizes}: launch({READ!r}, ids, size)")
    launch = explained(done.timeline, finding(Cause.PAST_END))["launch"]
    assert (launch["number"], launch["line"], launch["arguments"][1]["remark"]) == (len(sizes), 3, remark)
    assert (launch["arguments"][0]["buffer"]["size"], launch["arguments"][1]["value"]) == (64, sizes[-1])


def test_launches_that_cannot_be_told_apart_give_only_what_they_share(recorded):
    timeline = recorded(f"for n in (1, 2, 2): launch({READ!r}, 0, n)").timeline
    fitting = candidates(timeline, (), Running(frozenset([READ]), (2, 1, 1), (32, 1, 1), {8: 2}))
    launch = explained(timeline, finding(Cause.PAST_END), fitting)["launch"]
    assert ([one.number for one in fitting], launch["number"], launch["line"], launch["grid"]) == (
        [2, 3],
        None,
        2,
        [2, 1, 1],
    )


def test_the_guilty_launchs_frames_give_the_tensors_name_and_shape(recorded):
    code = f"""
        import sys, types
        cupy = sys.modules["cupy"] = types.ModuleType("cupy")
        class ndarray:
            shape, strides, dtype = (128, 32), (128, 4), types.SimpleNamespace(name="float32", itemsize=4)
            data = types.SimpleNamespace(ptr=allocate(16384))
        cupy.ndarray = ndarray
        def rope(cos): launch({READ!r}, cos.data.ptr, 2)
        make("cuModuleLoadData", b"read")
        for step in range(31): rope(ndarray())
        print(ndarray.data.ptr)
    """

    class Watcher:
        def offer(self, *_):
            return link.Offer(["read"])

    with contextlib.closing(link.Link()) as line:
        line.listener = Watcher()
        line.publish(Plan((b"read",), inspected=31))
        done = recorded(code, **line.variables)
    start, launch = done.numbers[0], last(done.timeline)
    tensor = Tensors(done.timeline, launch, inspection_of(done.timeline, launch), Sources()).at(start)
    assert (tensor.name, tensor.dtype, tensor.shape) == ("cos", "float32", (128, 32))
    past_end = finding(Cause.PAST_END, address=Fact(start + 16384 + 8), base_pointer=start, tensor=tensor)
    fault = explained(done.timeline, past_end)
    assert "cos[128, 2], but cos is float32[128, 32]" in fault["said"]
    assert "job.py:8 in rope <- job.py:10 (step = 30)" in fault["said"]
    assert len(list(done.timeline.events([EventKind.NOTE]))) == 1


def test_a_tensor_map_is_recorded(recorded):
    timeline = recorded("""
        import ctypes
        sizes = (c_uint64 * 2)(256, 1024), (c_uint64 * 1)(512), (ctypes.c_uint32 * 2)(64, 32)
        call("cuTensorMapEncodeTiled", ctypes.create_string_buffer(128), 6, 2, 4096, *sizes)
    """).timeline
    (tensor_map,) = timeline.events([EventKind.TENSOR_MAP])
    assert (tensor_map.base, tensor_map.extents) == (4096, (256, 1024))
    assert (tensor_map.strides, tensor_map.box) == ((512,), (64, 32))
    assert struct.unpack_from("13s", tensor_map.encoded) == (b"6 2 1000 1024",)


def test_a_real_journal_and_dump_give_the_descriptor(debugger):
    files = (DATA / "journals" / name for name in ("tma.journal.xz", "tma.driver.core.xz"))
    (fault,) = as_json("explain", "--source", WORKLOADS, *files)["faults"]
    assert (fault["line"], fault["diagnosis"]["coordinates"], fault["diagnosis"]["length"]) == (69, [960, 0], 1000)
    assert (fault["launch"]["line"], fault["launch"]["grid"]) == (12, [16, 4, 1])


def test_a_real_journal_gives_a_dump_its_bounds_and_launch(debugger):
    files = [DATA / "journals" / name for name in ("rank.journal.xz", "rank.driver.core.xz")]
    result = as_json("explain", "--source", WORKLOADS, "-ex", "fault launch", *files)
    jsonschema.validate(result, SCHEMA)
    (fault,) = result["faults"]
    assert (fault["rank"], fault["launch"]["number"], fault["diagnosis"]["length"]) == ("1", 5, 128000)
    assert "of 512,000, allocated at ranks.py:7" in " ".join(result["commands"][0]["output"].split())


def test_a_row_that_is_not_in_the_dump_is_not_put_down_to_a_missing_mask(debugger):
    (fault,) = as_json("explain", "--source", WORKLOADS, *(DATA / "journals").glob("rank.*"))["faults"]
    unread = "The address depends on a value from memory. That is unavailable, because that memory is not in the dump."
    assert unread in fault["diagnosis"]["details"] and fault["diagnosis"]["next"] is None


@pytest.mark.parametrize(("value", "has_root_cause"), [(35, True), (31, False)])
def test_a_loaded_value_is_blamed_only_if_it_can_be_what_is_wrong(value, has_root_cause, recorded):
    done = recorded(f"ids = allocate(64); copy(ids, 0, {value}); launch({READ!r}, ids, 2); print(ids)")
    history = (Step(Derivation.FED, load=load_at(*done.numbers, value)),)
    diagnosed = finding(Cause.PAST_END, index=Fact(35 * 8192 + 8), length=Fact(35 * 8192), history=history)
    assert bool(explained(done.timeline, diagnosed)["diagnosis"]["root"]) == has_root_cause


def test_a_tensor_map_is_found_inside_a_struct_and_with_other_flags():
    encoded = bytes(range(128))
    changed = encoded[:10] + b"\xff" + encoded[11:]
    assert tma.places_in(bytes(64) + changed + bytes(64), encoded) == [64]
    assert tma.places_in(bytes(8) + encoded[8:], encoded) == []


@pytest.mark.parametrize(
    ("table", "is_replayed", "wants"), [(None, False, True), (None, True, False), ("w", False, False)]
)
def test_an_assert_is_checked_again_only_if_its_run_gave_no_names(table, is_replayed, wants):
    bad = BadIndex("ids", (1,), 35, 30, Indexed(table, "float32", (30, 8), 0), False, load_at(64))
    assert from_journal.wants_checked_index(replace(finding(Cause.ASSERT), payload=bad), is_replayed) == wants


def test_a_checked_index_names_the_table_and_leaves_the_stopped_threads_element():
    seen = BadIndex("ids", (1,), 35, 30, None, False, load_at(64))
    checked = CheckedIndex(BadIndex("ids", (0,), 31, 30, Indexed("w", "float32", (30, 8), 0)), (), None, ())
    merged = from_journal.with_bad_index(replace(finding(Cause.ASSERT), payload=seen), checked).payload
    assert (merged.place, merged.value, merged.indexed.name) == ((1,), 35, "w")

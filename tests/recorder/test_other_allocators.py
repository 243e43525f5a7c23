"""Memory that doesn't come from cudaMalloc: stream-ordered, a graph's own and pitched."""

import lzma
import signal

import pytest

from cudagdb_helpers.diagnosis.explain.pipeline import Evidence, explain
from cudagdb_helpers.model.events import EventKind, GuardSide, Settings
from cudagdb_helpers.model.reports import Allocation, Frame, Record
from cudagdb_helpers.source.locate import Sources
from helpers.paths import DATA
from helpers.running import GUARDED, as_json, cudafault, in_gdb

PRELUDE = """
        import ctypes
        work = stream()
        def pitched(width, rows):
            pitch = ctypes.c_size_t()
            return make("cuMemAllocPitch_v2", ctypes.byref(pitch), width, rows, 4), pitch.value
        def in_graph(size):
            made = []
            graph(work, lambda: made.append(make("cuMemAllocAsync", size, work)))
            return made[0]
        def pool(handles=0, place=1, device=0):
            return make("cuMemPoolCreate", (ctypes.c_int * 22)(1, handles, place, device))
"""


@pytest.mark.parametrize(
    "allocation",
    [
        "make('cuMemAllocAsync', 4096, work)",
        "make('cuMemAllocFromPoolAsync', 4096, pool(), work)",
        "in_graph(4096)",
        "pitched(400, 8)[0]",
    ],
)
def test_each_kind_is_guarded(allocation, recorded):
    code = f"""{PRELUDE}
        buffer = {allocation}
        ctypes.memset(buffer, 1, 4096), print(1, flush=True)
        ctypes.memset(buffer + 4096, 1, 1)
    """
    done = recorded(code, GUARDED, status=-signal.SIGSEGV)
    assert (done.numbers, done.timeline.process.unguarded) == ([1], 0)


@pytest.mark.parametrize(
    "allocation",
    [
        "make('cuMemAllocFromPoolAsync', 64, pool(handles=1), work)",
        "make('cuMemAllocFromPoolAsync', 64, pool(place=3), work)",
        "make('cuMemAllocFromPoolAsync', 64, pool(device=1), work)",
        "make('cuMemAllocFromPoolAsync', 64, make('cuDeviceGetDefaultMemPool', 1), work)",
        "call('cuDeviceSetMemPool', 0, pool(handles=1)), make('cuMemAllocAsync', 64, work)",
        "call('cuCtxSetCurrent', 0xC1), make('cuMemAllocAsync', 64, work)",
    ],
)
def test_memory_to_share_or_from_elsewhere_is_served_normally_and_counted(allocation, recorded):
    process = recorded(f"{PRELUDE}\n        {allocation}", GUARDED).timeline.process
    assert (process.unguarded, process.guarded_peak) == (1, 0)


def test_a_device_that_a_pool_is_opened_to_reaches_guarded_memory(recorded):
    code = f"""{PRELUDE}
        make("cuMemAllocAsync", 64, work), print(driver_says("devices_with_access"))
        call("cuMemPoolSetAccess", make("cuDeviceGetDefaultMemPool", 0), (ctypes.c_int * 3)(1, 1, 3), 1)
        print(driver_says("devices_with_access"))
    """
    assert recorded(code, GUARDED).numbers == [0b01, 0b11]


def test_a_graph_frees_its_own_memory_and_keeps_the_guarded_buffer(recorded):
    code = f"""{PRELUDE}
        buffer = in_graph(64)
        call("cuMemFreeAsync", buffer, work), ctypes.memset(buffer, 1, 64)
        print(buffer, driver_says("last_freed"), allocate(64))
    """
    done = recorded(code, Settings(guard=GuardSide.AFTER, quarantine=True))
    assert len(set(done.numbers)) == 3
    assert {one.block.start for one in done.timeline.live()} == set(done.numbers)


@pytest.mark.parametrize(
    "adding",
    [
        "make('cuGraphAddMemFreeNode', 1, 0, 0, buffer)",
        "make('cuGraphAddNode_v2', 1, 0, 0, 0, (ctypes.c_uint64 * 32)(11, 0, buffer))",
    ],
)
def test_a_graphs_nodes_take_and_give_the_address_that_the_program_has(adding, recorded):
    code = f"""{PRELUDE}
        buffer, found = in_graph(64), (ctypes.c_uint64 * 15)()
        node = {adding}
        call("cuGraphMemAllocNodeGetParams", node, found), call("cuGraphMemFreeNodeGetParams", node, found)
        print(node, buffer, found[14], found[0])
    """
    own, *given = recorded(code, GUARDED).numbers
    assert (len(set(given)), own in given) == (1, False)


def test_a_guarded_buffer_leaves_room_for_the_graphs_own(recorded):
    process = recorded(f"{PRELUDE}\n        in_graph(400 << 20)", GUARDED, STAND_IN_FREE_MIB="500").timeline.process
    assert (process.unguarded, process.guarded_peak) == (1, 0)


def test_a_reset_gives_back_what_graphs_kept(recorded):
    code = f"""{PRELUDE}
        make("cuDevicePrimaryCtxRetain", 0), [in_graph(64) for _ in range(240)]
        call("cuDevicePrimaryCtxReset_v2", 0), in_graph(64)
    """
    assert recorded(code, GUARDED).timeline.process.unguarded == 0


def test_endless_captures_leave_guards_for_the_rest(recorded):
    code = f"{PRELUDE}\n        [in_graph(64) for _ in range(1000)], allocate(64)"
    process = recorded(code, GUARDED).timeline.process
    assert (process.unguarded, process.guarded_peak) == (1000 - 240, 241 * (2 << 20))


def test_padding_follows_each_kind(recorded):
    code = f"""{PRELUDE}
        usable = ctypes.CDLL(None).malloc_usable_size
        image, pitch = pitched(400, 2)
        for buffer in (make("cuMemAllocAsync", 1024, work), in_graph(1024), image):
            print(int(usable(ctypes.c_void_p(buffer)) >= 1024 + 4096))
        unused = ctypes.byref(ctypes.c_size_t())
        print(pitch, call("cuMemAllocPitch_v2", unused, unused, 0, 2, 4))
    """
    done = recorded(code, Settings(padding=4096))
    assert (done.numbers, [one.block.size for one in done.timeline.live()]) == ([1, 1, 1, 512, 1], [1024] * 3)


@pytest.mark.parametrize(("argument", "is_same_stream"), [("old", True), ("old", False), ("0", True)])
def test_memory_that_the_host_takes_again_later_is_still_freed_for_a_launch(argument, is_same_stream, recorded):
    code = f"""{PRELUDE}
        old = make("cuMemAllocAsync", 64, work)
        call("cuMemFreeAsync", old, work), launch("read", {argument}, 0, 0, stream=work)
        print(old, make("cuMemAllocAsync", 48, work if {is_same_stream} else stream()))
    """
    done = recorded(code)
    memory, (old, new) = done.timeline.memory(list(done.timeline.events([EventKind.LAUNCH]))), done.numbers
    assert (new, memory.allocations, memory.freed) == (old, [], [Allocation(old, 64)])


def test_a_running_kernel_may_be_handed_new_memory(recorded):
    done = recorded("launch('serve', 0, 0, 0, stream=stream()); print(allocate(64))")
    memory = done.timeline.memory(list(done.timeline.events([EventKind.LAUNCH])))
    assert memory.allocations == [Allocation(done.numbers[0], 64)]


def test_an_argument_may_point_where_memory_is_mapped_later(recorded):
    code = """
        start = make("cuMemAddressReserve", 2 << 20, 0, 0, 0)
        launch("serve", start, 0, 0, stream=stream()), call("cuMemMap", start, 2 << 20, 0, 5, 0), print(start)
    """
    done = recorded(code)
    memory = done.timeline.memory(list(done.timeline.events([EventKind.LAUNCH])))
    assert memory.allocations == [Allocation(done.numbers[0], 2 << 20)]


def trapped_after(launches, recorded):
    code = f"""
        for _ in range({launches}):
            launch("spread", 0, 0, 0)
        launch("crash", 0, 0, 0), call("cuCtxSynchronize")
    """
    return recorded(code, Settings(marks=True)).timeline


@pytest.mark.parametrize(("launches", "number"), [(1, 1), (5, None)])
def test_a_warp_that_is_gone_has_a_launch_only_if_no_other_is_unfinished(launches, number, recorded):
    raised = Record("cuda-gdb-exception", "Warp Illegal Address", frames=[Frame("spread")])
    (found,) = explain(Evidence(Sources(), timeline=trapped_after(launches, recorded), exception=raised)).findings
    assert found.context.launch.number == number


@pytest.mark.parametrize(
    ("log", "said"),
    [("later_size", "or the allocation is a later one"), ("same_size", "may be a later one, of another size")],
)
def test_a_log_may_describe_a_later_allocation(log, said):
    text = cudafault("explain", DATA / "other_allocators" / f"{log}.memcheck.log").stdout
    assert said in " ".join(text.split())


def test_an_exception_that_passed_to_the_next_kernels_warp_names_no_thread(debugger, tmp_path):
    dump = tmp_path / "next_kernel.core"
    dump.write_bytes(lzma.decompress((DATA / "other_allocators" / "next_kernel.driver.core.xz").read_bytes()))
    by_hand = in_gdb(debugger, f"target cudacore {dump}", "fault explain --json", "warp indices")
    for result in (as_json("explain", dump), by_hand.results[0]):
        (found,) = result["faults"]
        assert (found["user_frame"]["function"], found["line"], found["block"]) == ("spread", 22, None)
        assert "had exited" in str(result["notices"])
    assert "has exited" in by_hand.said

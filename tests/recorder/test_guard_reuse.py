"""Guards cause no fault and no hang of their own, and leave no memory uncounted. All runs on the stand-in driver."""

import signal

import pytest

from cudagdb_helpers.diagnosis.launch.which_launch import suspects
from cudagdb_helpers.model.events import GuardSide, Settings
from helpers.running import GUARDED

STREAMS = """
        main, side = stream(), stream()
        def take(stream): return make("cuMemAllocAsync", 64, stream)
        def churn(taken_in, freed_in, rounds=1200):
            for _ in range(rounds): call("cuMemFreeAsync", take(taken_in), freed_in)
"""


@pytest.mark.parametrize(
    ("again", "is_reused"),
    [("take(main)", 1), ("take(side)", 0), ("allocate(64)", 0), ("call('cuStreamDestroy_v2', main) or take(main)", 0)],
)
def test_a_freed_slot_goes_at_once_only_to_the_stream_that_freed_it(again, is_reused, recorded):
    code = f"""{STREAMS}
        old = take(main)
        call("cuMemFreeAsync", old, main), print(int(({again}) == old), driver_says("context_waits"))
    """
    assert recorded(code, GUARDED).numbers == [is_reused, 0]


def test_other_streams_cost_a_stream_no_waits(recorded):
    code = f"""{STREAMS}
        launch("fine", 0, 0, 0, stream=side), churn(main, main), print(driver_says("context_waits"))
        churn(side, main), print(driver_says("context_waits"))
    """
    done = recorded(code, GUARDED)
    assert (done.numbers, done.timeline.process.unguarded) == ([0, 2], 0)


@pytest.mark.parametrize("work", ["churn(main, main)", "churn(side, main)"])
@pytest.mark.parametrize("quarantine", [False, True])
def test_a_kernel_that_waits_for_later_work_is_never_waited_for(work, quarantine, recorded):
    code = f"""{STREAMS}
        launch("await", 0, 0, 0, stream=main), {work}
        graph(side, int), share(allocate(64)), launch("release", 0, 0, 0, stream=side), print(call("cuCtxSynchronize"))
    """
    assert recorded(code, Settings(guard=GuardSide.AFTER, marks=True, quarantine=quarantine)).numbers == [0]


def test_one_devices_wait_holds_up_no_other_devices_thread(recorded):
    code = """
        import threading, time
        def other_device():
            call("cuCtxSetCurrent", 0xC1)
            while not driver_says("context_waits"): time.sleep(0.01)
            launch("release", allocate(64), 0, 0)
        buffer = allocate(64)
        launch("await", buffer, 0, 0), threading.Thread(target=other_device).start()
        print(call("cuMemFree_v2", buffer))
    """
    assert recorded(code, Settings(guard=GuardSide.AFTER)).numbers == [0]


def test_every_devices_kernels_are_waited_for_at_exit(recorded):
    code = """
        make("cuDevicePrimaryCtxRetain", 1), call("cuCtxSetCurrent", 0xC1), launch("await", 0, 0, 0)
        call("cuCtxSetCurrent", 0xC0)
        ctypes.CDLL(None).alarm(1)
    """
    recorded(code, GUARDED, status=-signal.SIGALRM)


def test_stream_ordered_memory_outlives_a_reset(recorded):
    code = f"""{STREAMS}
        make("cuDevicePrimaryCtxRetain", 0)
        kept, lost = take(main), allocate(64)
        call("cuDevicePrimaryCtxReset_v2", 0)
        again = [allocate(64) for _ in range(3)]
        print(int(kept in again), int(lost in again), call("cuMemFreeAsync", kept, stream()))
    """
    assert recorded(code, GUARDED).numbers == [0, 1, 0]


@pytest.mark.parametrize(
    "copying",
    [
        'call("cuMemcpyAsync", there, here, 4, 0)',
        'call("cuMemcpy2DAsync_v2", (c_uint64 * 16)(0, 0, 4, 0, here, 0, 64, 0, 0, 4, 0, there, 0, 64, 4, 1), 0)',
    ],
)
def test_a_copy_between_devices_needs_no_peer_access(copying, recorded):
    code = f"""
        here = allocate(64)
        copy(here, 7), call("cuCtxSetCurrent", 0xC1)
        there = allocate(64)
        print({copying}, ctypes.c_int.from_address(there).value)
    """
    assert recorded(code, GUARDED).numbers == [0, 7]


@pytest.mark.parametrize("steps", ["enable(), open_shared(handle)", "open_shared(handle), enable()"])
def test_an_opened_buffer_gets_peer_access(steps, recorded):
    code = f"""
        import os
        handle = share(allocate(64))
        def enable():
            call("cuCtxSetCurrent", 0xC1), call("cuCtxEnablePeerAccess", 0xC0, 0), call("cuCtxSetCurrent", 0xC0)
        if not os.fork():
            {steps}, print(driver_says("devices_with_access"), flush=True), os._exit(0)
        os.wait()
    """
    assert recorded(code, GUARDED).numbers == [0b11]


@pytest.mark.parametrize(
    "making",
    [
        'call("cuMemMap", make("cuMemAddressReserve", 2 << 20, 0, 0, 0), 2 << 20, 0, 5, 0)',
        'make("cuMemHostAlloc", 64, 0)',
        'call("cuMemHostRegister_v2", ctypes.create_string_buffer(64), 64, 0)',
        "open_shared(Handle())",
        "ctypes.CDLL(None)._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE(c_uint64(allocate(8)), 8, 0, 0, 1)",
    ],
)
def test_memory_with_no_guard_is_counted(making, recorded):
    assert recorded(making, GUARDED).timeline.process.unguarded == 1


def test_xla_gets_the_alignment_that_it_checks(recorded, cc, tmp_path):
    (tmp_path / "xla.c").write_text(
        "int cuMemAlloc_v2(long *, long); long take(long at) { cuMemAlloc_v2(&at, 4); return at % 256; }"
    )
    for name in ("xla_cuda_plugin.so", "other.so"):
        cc("-shared", "-fPIC", tmp_path / "xla.c", "-o", tmp_path / name)
    code = f"print(*(ctypes.CDLL({str(tmp_path)!r} + name).take(0) for name in ('/xla_cuda_plugin.so', '/other.so')))"
    assert recorded(code, GUARDED).numbers == [0, 240]


def test_unused_slots_count_as_free_memory(recorded):
    code = """
        def free(): return make("cuMemGetInfo_v2", byref(c_uint64())) >> 20
        before = free()
        call("cuMemFree_v2", allocate(100 << 20)), print(free() - before)
    """
    assert recorded(code, GUARDED).numbers == [100]  # the stand-in's own figure never falls


@pytest.mark.parametrize(
    ("launches", "marks", "suspected"),
    [
        ("first crash+ later+ last", 2, ["first", "crash", "later"]),
        ("first early+ crash last later+", 3, ["crash"]),
        ("first+ crash+", 0, ["first", "crash"]),
    ],
)
def test_no_mark_comes_before_a_launch_that_may_start_early(launches, marks, suspected, recorded):
    code = f"""
        for name in {launches.split()}: launch(name.strip("+"), 0, 0, 0, starts_early="+" in name)
        print(driver_says("stream_writes"))
    """
    done = recorded(code, Settings(marks=True))
    assert (done.numbers, [launch.kernel for launch in suspects(done.timeline)]) == ([marks], suspected)

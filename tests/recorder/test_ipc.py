"""Guarded buffers that other processes open through CUDA IPC."""

import signal

import pytest

from cudagdb_helpers.model.events import GuardSide, MemoryKind, Settings

IN_A_CHILD = """
import os
def in_child(work):
    if not (child := os.fork()):
        try:
            work()
        except AssertionError:
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
at = lambda address: ctypes.c_int.from_address(address)
mine = allocate(4000)
at(mine + 3996).value = 7
handle = share(mine)
"""


@pytest.mark.parametrize("guard", [GuardSide.AFTER, GuardSide.BEFORE])
def test_both_processes_see_one_buffer(guard, recorded):
    code = """
def work():
    theirs = open_shared(handle)
    at(theirs).value = at(theirs + 3996).value + 1
    assert call("cuIpcCloseMemHandle", theirs) == 0
print(in_child(work), at(mine).value)
"""
    done = recorded(IN_A_CHILD + code, Settings(guard=guard))
    assert (done.numbers, done.timelines[1].live()) == ([0, 8], [])


@pytest.mark.parametrize(("guard", "offset"), [(GuardSide.AFTER, 4000), (GuardSide.BEFORE, -4)])
def test_an_opened_buffer_keeps_its_guard_and_its_size(guard, offset, recorded):
    code = f"print(in_child(lambda: at(open_shared(handle) + {offset}).value))"
    done = recorded(IN_A_CHILD + code, Settings(guard=guard))
    assert done.numbers == [-signal.SIGSEGV]
    assert [(one.block.size, one.memory_kind) for one in done.timelines[1].live()] == [(4000, MemoryKind.IMPORTED)]


def test_a_freed_buffer_is_not_opened_and_its_memory_is_not_used_again(recorded):
    code = """
call("cuMemFree_v2", mine)
print(at(allocate(4000) + 3996).value, in_child(lambda: open_shared(handle)))
"""
    done = recorded(IN_A_CHILD + code, Settings(guard=GuardSide.AFTER))
    assert (done.numbers, "it was freed" in done.stderr) == ([0, 1], True)


def test_a_library_that_asks_for_the_start_is_told_the_buffers_own(recorded):
    code = """
start, size = c_uint64(), c_uint64()
call("cuMemGetAddressRange_v2", byref(start), byref(size), mine + 100)
print(start.value - mine, size.value, int(bytes(share(mine + 100)) == bytes(handle)))
"""
    assert recorded(IN_A_CHILD + code, Settings(guard=GuardSide.AFTER)).numbers == [0, 4000, 1]


def test_what_the_driver_would_refuse_is_refused(recorded):
    code = """
def close_within():
    assert call("cuIpcCloseMemHandle", open_shared(handle) + 16) == 0
def use_after_reset():
    make("cuDevicePrimaryCtxRetain", 0)
    theirs = open_shared(handle)
    call("cuDevicePrimaryCtxReset_v2", 0), at(theirs).value
print(call("cuIpcOpenMemHandle_v2", byref(c_uint64()), handle, 1), in_child(close_within), in_child(use_after_reset))
"""
    assert recorded(IN_A_CHILD + code, Settings(guard=GuardSide.AFTER)).numbers == [201, 1, -signal.SIGSEGV]

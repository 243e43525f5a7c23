"""Tests which backtrace in a pasted cuda-gdb transcript gives an exception its callers."""

import pytest

from cudagdb_helpers.reports.reading import read_text

FOCUS = "[Switching focus to CUDA kernel 0, grid 1, block (0,0,0), thread ({},0,0), device 0, sm 1, warp 0, lane 0]"
EXCEPTION = [
    "CUDA Exception: Warp Illegal Address",
    "The exception was triggered at PC 0x7340  load(int*)  (util.h:10)",
    'Thread 1 "app" received signal CUDA_EXCEPTION_14, Warp Illegal Address.',
    FOCUS.format(0),
]
STOP = "0x0000000000007360 in load (p=0x0) at util.h:11"
INNERMOST = f"#0  {STOP}"
KERNEL = "#1  0x0000000000005840 in gather<<<(1,1,1),(32,1,1)>>> (out=0x200) at app.cu:16"
INLINED_IN_KERNEL = "#1  gather<<<(1,1,1),(32,1,1)>>> (out=0x200) at app.cu:16"
HOST = ["#0  0x00000000000010a0 in load (p=0x0) at util.h:11", "#1  0x0000000000001200 in main () at app.cu:40"]


def frame_lines(*lines):
    (fault,) = read_text("\n".join([*EXCEPTION, *lines])).faults
    return [frame.line for frame in fault.first.frames]


@pytest.mark.parametrize(
    "lines",
    [
        [STOP, "11    return *p;", "(cuda-gdb) bt", INNERMOST, KERNEL],
        [INNERMOST, KERNEL],
        [STOP, *["(cuda-gdb) print p", "$1 = (int *) 0x0"] * 20, INNERMOST, KERNEL],
        [STOP, INNERMOST, "#1  0x0000000000005840 in gather<<<(1,1,1),(32,1,1)>>> (", "  out=0x200)", "  at app.cu:16"],
        [STOP, INNERMOST, KERNEL, *HOST],
        [STOP, INNERMOST, KERNEL, FOCUS.format(5), INNERMOST, KERNEL.replace(":16", ":30")],
        [STOP, INNERMOST.replace("7360", "7340"), INLINED_IN_KERNEL],
    ],
    ids=["typed", "no-stop-line", "much-later", "wrapped", "then-host", "then-other-thread", "inlined-at-trigger"],
)
def test_device_backtrace_gives_the_callers(lines):
    assert frame_lines(*lines) == [10, 16]


@pytest.mark.parametrize(
    "lines",
    [
        HOST,
        [FOCUS.format(5), INNERMOST, KERNEL],
        ["Continuing.", INNERMOST, KERNEL],
        [INNERMOST.replace("load", "store"), KERNEL],
        [INNERMOST, KERNEL.replace("#1", "#2")],
        [INNERMOST, INLINED_IN_KERNEL],
    ],
    ids=["host", "other-thread", "later-stop", "other-function", "frame-missing", "inlined-after-trigger"],
)
def test_other_backtraces_give_no_callers(lines):
    assert frame_lines(STOP, *lines) == [10]


def test_backtrace_belongs_to_the_latest_exception_only():
    report = read_text("\n".join([*EXCEPTION, STOP, *EXCEPTION, STOP, INNERMOST, KERNEL]))
    assert [len(fault.first.frames) for fault in report.faults] == [1, 2]

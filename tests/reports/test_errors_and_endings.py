"""Tests what is read from a log besides faults: its errors, who reported them and where, and how the job ended."""

import json
import random
import textwrap

import pytest

from cudagdb_helpers import api
from cudagdb_helpers.binary.names import file_name
from cudagdb_helpers.model.remarks import Blame, Xid
from cudagdb_helpers.render.log import log_notices, xids
from cudagdb_helpers.reports.reading import read_text
from helpers.answers import categories
from helpers.paths import DATA, LOGS, REPORTS
from helpers.running import run

MEANINGS = DATA / "meanings"  # invented logs; expected.json is model-labelled
EXPECTED = json.loads((MEANINGS / "expected.json").read_text())
CLEAN = (LOGS / "clean.memcheck.log").read_text()
ILLEGAL = "an illegal memory access was encountered"


def rendered(text):
    return " ".join(api.render(api.read_report(text)).split())


@pytest.mark.parametrize("name", EXPECTED)
def test_log_gives_its_expected_verdict_and_notices(name):
    expected, result = EXPECTED[name], api.explain(MEANINGS / name)
    text = " ".join(api.render(result).split())
    assert result["verdict"] == expected.get("verdict", result["verdict"]) != "clean"
    assert expected["category"] in [f["kind"] for f in result["faults"]] + categories(result)
    assert [words for words in expected.get("must_mention", ()) if words not in text] == []
    assert [words for words in expected.get("must_not_say", ()) if words in text] == []
    if wanted := dict(expected.get("first_fault", {})):
        fault = result["faults"][0] | {"file": result["faults"][0]["file"] and file_name(result["faults"][0]["file"])}
        assert wanted.pop("function_contains", "") in (fault["function"] or "")
        assert {key: fault[key] for key in wanted} == wanted


@pytest.mark.parametrize(
    "line",
    [
        "Aborted",
        "./job.sh: line 4: 8123 Killed                  python fit.py",
        "Bus error",
        "Floating point exception",
        "Illegal instruction",
        "terminate called after throwing an instance of 'std::bad_alloc'",
        "solver: main.cpp:31: int main(): Assertion `residual < 1' failed.",
        "free(): invalid pointer",
        "*** stack smashing detected ***: terminated",
        "thread 'main' panicked at src/main.rs:4:5:",
        "mpirun noticed that process rank 2 with PID 77 on node n1 exited on signal 6 (Aborted).",
        "MPI_ABORT was invoked on rank 0 in communicator MPI_COMM_WORLD",
        "slurmstepd: error: *** JOB 81 ON n1 CANCELLED AT 2026-01-02T03:04:05 DUE TO TIME LIMIT ***",
        "slurmstepd: error: Detected 1 oom_kill event in StepId=81.0.",
        "=>> PBS: job killed: walltime 3610 exceeded limit 3600",
        "srun: error: n1: task 0: Exited with exit code 1",
        "n1:77:91 [0] enqueue.cc:1402 NCCL WARN Cuda failure 'invalid argument'",
        "  exitcode  : -9 (pid: 4411)",
        "ValueError: too many values to unpack",
        "[  FAILED  ] Grid.Halo (3 ms)",
        "=== 2 failed, 9 passed in 3.1s ===",
        "================ 2 failed, 9 passed in 3.1s ================",
        "make: *** [Makefile:9: check] Error 2",
        "##[error]Process completed with exit code 1.",
        "FATAL: mesh is not closed",
        "Command terminated by signal 11",
        "zsh: abort      ./solver",
        "zsh: killed     ./solver",
        "Trace/breakpoint trap",
        "[n1:77] solver received signal 7",
        "[1]+  Exit 1    ./solver",
        "Return code: 134",
        "Process finished with exit code -1073741819",
        "State: TIMEOUT",
        "AssertionError",
        "KeyError: 17",
        "Check failed: rows == columns",
        "corrupted size vs. prev_size",
        "./solver: error while loading shared libraries",
        "CUDA error in solver.cu:12: invalid argument",
        "Cuda error: invalid argument",
        "cudaMalloc failed: out of memory",
        "Kernel launch failed: invalid argument",
    ],
)
def test_any_sign_of_failure_prevents_clean(line):
    for text in (CLEAN + line, f"{line}\n{CLEAN}"):
        result = api.read_report(text)
        assert (result["verdict"], categories(result)) == ("inconclusive", ["program-failed"])
        assert line.strip(" =")[-12:] in result["notices"][0]["message"]


@pytest.mark.parametrize(
    "line",
    [
        "Max Error: 0.0001",
        "L2 ERROR: 1.2e-07",
        "100% tests passed, 0 tests failed out of 12",
        "12 passed, 0 failed",
        "# FAIL: 0",
        "Tests: 12 PASSED, 0 FAILED",
        "passed: 12, failed: 0, no failures",
        "test_halo XFAIL",
        "Terminated normally",
        "relative error: 3e-7",
        "error in layer3: 0.01",
        "Process finished with exit code 0",
        "Last Error: no error",
        "step 139: loss 0.7, free memory 3 GB",
    ],
)
def test_a_harmless_mention_of_errors_is_no_failure(line):
    assert api.read_report(CLEAN + line)["verdict"] == "clean"


@pytest.mark.parametrize(
    "error",
    [
        "CUDA error: hardware stack error",
        "CUDA error: operation not supported on global/shared address space",
        "CUDA error: invalid program counter",
        "CUDA error: tensor memory not completely freed",
        "CUDA_ERROR_INVALID_PC",
        "CudaAPIError: [718] Call to cuMemcpyDtoH results in UNKNOWN_CUDA_ERROR",
        "cudaErrorInvalidAddressSpace",
        *(f"{words} {code}" for words in ("CUDA error", "Cuda failure:") for code in (714, 717, 718, 721)),
    ],
)
def test_a_kernels_error_is_blamed_on_an_earlier_launch(error):
    assert (len(read_text(error).late_errors), "surfacing late" in rendered(error)) == (1, True)


TRACEBACK = f"""Traceback (most recent call last):
  File "/srv/fit.py", line 80, in main
    step(batch)
  File "/srv/fit.py", line 41, in step
    loss.backward()
  File "/venv/lib/python3.12/site-packages/torch/_tensor.py", line 581, in backward
    torch.autograd.backward(
RuntimeError: CUDA error: {ILLEGAL}
"""


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (TRACEBACK, ["called from /srv/fit.py:41", "cudafault run"]),
        (textwrap.indent(TRACEBACK, "[rank3]: "), ["Rank 3", "fit.py:41", "cudafault watch"]),
        (f"GPUassert: {ILLEGAL} solver.cu 112", ["solver.cu:112"]),
        (
            'CUDA error at a.cu:7 code=700(cudaErrorIllegalAddress) "cudaMemcpyAsync(h, d, n)"',
            ["a.cu:7", "cudaMemcpyAsync"],
        ),
        (
            f"CUDA error: {ILLEGAL}\n  current device: 2, in function f at gpu.cu:2282\n  cudaStreamSynchronize(s)",
            ["on device 2", "in cudaStreamSynchronize", "gpu.cu:2282"],
        ),
        (f"[1,5]<stderr>:cudaFree: {ILLEGAL}", ["Rank 5", "in cudaFree"]),
        ("".join(f"[rank{n}]: CUDA error: {ILLEGAL}\n" for n in range(9, 0, -1)), ["Rank 9, rank 8", "and 5 more"]),
        ("RuntimeError: CUDA error: an illegal memory\naccess was encountered", ["surfacing late"]),
        ("a.cu:9: void k(int): block: [1,0,0], thread: [3,0,0] Assertion `i < n &&", ["a.cu:9", "thread (3,0,0)"]),
        ("NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.", ["off the bus", "hardware error"]),
        ("NVRM: Xid (PCI:0000:3b:00): 69, Class Error: ChId 0008", ["doesn't say whether the program"]),
        ("NVRM: Xid (PCI:0000:3b:00): 172, Uncorrectable SRAM error", ["on-chip memory", "hardware error"]),
        ("NVRM: Xid (PCI:0000:3b:00): 999, pid=1, name=a, Ch 1", ["unavailable, because"]),
        (f"CUDA error: {ILLEGAL}\nNVRM: Xid (PCI:0000:3b:00): 48, DBE", ["need not be a kernel's fault", "ECC"]),
    ],
    ids=range(14),
)
def test_an_error_keeps_its_details(text, kept):
    assert [words for words in kept if words not in rendered(text)] == []


def test_a_models_rank_is_no_process():
    assert "The program saw" in rendered(f"lora_rank=8 rank=16: CUDA error: {ILLEGAL}")


def test_an_earlier_traceback_is_not_taken_for_this_errors():
    earlier = TRACEBACK.replace(f"RuntimeError: CUDA error: {ILLEGAL}", "KeyError: 3") + "retrying\n" * 9
    assert "fit.py" not in rendered(f"{earlier}CUDA error: {ILLEGAL}")


def marked(*lines):
    return "".join(f"========= {line}\n" for line in lines)


def backtrace(when, line):
    return (
        f"    Saved host backtrace up to driver entry point at {when}",
        f"    Host Frame: f in a.cu:{line} [0x8a] in a",
    )


def test_a_kernels_use_after_free_keeps_every_stack():
    text = marked(
        "Invalid __global__ write of size 4 bytes",
        "    at k(int *)+0x10 in a.cu:3",
        "    by thread (0,0,0) in block (0,0,0)",
        "    Address 0x420000a00 is potentially accessed after it is free'd",
        *backtrace("kernel launch time", 20),
        "",
        *backtrace("cudaFreeAsync time", 19),
        "",
        *backtrace("allocation time", 11),
        "",
        "ERROR SUMMARY: 1 error",
    )
    (fault,) = api.read_report(text)["faults"]
    assert (fault["launch"]["line"], fault["diagnosis"]["cause"]) == (20, "stale-pointer")
    assert "freed at a.cu:19 and allocated at a.cu:11" in rendered(text)


def test_stream_ordered_records_of_different_places_stay_apart():
    text = (MEANINGS / "free-before-alloc.log").read_text()
    assert [fault.count for fault in read_text(text + text + text.replace("hpp:74", "hpp:75")).faults] == [2, 1]


def test_a_fault_with_a_thread_leads_one_with_only_host_stacks():
    located = marked(
        "Invalid __global__ read of size 4 bytes", "    at k()+0x10", "    by thread (1,0,0) in block (0,0,0)"
    )
    faults = read_text((MEANINGS / "free-before-alloc.log").read_text() + located).faults
    assert [fault.first.thread for fault in faults] == [(1, 0, 0), None]


def test_a_warning_with_a_backtrace_is_no_unexplained_error():
    assert read_text(marked("Warning: something new", *backtrace("error", 5), "") + CLEAN).verdict == "clean"


RECORDS = {
    "known": ('Program hit cudaErrorNotReady (error 600) due to "not ready" on CUDA API call to cudaEventQuery.',),
    "leak": ("Leaked 8 bytes at 0x7f00",),
    "unknown": ("Quantum flux detected in kernel k", "    It was rather large"),
}


@pytest.mark.parametrize("seed", range(20))
def test_every_counted_error_is_understood_or_unexplained(seed):
    chance = random.Random(seed)
    kinds = chance.choices([*RECORDS, "lost"], k=chance.randrange(1, 9))
    lines = [line for kind in kinds if kind != "lost" for line in (*RECORDS[kind], *backtrace("error", 5), "")]
    report = read_text(marked("COMPUTE-SANITIZER", *lines, f"ERROR SUMMARY: {len(kinds)} errors"))
    assert (report.unexplained, report.verdict) == (kinds.count("unknown") + kinds.count("lost"), "inconclusive")
    categories = {notice.category for notice in log_notices.of_report(report)}
    assert ("unexplained" in categories, "unreadable" in categories) == ("unknown" in kinds, "lost" in kinds)


@pytest.mark.parametrize("line", ["CUDA error at a.cu:12 code=721", "cudaDeviceSynchronize returned 718"])
def test_a_late_error_is_known_by_its_number(line):
    assert "surfacing late" in api.read_report(line)["notices"][0]["message"]


@pytest.mark.parametrize("width", [60, 72, 80, 100, 120])
@pytest.mark.parametrize(
    "line",
    [
        "[rank11]:[E602 22:41:07.118204551 ProcessGroupNCCL.cpp:1896] [PG ID 3 Rank 11] Process group watchdog thread "
        "terminated with exception: CUDA error: an illegal memory access was encountered",
        "(Worker rank=2 pid=77) the forward pass of the third layer gave RuntimeError: Triton Error [CUDA]: an illegal "
        "memory access was encountered",
        "RuntimeError: in the third layer's first pass, Triton Error [CUDA]: an illegal memory access was encountered",
        "Oct 03 02:14:51 box kernel: NVRM: Xid (PCI:0000:3b:00): 31, pid=27415, name=solver, Ch 00000010. MMU Fault: "
        "ENGINE GRAPHICS GPC3 faulted @ 0x7c21_8a604000. Fault is of type FAULT_PTE ACCESS_TYPE_VIRT_WRITE",
    ],
)
def test_a_message_wrapped_at_spaces_says_the_same(line, width):
    wrapped, whole = (api.read_report(text)["notices"] for text in (textwrap.fill(line, width), line))
    assert str(wrapped).replace(" was encountered", "") == str(whole).replace(" was encountered", "")


@pytest.mark.parametrize("width", [72, 80, 100])
@pytest.mark.parametrize(
    "name",
    ["atomic-bracketed-frame", "first-prefix-lost-generic-kernel", "question-mark-access", "gdb-core-file",
     "ctest-prefix-system-scoped-atomic", "mpirun-two-ranks-interleaved", "racecheck-hazard-two-threads"],
)  # fmt: skip
def test_a_record_wrapped_at_spaces_keeps_its_function_and_line(name, width):
    path = REPORTS / f"{name}.log"
    wrapped, whole = (
        api.read_report(text) for text in (run(["fold", "-s", "-w", width, path]).stdout, path.read_text())
    )
    assert wrapped["faults"] == whole["faults"] != []


def test_every_xid_with_a_blame_has_its_meaning():
    assert {code for code in range(1000) if Xid(code, "").blame is not Blame.UNKNOWN} == set(xids.MEANINGS)


@pytest.mark.parametrize("path", sorted(LOGS.glob("*check.*")), ids=lambda path: path.name)
def test_a_real_log_has_no_unknown_record(path):
    assert read_text(path.read_text()).unknown_records == 0


@pytest.mark.parametrize("status", ["EXECUTION_FAILED", "ALLOC_FAILED", "NOT_INITIALIZED"])
def test_a_librarys_error_beside_a_fault_is_not_called_unexplained(status):
    error = f"RuntimeError: CUDA error: CUBLAS_STATUS_{status} when calling `cublasCreate(handle)`\n"
    failed_assert = "pick.cu:16: pick: block: [5,0,0], thread: [8,0,0] Assertion `row < rows` failed.\n"
    assert "does not show what led to it" in rendered(error)
    assert "may follow from the fault" in rendered(failed_assert + error)
    assert "does not show what led to it" not in rendered(failed_assert + error)


def test_the_tail_of_a_record_is_called_cut_off():
    tail = "=========     and is 9 bytes after the nearest allocation at 0x7f0000000000 of size 4,096 bytes\n"
    assert categories(api.read_report(tail)) == ["unreadable"]
    assert api.read_report(tail + CLEAN)["verdict"] == "inconclusive"


@pytest.mark.parametrize(("size", "index", "length"), [(16, 255, 255), (256, 4080, 4088), (48, 4080, 4088)])
def test_a_bulk_copy_is_not_taken_for_one_element(size, index, length):
    log = f"""\
========= Invalid __global__ write of size {size} bytes
=========     at spread(char *)+0x120
=========     by thread (0,0,0) in block (0,0,0)
=========     Access to 0x7f0000000ff0 is out of bounds
=========     and is inside the nearest allocation at 0x7f0000000000 of size 4088 bytes
"""
    diagnosis = api.read_report(log)["faults"][0]["diagnosis"]
    assert (diagnosis["index"], diagnosis["length"]) == (index, length)

"""Tests the table of formats: other runtimes' faults and errors, timeouts, and what a collector does to a log."""

import gzip
import json
import random
import re

import pytest

from cudagdb_helpers import api
from cudagdb_helpers.binary import decoding
from cudagdb_helpers.model.errors import InputError
from cudagdb_helpers.reports import reading
from cudagdb_helpers.reports.formats import FORMATS
from helpers.answers import categories
from helpers.paths import DATA, LOGS

MEANINGS = DATA / "meanings"
CLEAN = (LOGS / "clean.memcheck.log").read_text()
SAMPLE = (LOGS / "off_by_one.lineinfo.memcheck.log").read_text()
XID = (
    "NVRM: Xid (PCI:0000:3b:00): 31, pid=27415, name=solver, Ch 00000010, intr 00000000. MMU Fault: ENGINE GRAPHICS "
    "GPC3 GPCCLIENT_T1_0 faulted @ 0x7c21_8a604000. Fault is of type FAULT_PTE ACCESS_TYPE_VIRT_WRITE"
)


def rendered(text):
    return " ".join(api.render(api.read_report(text)).split())


def watchdog(rank, number=772, operation="ALLREDUCE", elements=64):
    return (
        f"[rank{rank}]:[E902 03:11:07.104417002 ProcessGroupNCCL.cpp:616] [Rank {rank % 8}] Watchdog caught collective "
        f"operation timeout: WorkNCCL(SeqNum={number}, OpType={operation}, NumelIn={elements}, NumelOut={elements}, "
        "Timeout(ms)=600000) ran for 600041 milliseconds before timing out.\n"
    )


def progress(rank, started, finished, group=0):
    return (
        f"[rank{rank}]:[E902 03:11:08.1 ProcessGroupNCCL.cpp:1743] [PG ID {group} PG GUID {group} Rank {rank}] "
        f"Received a dump signal due to a collective timeout from this local rank. "
        f"Last enqueued NCCL work: {started}, last completed NCCL work: {finished}.\n"
    )


#: Invented messages, each with its verdict and the words that its explanation must keep.
MESSAGES = [
    ((MEANINGS / "julia-bounds-error.log").read_text(), "fault", ["drift.jl:58", "thread (64,0,0)", "counts from 1"]),
    ("ERROR: Out-of-bounds array access.\nERROR: a exception was thrown during kernel execution.", "fault", ["bounds"]),
    ((MEANINGS / "torch-dsa-report.log").read_text(), "fault", ["shelve.cu:47", "shelve.cu:90", "block (6,0,0)"]),
    (
        "IndexError: In function 'fill', file fill.py, line 9, tid=[0, 1, 33] ctaid=[0, 0, 2]: too far",
        "fault", ["IndexError in fill, fill.py:9, block (2,0,0), thread (33,1,0)", "too far"],
    ),
    ("Error: k/pick.cu:41 Assertion `id < N` failed. The id is 50.", "fault", ["pick.cu:41", "id < N", "The id is 50"]),
    ("call to cuMemAlloc returned error 2: Out of memory", "inconclusive", ["memory ran out"]),
    (" (32,0,0,0) is out of bound (0:31,0:31,0:31,0:0)", "fault", ["(32,0,0,0)", "0:31"]),
    ((MEANINGS / "openacc-region.log").read_text(), "fault", ["shore_flux.f90:188", "asynchronous"]),
    (
        "call to cuMemFree returned error 700: Illegal address during kernel execution\n File: a.f90\n Line: 7",
        "inconclusive", ["a.f90:7", "surfacing late"],
    ),
    ("sim.c:24:2: omptarget fatal error 1: failure of target construct while offloading", "inconclusive", ["sim.c:24"]),
    ("3: copyout Memcpy (host=0x1, dev=0x2, size=8) FAILED: 700(a bad access)", "inconclusive", ["Rank 3", "late"]),
    ("CUDA.CuError(code=CUDA.cudaError_enum(0x000002bc), details=nothing)", "inconclusive", ["IllegalAddress"]),
    (
        "amrex::Abort::14::CUDA error 700 in file Device.cpp line 640: an illegal memory access was encountered !!!",
        "inconclusive", ["Rank 14", "Device.cpp:640", "surfacing late"],
    ),
    (
        "[3]PETSC ERROR: cuda error 700 (cudaErrorIllegalAddress) : bad\n[3]PETSC ERROR: See the FAQ\n"
        "[3]PETSC ERROR: #1 VecSum() at /src/vec.cu:12",
        "inconclusive", ["Rank 3", "vec.cu:12", "surfacing late"],
    ),
    (
        "Source file: src/pme.cu (line 88)\nMPI rank:    2 (out of 4)\n\nFatal error:\nIt failed. CUDA error #700\n"
        "(cudaErrorIllegalAddress): an illegal memory access was encountered.",
        "inconclusive", ["Rank 2", "pme.cu:88"],
    ),
    ("Cuda driver error 700 in call at file\n'timer.h' in line 76.", "inconclusive", ["timer.h:76", "surfacing late"]),
    ((MEANINGS / "ggml-no-device-code.log").read_text(), "inconclusive", ["sm_61", "750,860"]),
    (
        "A GPU with CUDA capability sm_120 is not compatible with the current PyTorch installation.",
        "inconclusive", ["Build it for sm_120"],
    ),
    ("Attempting to use wgmma.fence without CUTE_ARCH_MMA_SM90A_ENABLED", "inconclusive", ["sm_90a"]),
    (watchdog(3), "inconclusive", ["rank 3 waiting in ALLREDUCE 772", "600 s", "--stall"]),
    (progress(1, 6, 6), "inconclusive", ["The job hung"]),
    ("[rank7]: ProcessGroupNCCL's watchdog got stuck for 480 seconds", "inconclusive", ["rank 7 stuck", "480 s"]),
    ("[rank2]: RuntimeError: Timed out waiting 5000ms for recv operation to complete", "inconclusive", ["rank 2"]),
    ("[Rank 0]: Ranks 1, 2 failed to pass monitoredBarrier in 5000 ms", "inconclusive", ["names ranks 1 and 2"]),
    ("DeepEP timeout for combine senders, rank 4, responsible_channel = 1", "inconclusive", ["rank 4 waiting in comb"]),
    ("a.cpp:f:9: received timeout signal from GPU thread(s) in nvshmem_wait_until_eq", "inconclusive", ["until_eq"]),
    (
        "Some are waiting for remainder of ranks for more than 60 seconds.\nStalled ops:bias_0 [missing ranks: 1]",
        "inconclusive", ["bias_0", "names rank 1"],
    ),
    ("Termination timeout for `all reduce; run_id=7` of 40 seconds exceeded.", "inconclusive", ["all reduce", "40 s"]),
    ("[2026-03-09 00:57:16 TP3] Watchdog timeout (self.watchdog_timeout=300)", "inconclusive", ["hung", "300 s"]),
    ("TimeoutError: RPC call to execute_model timed out.", "inconclusive", ["hung", "execute_model"]),
    (XID, "inconclusive", ["write at 0x7c218a604000", "solver, pid 27415"]),
]  # fmt: skip
INTERRUPTED = (MEANINGS / "gdb-hang-no-exception.log").read_text()


@pytest.mark.parametrize(("text", "verdict", "kept"), MESSAGES, ids=range(len(MESSAGES)))
def test_a_message_keeps_its_fields(text, verdict, kept):
    assert [words for words in kept if words not in rendered(text)] == []
    assert "program's own error" not in rendered(text)
    assert api.read_report(text)["verdict"] == api.read_report(f"{text}\n{CLEAN}")["verdict"] == verdict


@pytest.mark.parametrize(
    "line",
    [
        "debug: tid=[3,0,0] ctaid=[1,0,0]: sum 42",
        "INFO Using DeepEP backend (timeout=300)",
        "Source file: mesh.dat (line 3)",
        "Warning: Potential energy drifts\nat step 12",
        '{"text": "hello", "level": "info"}',
    ],
)
def test_a_healthy_programs_output_is_no_message(line):
    assert api.read_report(f"{line}\n{CLEAN}")["verdict"] == "clean"


@pytest.mark.parametrize(
    "line",
    [
        "amrex::Abort::0::GPU last error detected: invalid device function !!!",
        "terminate called: last enqueued NCCL work: 7755, last completed NCCL work: 7752.",
        "Error: parser.cpp:41 Assertion `n > 0` failed.",
        '{"text": "hello", "why": "CUDA error: no kernel image is available"}',
    ],
)
def test_a_line_that_only_resembles_a_message_still_shows_a_failure(line):
    assert api.read_report(f"{line}\n{CLEAN}")["verdict"] == "inconclusive"


def test_an_asserts_own_words_are_not_the_hardwares():
    failed = 'a.cu:9: walk: block: [1,0,0], thread: [3,0,0] Assertion `top < 64 && "stack overflow"` failed.'
    assert "cudaLimitStackSize" not in rendered(failed)


def test_every_format_has_an_example():
    texts = [INTERRUPTED, *(text for text, *_ in MESSAGES)]
    lines = [line.strip() for text in texts for line in text.splitlines()]
    untried = [f for f in FORMATS if not any(f.hint in line and re.search(f.opening, line) for line in lines)]
    assert untried == []


@pytest.mark.parametrize("seed", range(30))
def test_damaged_messages_never_break_the_reader(seed):
    chance = random.Random(seed)
    lines = [line for text, *_ in chance.sample(MESSAGES, 8) for line in text.splitlines()]
    for _ in range(6):
        at = chance.randrange(len(lines))
        cut = chance.randrange(len(lines[at]) + 1)
        lines[at : at + 1] = chance.choice([[lines[at][:cut]], [lines[at][cut:]], [lines[at][:cut], lines[at][cut:]]])
    result = api.read_report("\n".join(lines))
    assert result["verdict"] != "clean"
    assert all(api.render(result, format) for format in ("text", "sarif", "junit", "markdown"))


def test_the_ranks_of_one_format_stay_apart():
    lines = (MEANINGS / "julia-bounds-error.log").read_text().splitlines()
    mixed = [f"[rank{rank}]: {line}".replace(":58", f":{rank}0") for line in lines for rank in (1, 2)]
    faults = api.read_report("\n".join(mixed))["faults"]
    assert [(fault["rank"], fault["line"]) for fault in faults] == [("[rank1]", 10), ("[rank2]", 20)]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (watchdog(0) + watchdog(1) + watchdog(2, 771, "BROADCAST"), "Rank 2 differs"),
        (watchdog(0, elements=8) + watchdog(1) + watchdog(2), "Rank 0 differs"),
        (watchdog(0) + watchdog(1, operation="BROADCAST"), "The ranks disagree"),
        ("".join(watchdog(rank) for rank in range(16) if rank != 11), "The suspect is rank 11,"),
        (watchdog(0) + watchdog(2) + progress(1, 771, 771), "The difference is in rank 1,"),
        (watchdog(0, 775) + watchdog(0) + watchdog(1), "ranks 0 and 1 waiting in ALLREDUCE 772"),
        ("".join(watchdog(n, operation="ALLTOALL_BASE", elements=n) for n in range(3)), "ranks 0 to 2 waiting"),
        (watchdog(0) + progress(0, 772, 771) + watchdog(1, 9) + progress(1, 9, 8, 4), "different process groups"),
        (watchdog(0) + "[rank1]: CUDA error: an illegal memory access was encountered", "follow from the GPU error"),
        (watchdog(3).replace("WorkNCCL", "\nWorkNCCL"), "rank 3 waiting in ALLREDUCE 772"),
        ("".join(f"{n // 4}: {watchdog(n)}" for n in range(8) if n != 5), "The suspect is rank 5,"),
        (watchdog(0) + watchdog(1).strip() + watchdog(2) + watchdog(3), "ranks 0 to 3 waiting"),
        (watchdog(0) + watchdog(1) + progress(2, 772, 771) + watchdog(3), "a rank that did not report"),
    ],
    ids=range(13),
)
def test_a_timeout_names_the_rank_that_differs(text, says):
    assert says in rendered(text)


@pytest.mark.parametrize(
    "cause",
    [
        "CUDA error: uncorrectable ECC error encountered",
        "CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error",
        "DeepEP timeout check failed: rank = 5, thread = 0, value = 0)",
    ],
)
def test_a_cause_in_the_log_replaces_the_usual_advice(cause):
    text = rendered(f"{cause}\nCUDA error: unspecified launch failure")
    assert ("surfacing late" in text, "cudafault run" in text) == (False, False)


def test_a_kernel_that_gave_up_does_not_explain_a_bad_address():
    assert "surfacing late" in rendered("DeepEP timeout for barrier, rank 1\nCUDA error: misaligned address")


def test_a_breakpoint_is_no_sign_of_a_hang():
    at_breakpoint = INTERRUPTED.replace("]\n", ']\nThread 1 "ring" hit Breakpoint 1, ', 1)
    assert (categories(api.read_report(INTERRUPTED)), categories(api.read_report(at_breakpoint))) == (
        ["stall"],
        ["no-fault"],
    )


def test_an_xid_says_the_same_wherever_it_is_wrapped():
    whole = api.read_report(XID)["notices"]
    for at in range(XID.index("(PCI"), len(XID)):
        wrapped = api.read_report(f"{XID[:at]}\n{XID[at:]}\nstep 12")["notices"]
        assert str(wrapped) == str(whole), at


def marked(*lines):
    return "".join(f"========= {line}\n" for line in lines)


HOST_FRAMES = ("    Saved host backtrace", "    Host Frame: cudaMalloc [0x5] in a", "    Host Frame: grow [0x8] in a")


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (marked("Leaked 8 bytes at 0x7f00", *HOST_FRAMES), ["8 bytes", "allocated in grow"]),
        (
            marked("Unused memory in allocation 0x7f00 of size 100 bytes", "    Not written 80 bytes at offset 0x14"),
            ["100 bytes", "80 bytes at offset 0x14"],
        ),
        (
            marked("Host API memory access error at host access to 0x7f00 of size 400 bytes",
                   "    Uninitialized access at 0x7f40 on access by cudaMemcpy source", *HOST_FRAMES),
            ["400 bytes at 0x7f00", "0x7f40", "in grow"],
        ),
        (
            marked('Program hit cudaErrorInvalidValue (error 1) due to "x" on CUDA API call to cudaMalloc.',
                   *HOST_FRAMES),
            ["called from grow"],
        ),
        (
            marked("Warning: Potential WAR hazard detected at __shared__ 0x410 in block (1,0,0) :",
                   "    Read Thread (7,0,0) at sum+0x860", "    Write Thread (0,0,0) at sum+0x9d0",
                   "    Current Value : 0, Incoming Value : 181"),
            ["a warning", "0x410", "+0x860", "+0x9d0", "Incoming Value : 181"],
        ),
        (
            marked("Potential invalid __shared__ read of size 4 bytes", "    at k(int *)+0x170 in a.cu:10",
                   "    by thread (0,0,0) in block (0,0,0)",
                   "    Address 0x1000400 is located in a block that might have already exited"),
            ["already exited", "cluster.sync()"],
        ),
        (
            marked("Deadlock detected in Cuda::barrier wait called by threads starting at (32,0,0) in block (1,0,0), "
                   "(active mask: 0xffffffff), barrier address: 0x40 at k+0x1190 in app.cu:98"),
            ["app.cu:98", "thread (32,0,0)", "0x40"],
        ),
        (marked("Warning: Too many barriers. Results might be incorrect.") + CLEAN, ["Inconclusive", "not all of it"]),
    ],
    ids=range(8),
)  # fmt: skip
def test_a_sanitizers_record_keeps_its_fields(text, kept):
    assert [words for words in kept if words not in rendered(text)] == []


def test_an_equals_sign_in_a_path_is_no_suffix():
    (fault,) = api.read_report(SAMPLE.replace(" in off_by", " in /run lr=0.1/off_by"))["faults"]
    assert (fault["file"], fault["line"]) == ("/run lr=0.1/off_by_one.cu", 9)


def test_the_json_has_a_records_other_fields():
    (fault,) = api.explain(MEANINGS / "initcheck-graph-launch.log")["faults"]
    assert fault["kernel"] == "void merge_shards<(int)64, (bool)0>(const float *, float *, int)"
    assert (fault["record"]["offset"], fault["launch"]["graph"]["replayed"]["function"]) == (
        0x7D0,
        "replay_step(plan*)",
    )
    assert [frame["module"] for frame in fault["record"]["host_frames"]][2:] == ["libloom.so", "loom"]
    assert api.explain(LOGS / "other_tools_race.racecheck.xml")["faults"][0]["record"]["rating"] == "an error"


def each_line(change):
    return lambda text: "\n".join(map(change, text.splitlines()))


def entries(text, key):
    return [{"timestamp": 1790000000000 + n, key: line} for n, line in enumerate(text.splitlines())]


COLLECTED = {
    "ray": each_line(lambda line: f"{line}\x1b[32m [repeated 3x across cluster]\x1b[0m"),
    "ray's first": each_line(lambda line: f"{line} [repeated 3x across cluster] (Ray deduplicates logs by default.)"),
    "fields": each_line(lambda line: f"{line} pod=a-1 stream=stderr"),
    "object": each_line(lambda line: f'{line} {{"pod": "a-1"}}'),
    "array on a line": lambda text: json.dumps(entries(text, "@message")),
    "indented": lambda text: json.dumps({"events": entries(text, "message")}, indent=2),
    "indented and cut": lambda text: json.dumps(entries(text, "textPayload"), indent=2)[:-3],
    "newest first": lambda text: json.dumps(entries(text, "textPayload")[::-1], indent=1),
    "nested": each_line(lambda line: json.dumps({"message": json.dumps({"log": line + "\n"})})),
    "pairs": lambda text: json.dumps({"values": [[str(e["timestamp"]), e["a"]] for e in entries(text, "a")[::-1]]}),
}


@pytest.mark.parametrize("how", COLLECTED)
def test_a_collector_costs_nothing(how):
    assert api.read_report(COLLECTED[how](SAMPLE))["faults"] == api.read_report(SAMPLE)["faults"]


@pytest.mark.parametrize("prefix", ["", "[rank3]: ", "(Worker pid=42) ", "2026-01-02T03:04:05Z [pod/a] "])
def test_a_paste_may_start_anywhere_in_its_first_prefix(prefix):
    text = each_line(lambda line: prefix + line)(SAMPLE.partition("\n")[2])
    whole = api.read_report(text)["faults"]
    for at in range(len(prefix) + len("========= ") + 1):
        assert api.read_report(text[at:])["faults"] == whole or text[at].isdigit(), at


def test_a_log_that_unpacks_too_far_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    (tmp_path / "log.gz").write_bytes(gzip.compress(SAMPLE.encode() * 2000))
    monkeypatch.setattr(decoding, "MAX_LOG_BYTES", 1 << 20)
    report = reading.Report()
    with pytest.raises(InputError, match="unpacks to more than"):
        reading.read_file(str(tmp_path / "log.gz"), report)
    assert not report.sites

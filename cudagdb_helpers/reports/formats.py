"""Lists the formats in which runtimes, frameworks and the driver report trouble. To read another, add a row.

A message starts at a line that matches `opening`. Each of its `parts` may match that line or one of the next few, or
several of them together if a terminal has wrapped them. So a part must end in something that shows it to be whole.
The patterns' named groups are the message's fields, and `Meaning` says which ones are used.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple


class Meaning(Enum):
    """Says what a message reports. Any may have `rank`, and `function`, `file` and `line`."""

    #: Device code has tested `condition`, or raised `name` for `reason`. It may have `block`, `thread` or their
    #: reversed forms `block_zyx` and `thread_zyx`, `launch_function`, `launch_file`, `launch_line` and a `note`.
    FAILED_CHECK = auto()
    #: The words in `error` name a CUDA error, or `code` does. It may have `call`, `device` and `detail`. If it has
    #: `region`, then the place is that of the device code which the call was waiting for.
    FAILED_CALL = auto()
    #: A process gave up on `operation`. It may have `number`, `elements`, `ms` or `seconds`, and the `absent` ranks.
    TIMEOUT = auto()
    #: A process has `started` and `finished` so many collectives of a process `group`. It has given up on the one of
    #: this `number`, or has heard that some rank has `timed_out`, maybe with that `other` rank.
    PROGRESS = auto()
    #: A debugger shows `block` and `thread`, and `source`. It is not at a `breakpoint`, nor at an exception.
    INTERRUPTED = auto()
    XID = auto()


class Format(NamedTuple):
    runtime: str
    meaning: Meaning
    hint: str  #: every opening line has these words, which are quick to search for
    opening: str
    parts: tuple[str, ...] = ()
    frame: str | None = None  #: matches each line of a stack, innermost first
    internals: str | None = None  #: matches the files of the runtime's own frames
    earlier: str | None = None  #: a part that comes on the line before the opening
    counts_from: int = 0  #: the number of the first thread and block
    traps: bool = False  #: the kernel then ends itself, which later calls report as a launch failure
    patience: int = 3  #: how many other lines may come between its parts


_POINT = r"\d{1,10}, ?\d{1,10}, ?\d{1,10}"
_LINE = r"(?P<line>\d{1,9})"
_PLACE = rf"(?P<file>\S{{1,500}}?):{_LINE}\b"

_FAILED_CHECKS = (
    Format(
        "CUDA.jl", Meaning.FAILED_CHECK, "during kernel execution",
        r"ERROR: an? (?P<name>[\w .-]{1,60}?) (?:was thrown|(?:exception )?occurred) during kernel execution",
        (
            rf"on thread \((?P<thread>{_POINT})\) in block \((?P<block>{_POINT})\)",
            r"^(?!ERROR|Stacktrace|Run Julia|\[)(?P<reason>[A-Z][^:\d]{1,100})$",
            r"^(?P<note>(?:Stacktrace not available, r|R)un Julia on debug level .{1,200})",
            r"^(?P<heading>Stacktrace:)$",
        ),
        frame=rf"^\[\d{{1,3}}\] (?P<function>.{{1,200}}) at (?P<file>.{{1,500}}):{_LINE}$",
        internals=r"[/\\](?:CUDA|CUDAnative|CUDACore|LLVM|GPUArrays)(?:\.jl)?[/\\](?:\w{5}[/\\])?src[/\\]"
        r"|^(?:\./[\w/]+|abstractarray|array|tuple|essentials|boot|int|float|number|math)\.jl$",
        earlier=r"^ERROR: (?P<reason>[A-Z][^:]{1,100})\.$", counts_from=1, patience=0,
    ),
    Format(
        "TORCH_USE_CUDA_DSA", Meaning.FAILED_CHECK, "GPU assertion failure",
        r"GPU assertion failure message = (?P<condition>.+)",
        (
            rf"File containing assertion = {_PLACE}",
            r"^Device function containing assertion = (?P<function>.+)",
            rf"Thread ID that failed assertion = \[(?P<thread>{_POINT})\]",
            rf"Block ID that failed assertion = \[(?P<block>{_POINT})\]",
            r"^File containing kernel launch = (?P<launch_file>.{1,500}):(?P<launch_line>\d{1,9})$",
            r"^Function containing kernel launch = (?P<launch_function>.+)",
        ),
    ),
    Format(
        "Numba", Meaning.FAILED_CHECK, "ctaid=",
        r"\b(?P<name>\w{0,60}(?:Error|Exception)): (?:In function .(?P<function>[^'\"]{1,500})., "
        rf"file (?P<file>.{{1,500}}?), line {_LINE}, )?"
        rf"tid=\[(?P<thread_zyx>{_POINT})\] ctaid=\[(?P<block_zyx>{_POINT})\](?:: (?P<reason>.+))?",
    ),
    Format(
        "Paddle", Meaning.FAILED_CHECK, " Assertion `",
        rf"^Error: (?=\S*(?:paddle|\.cu)){_PLACE} "
        rf"Assertion `(?P<condition>[^`]{{1,500}})` failed\.(?: (?P<reason>.+))?",
    ),
    Format(  # on the host the same words follow `amrex::Abort`
        "AMReX", Meaning.FAILED_CHECK, ") is out of bound (",
        r"^(?P<reason>\([\d,-]{1,80}\) is (?P<name>out of bound) \([\d,:-]{1,200}\))$",
    ),
)  # fmt: skip

_FAILED_CALLS = (
    Format(
        "OpenACC", Meaning.FAILED_CALL, " returned error ",
        r"call to (?P<call>cu(?:(?P<region>Stream|Ctx)Synchronize|\w{1,60})) returned error (?P<code>\d{1,4})"
        r"(?: \((?P<error>\w{1,60})\))?: (?P<detail>.+)",
        (r"^File: (?P<file>.+)", r"^Function: (?P<function>.+?)(?::\d+)?$", rf"^Line: {_LINE}$"),
    ),
    Format(
        "OpenMP", Meaning.FAILED_CALL, "failure of target construct",
        rf"{_PLACE}:\d+: (?:Lib)?omptarget fatal error \d+: (?P<error>failure of target construct)",
    ),
    Format(
        "CUDA Fortran", Meaning.FAILED_CALL, "FAILED: ",
        r"(?P<call>\w{1,20} Memcpy\w{0,20}|DEALLOCATE)[^:]{0,200} FAILED: (?P<code>\d{1,4})\((?P<error>[^)]{1,100})\)",
    ),
    Format(
        "CUDA.jl", Meaning.FAILED_CALL, "CuError(", r"CuError\((?:code=)?[\w.]{0,40}\((?P<code>0x[0-9a-f]{1,8})\)"
    ),
    Format(
        "AMReX", Meaning.FAILED_CALL, "amrex::",
        r"amrex::(?:Abort|Error)::(?P<rank>\d{1,6})::(?:CUDA|GPU last) error\b ?(?P<code>\d{1,4})?",
        (rf"in file (?P<file>\S{{1,500}}) line {_LINE}\b", r"line \d+:? (?P<error>[^!]{1,100}) !!!"),
    ),
    Format(
        "PETSc", Meaning.FAILED_CALL, "PETSC ERROR: cu",
        r"PETSC ERROR: cuda error (?P<code>\d{1,4}) \((?P<error>\w{1,60})\)",
        (rf"PETSC ERROR: #1 (?P<function>\w{{1,200}})\(\) at {_PLACE}",), patience=40,
    ),
    Format(
        "GROMACS", Meaning.FAILED_CALL, "Source file: ", rf"^Source file: +(?P<file>\S{{1,500}}) \(line {_LINE}\)",
        (r"^MPI rank: +(?P<rank>\d{1,6}) ", r"\b(?P<error>cudaError[A-Z]\w{1,60})\W"), patience=8,
    ),
    Format(
        "LAMMPS", Meaning.FAILED_CALL, "Cuda driver error", r"Cuda driver error (?P<code>\d{1,4}) in call at",
        (rf"'(?P<file>[^']{{1,500}})' in line {_LINE}\.", r"\(rank (?P<rank>\d{1,6}) in comm"),
    ),
    Format(
        "ggml", Meaning.FAILED_CALL, "has no device code",
        rf"(?:{_PLACE}: ERROR: )?(?P<error>CUDA kernel \S{{1,200}} has no device code compatible with CUDA arch \d+)",
        (r"(?P<detail>\S{1,100} was compiled for: [\d,]{1,200})",), traps=True,
    ),
    Format(
        "PyTorch", Meaning.FAILED_CALL, "is not compatible with the current PyTorch",
        r"(?P<error>CUDA capability sm_\d{1,4} is not compatible with the current PyTorch installation)",
        (r"PyTorch install (?P<detail>supports CUDA capabilities[\w ]{1,300})\.",),
    ),
    Format(
        "CUTLASS", Meaning.FAILED_CALL, "without ",
        r"(?P<error>(?:Attempting|Trying) to use \S{1,100} without CUTE_ARCH_\w{1,60}"
        r"|Arch conditional MMA instruction used without targeting [\w ]{1,60})", traps=True,
    ),
)  # fmt: skip

_HANGS = (
    Format(
        "NCCL's watchdog", Meaning.TIMEOUT, "Watchdog caught collective", r"Watchdog caught collective",
        (r"SeqNum=(?P<number>\d{1,18}),", r"OpType=(?P<operation>\w{1,60}),", r"NumelIn=(?P<elements>\d{1,18}),",
         r"Timeout\(ms\)=(?P<ms>\d{1,18})\)"),
    ),
    Format(
        "NCCL's watchdog", Meaning.PROGRESS, "ast enqueued ",
        r"[Ll]ast enqueued (?:NCCL )?work: (?P<started>-?\d{1,20}), "
        r"last completed (?:NCCL )?work: (?P<finished>-?\d{1,20})",
        (r"\[PG (?:ID \d{1,9} PG GUID )?(?P<group>\d{1,9})\b", r"Timeout at NCCL work: (?P<number>\d{1,18}),",
         r"(?P<timed_out>due to a collective timeout)(?: from +rank (?P<other>\d{1,6})\b)?"),
        patience=0,
    ),
    Format(
        "PyTorch's heartbeat monitor", Meaning.TIMEOUT, "watchdog got stuck",
        r"watchdog got stuck for (?P<seconds>\d{1,9}) ?seconds",
    ),
    Format(
        "gloo", Meaning.TIMEOUT, "Timed out waiting",
        r"Timed out waiting (?P<ms>\d{1,18})ms for (?P<operation>send|recv) operation",
    ),
    Format(
        "gloo", Meaning.TIMEOUT, "failed to pass monitoredBarrier",
        r"Ranks? (?P<absent>\d[\d, ]{0,2000}) failed to pass (?P<operation>monitoredBarrier) in (?P<ms>\d{1,18}) ms",
    ),
    Format(
        "DeepEP", Meaning.TIMEOUT, "DeepEP ",
        r"(?:^|: )DeepEP [\w :()-]{0,80}?\btimeout(?:,| check failed| for | \([A-Za-z]|$)",
        (r"\b(?P<operation>dispatch|combine|barrier|notify)\b", r"[(,:] ?rank(?: =|:)? (?P<rank>\d{1,6})\b"),
        traps=True, patience=0,
    ),
    Format(
        "NVSHMEM", Meaning.TIMEOUT, "received timeout signal",
        r"received timeout signal from GPU thread\(s\) in (?P<operation>\w{1,60})",
    ),
    Format(
        "Horovod", Meaning.TIMEOUT, "waiting for remainder of ranks",
        r"waiting for remainder of ranks for more than (?P<seconds>\d{1,9}) seconds",
        (r"(?<![\w./])(?P<operation>[\w./]{1,200}) \[missing ranks: (?P<absent>\d[\d, ]{0,2000})\]",),
    ),
    Format(
        "XLA", Meaning.TIMEOUT, "Termination timeout for",
        r"Termination timeout for `(?P<operation>[^`;]{1,60})[^`]{0,2000}` of (?P<seconds>\d{1,9}) seconds",
    ),
    Format("SGLang", Meaning.TIMEOUT, "watchdog_timeout=", r"timeout \(self\.watchdog_timeout=(?P<seconds>\d{1,9})"),
    Format("vLLM", Meaning.TIMEOUT, "RPC call to ", r"TimeoutError: RPC call to (?P<operation>\w{1,60}) timed out"),
    Format(
        "cuda-gdb", Meaning.INTERRUPTED, "Switching focus to CUDA",
        rf"Switching focus to CUDA kernel .{{0,80}}?block \((?P<block>{_POINT})\), thread \((?P<thread>{_POINT})\)",
        (r"(?P<breakpoint>[Bb]reakpoint \d+,)", r"^(?:0x[0-9a-f]+ in )?(?P<function>[A-Za-z_][\w:]{0,200})(?:<.*| )\(",
         rf"(?:^|\) )at {_PLACE}", r"^(?:0x[0-9a-f]+\s+)?\d{1,9}\s{2,}(?P<source>\S.{0,200})"),
    ),
)  # fmt: skip

_XID = Format(
    "the driver", Meaning.XID, "Xid", r"NVRM: ?S?Xid|\bS?Xid \(",
    (r"(?P<switch>S)?Xid \((?P<gpu>[^()]{1,40})\): (?P<code>\d{1,5}),", r"caused by previous Xid (?P<cause>\d{1,4})\b",
     r"\d, pid=(?P<pid>\d{1,9}), name=(?P<name>[^,]{1,40}),",
     r"faulted @ (?P<address>0x[0-9a-f]{1,8}_?[0-9a-f]{8})\b",
     r"Warp Exception on \([^()]{0,60}\): (?P<exception>[\w -]{0,60}(?:Address|Parameter|Encoding|Space|Error|PC|flow"
     r"|Instruction|Register|Assert|Fault|Opcode|Combo|Present))",
     r"ACCESS_TYPE_(?:VIRT_)?(?P<direction>READ|WRITE|ATOMIC)"),
    patience=5,
)  # fmt: skip

FORMATS = (*_FAILED_CHECKS, *_FAILED_CALLS, *_HANGS, _XID)

"""Names the commands that notices suggest as the next step."""

from ..model.reports import Report

FIND_IT = "cudafault run -- PROGRAM ARGS..."
WHOLE_LOG = "Give the whole log of one process (compute-sanitizer --log-file report.%p.log), or run: " + FIND_IT
WATCH_IT = (
    "cudafault watch -- COMMAND... runs the job once at full speed, and explains a fault if one comes. "
    "Where that can't be used, set CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1 and give the dump to cudafault explain."
)
CHECK_THE_GPU = "Check the GPU with nvidia-smi -q, and give nvidia-bug-report.sh's output to whoever runs the machine."
WATCH_FOR_A_STALL = "cudafault watch --stall SECONDS -- COMMAND... shows where a kernel that never ends is waiting."
WATCH_THE_RANKS = (
    "cudafault watch --stall SECONDS -- COMMAND... shows where every rank waits, and which holds up the rest."
)


def find_it(report: Report) -> str:
    """Return the next step for a fault whose place is not in the log."""
    return WATCH_IT if report.is_long_job else FIND_IT

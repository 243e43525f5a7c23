"""Switch off the frameworks' memory pools, inside which an overrun can't be seen."""

from __future__ import annotations

import os

from .reports.model import Record

_SWITCHES = {
    "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",
    "XLA_PYTHON_CLIENT_ALLOCATOR": "platform",
    "TF_GPU_ALLOCATOR": "cuda_malloc",
    "JULIA_CUDA_MEMORY_POOL": "none",
    "NVCOMPILER_ACC_MEM_MANAGE": "0",
}
_POOL_UNIT = 2 << 20


def environment(python_path: str | None) -> dict[str, str]:
    hook = os.path.join(os.path.dirname(os.path.abspath(__file__)), "unpooled")
    rest = [folder for folder in (python_path or "").split(os.pathsep) if folder and folder != hook]
    return {**_SWITCHES, "PYTHONPATH": os.pathsep.join([hook, *rest])}


def were_off(record: Record, program: str) -> bool:
    """Whether a Python program's report names an allocation that no pool would have made."""
    is_python = os.path.basename(program).startswith("python") or (record.frame.file or "").endswith(".py")
    return is_python and record.allocation is not None and record.allocation.size % _POOL_UNIT != 0

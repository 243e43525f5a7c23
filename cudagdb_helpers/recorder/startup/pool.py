"""Keeps PyTorch's pool working while the recorder serves its tensors. It runs in the program's own Python.

The pool knows nothing of those tensors. So they are added to its statistics, left out of its checks on a graph's
memory, and not served at all while the program has chosen a pool of its own. native/unpooled.c is the other half.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from typing import Any, Callable, Iterator

_recorder = ctypes.CDLL(None)
_STATISTICS = {
    "allocated": ("allocated_bytes", "active_bytes", "requested_bytes"),
    "reserved": ("reserved_bytes",),
    "tensors": ("allocation", "active"),
}
_POOL_CHOICES = {
    "_cuda_beginAllocateToPool": 1,
    "_cuda_beginAllocateCurrentThreadToPool": 1,
    "_cuda_beginAllocateCurrentStreamToPool": 1,
    "_cuda_endAllocateToPool": -1,
    "_cuda_endAllocateCurrentStreamToPool": -1,
}


class _Tally(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("current", "peak", "added", "removed", "in_pool")]


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Have calls go to the wrapper, which gets the original first. A PyTorch that lacks the name is left as it is."""
    if original := getattr(owner, name, None):
        setattr(owner, name, functools.wraps(original)(lambda *given, **named: wrapper(original, *given, **named)))


def _tallies(device: int) -> dict[str, _Tally]:
    return dict(zip(_STATISTICS, _recorder.cudafault_statistics(device).contents))


def _with_our_tensors(read: Any, device: int) -> Any:
    statistics = read(device)
    for kind, ours in _tallies(device).items():
        for row in (statistics[name]["all"] for name in _STATISTICS[kind] if name in statistics):
            row["current"] += ours.current
            row["peak"] = max(row["peak"], ours.peak, row["current"])
            row["allocated"] += ours.added
            row["freed"] += ours.removed
    return statistics


def _reset_peaks(reset: Any, device: int) -> None:
    reset(device)
    for ours in _tallies(device).values():
        ours.peak = ours.current + ours.in_pool


def _reset_totals(reset: Any, device: int) -> None:
    reset(device)
    for ours in _tallies(device).values():
        ours.added = ours.removed = 0


def _empty_cache(empty: Any) -> None:
    empty()
    _recorder.cudafault_release_unused_memory()


def _choose_pool(change: int, call: Any, *arguments: Any) -> None:
    call(*arguments)
    _recorder.cudafault_choose_pool(change)


def _is_ours(address: int) -> bool:
    return bool(_recorder.cudafault_is_for_graph(ctypes.c_uint64(address)))


def _check_live_blocks(check: Any, device: int, pool: Any, addresses: set[int]) -> Any:
    return check(device, pool, {address for address in addresses if not _is_ours(address)})


def _delete_block(delete: Any, address: int) -> None:
    if not _is_ours(address):
        delete(address)


def _free_storage(is_pooled: Any, free: Any, storage: int) -> None:
    """Free an output of a graph's last replay, if the pool served it. Ours are kept for the next replay."""
    _recorder.cudafault_show_pools_deleter(True)
    try:
        if is_pooled(storage):
            free(storage)
    finally:
        _recorder.cudafault_show_pools_deleter(False)


@contextlib.contextmanager
def _allocating_for_graphs(use_pool: Any, *arguments: Any, **options: Any) -> Iterator[None]:
    with use_pool(*arguments, **options):
        _recorder.cudafault_allocate_for_graphs(True)
        try:
            yield
        finally:
            _recorder.cudafault_allocate_for_graphs(False)


def install(torch: Any) -> None:
    """Adapt PyTorch, just after it is imported."""
    _recorder.cudafault_statistics.restype = ctypes.POINTER(_Tally * len(_STATISTICS))
    _recorder.cudafault_follow_pytorch()
    for names, wrapper in (
        ("_cuda_memoryStats _accelerator_getDeviceStats", _with_our_tensors),
        ("_cuda_resetPeakMemoryStats _accelerator_resetPeakStats", _reset_peaks),
        ("_cuda_resetAccumulatedMemoryStats _accelerator_resetAccumulatedStats", _reset_totals),
        ("_cuda_emptyCache _accelerator_emptyCache", _empty_cache),
    ):
        for name in names.split():
            _wrap(torch._C, name, wrapper)
    for name, change in _POOL_CHOICES.items():
        for owner in (torch._C, torch.cuda.memory):
            _wrap(owner, name, functools.partial(_choose_pool, change))


def install_in_graph_trees(trees: Any) -> None:
    """Adapt the module behind `torch.compile(mode="reduce-overhead")`, which manages a pool's blocks by address."""
    _recorder.cudafault_follow_pytorch()  # with no recorder, this fails before anything is changed
    functions = trees.torch._C
    _wrap(trees, "_use_cuda_memory_pool_manager", _allocating_for_graphs)
    _wrap(functions, "_cuda_checkPoolLiveAllocations", _check_live_blocks)
    _wrap(functions, "_cuda_cudaCachingAllocator_raw_delete", _delete_block)
    _wrap(functions, "_free_And_Remove_DeleterFn", functools.partial(_free_storage, functions._has_Standard_Deleter))
    _wrap(functions, "_has_Standard_Deleter", lambda *_: True)  # it is only asserted, and ours need no deleter

"""Lets PyTorch send a CUDA tensor to another process while its pool is off. It runs in the program's own Python.

PyTorch looks a storage up in its pool to share it. This does the sender's half without that; the receiver's is as ever.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

_HANDLE_BYTES = 64
_COUNTER_FILE_BYTES = 80_000  # what the receiver maps, to lower the first word once it is done with the tensor
_sent: list[tuple[Any, Any]] = []  # each storage is kept until its counter reaches 0


def _handle_of(address: int) -> bytes | None:
    handle = ctypes.create_string_buffer(_HANDLE_BYTES)
    failed = ctypes.CDLL("libcuda.so.1").cuIpcGetMemHandle(handle, ctypes.c_uint64(address))
    return None if failed else handle.raw


def _keep_until_released(torch: Any, storage: Any) -> bytes:
    """Keep the storage alive until the receiver lowers a shared counter, and return the name of the counter's file."""
    for entry in [entry for entry in _sent if entry[0].value <= 0]:
        _sent.remove(entry)
    file = torch.UntypedStorage._new_using_filename_cpu(_COUNTER_FILE_BYTES)
    counter = ctypes.c_int64.from_address(file.data_ptr())
    counter.value = 1
    _sent.append((counter, (file, storage)))
    name: bytes = file._share_filename_cpu_()[1]
    return name


def install(storages: Any) -> None:
    torch, share_from_pool = storages.torch, storages.UntypedStorage._share_cuda_

    @functools.wraps(share_from_pool)
    def share(storage: Any) -> Any:
        try:
            return share_from_pool(storage)
        except RuntimeError as error:
            if "invalid device pointer" not in str(error):
                raise
            with torch.cuda.device(storage.device):
                torch.cuda.current_stream().synchronize()  # in place of an event for the receiver to wait for
                handle = _handle_of(storage.data_ptr())
            if handle is None:
                raise
        counter = _keep_until_released(torch, storage)
        return storage.device.index, handle, storage.nbytes(), 0, counter, 0, bytes(_HANDLE_BYTES), False

    storages.UntypedStorage._share_cuda_ = share

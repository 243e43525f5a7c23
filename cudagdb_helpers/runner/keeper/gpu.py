"""Makes the few calls to the CUDA driver that the keeper needs. ctypes starts faster than NVIDIA's bindings do."""

import ctypes
import struct
import time
from collections.abc import Callable
from ctypes import byref, c_int, c_uint64

from ...model.errors import UnavailableError
from ...model.plan_layout import layout

_OUT_OF_MEMORY, _FILE_DESCRIPTOR, _CAPABILITY = 2, 1, (75, 76)
_SECONDS_FOR_MEMORY = 5  # in which a job that has filled the GPU may exit


class _IpcHandle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * layout.IPC_HANDLE_BYTES)]


class Gpu:
    """Holds a context on the GPU that has a UUID. Addresses are those of this process, not the job's."""

    def __init__(self, uuid: bytes) -> None:
        try:
            self._driver = ctypes.CDLL("libcuda.so.1")
        except OSError:
            raise UnavailableError("cudafault can't load the NVIDIA driver that the job uses") from None
        self._call("cuInit", 0)
        devices = range(self._made("cuDeviceGetCount"))
        self._device = next((device for device in devices if self._uuid_of(device) == uuid), -1)
        if self._device < 0:
            raise UnavailableError("the job's GPU is not among those that CUDA_VISIBLE_DEVICES shows to cudafault")
        self._context = self._made("cuDevicePrimaryCtxRetain", self._device)
        major, minor = (self._made("cuDeviceGetAttribute", attribute, self._device) for attribute in _CAPABILITY)
        self.uuid, self.architecture = uuid, 10 * major + minor
        self.when_full: Callable[[], None] = lambda: None  #: is called before it waits for free memory

    def _try(self, name: str, *arguments: object) -> int:
        if not hasattr(self._driver, name):
            raise UnavailableError(f"the NVIDIA driver is too old, since it has no {name}")
        return int(getattr(self._driver, name)(*(c_uint64(a) if isinstance(a, int) else a for a in arguments)))

    def _call(self, name: str, *arguments: object) -> None:
        if (status := self._try(name, *arguments)) == _OUT_OF_MEMORY:
            raise UnavailableError("the GPU has too little free memory for a second process")
        if status:
            raise UnavailableError(f"the driver refused {name}, with error {status}")

    def _made(self, name: str, *arguments: object) -> int:
        made = c_uint64()
        self._call(name, byref(made), *arguments)
        return made.value

    def _uuid_of(self, device: int) -> bytes:
        uuid = ctypes.create_string_buffer(16)
        self._call("cuDeviceGetUuid_v2", uuid, device)
        return uuid.raw

    def use_in_this_thread(self) -> None:
        self._call("cuCtxSetCurrent", self._context)

    def _map(self, memory: int, size: int) -> int:
        address = self._made("cuMemAddressReserve", size, 0, 0, 0)
        self._call("cuMemMap", address, size, 0, memory, 0)
        self._call("cuMemSetAccess", address, size, struct.pack("<3i", 1, self._device, 3), 1)
        self._call("cuMemRelease", memory)
        return address

    def open_file(self, descriptor: int, size: int) -> int:
        return self._map(self._made("cuMemImportFromShareableHandle", descriptor, _FILE_DESCRIPTOR), size)

    def open_ipc(self, handle: bytes) -> int:
        address = c_uint64()
        if status := self._try("cuIpcOpenMemHandle_v2", byref(address), _IpcHandle.from_buffer_copy(handle), 1):
            raise UnavailableError(f"the job's memory could not be opened (error {status}); it may have exited by then")
        return address.value

    def close_ipc(self, address: int) -> None:
        self._call("cuIpcCloseMemHandle", address)

    def create(self, size: int) -> tuple[int, int]:
        """Return the address of new, zeroed memory, and a file descriptor by which another process can have it."""
        properties = struct.pack("<4i16x", 1, _FILE_DESCRIPTOR, 1, self._device)
        memory, descriptor, deadline = c_uint64(), c_int(), time.monotonic() + _SECONDS_FOR_MEMORY
        while self._try("cuMemCreate", byref(memory), size, properties, 0):
            if time.monotonic() > deadline:
                raise UnavailableError(f"the GPU has no room for a copy of {size >> 20:,} MiB of the launch's memory")
            self.when_full()
            time.sleep(0.1)
        self._call("cuMemExportToShareableHandle", byref(descriptor), memory, _FILE_DESCRIPTOR, 0)
        address = self._map(memory.value, size)
        self._call("cuMemsetD8_v2", address, 0, size)
        return address, descriptor.value

    def unmap(self, address: int, size: int) -> None:
        self._call("cuMemUnmap", address, size)

    def copy(self, to: int, source: int, size: int) -> None:
        self._call("cuMemcpyDtoD_v2", to, source, size)
        self._call("cuCtxSynchronize")

    def write(self, to: int, data: bytes) -> None:
        self._call("cuMemcpyHtoD_v2", to, data, len(data))
        self._call("cuCtxSynchronize")

    def read(self, address: int, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        self._call("cuMemcpyDtoH_v2", data, address, size)
        return data.raw

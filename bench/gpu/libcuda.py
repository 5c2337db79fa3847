"""As much of NVIDIA's driver as the benchmark needs: GPU 0, one module, the default stream."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

NOT_SUPPORTED = 801
Triple = tuple[int, int, int]


class DriverError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Gpu:
    def __init__(self, ptx: str, library: str = "libcuda.so.1") -> None:
        try:
            self.library = ctypes.CDLL(library)
        except OSError as error:
            raise DriverError(f"there is no CUDA driver: {error}") from error
        device, context, name = c_int(), c_void_p(), ctypes.create_string_buffer(256)
        self.module, self.start, self.end = c_void_p(), c_void_p(), c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(device), 0)
        self.call("cuDeviceGetName", name, len(name) - 1, device)
        self.call("cuDevicePrimaryCtxRetain", byref(context), device)
        self.call("cuCtxSetCurrent", context)
        self.call("cuModuleLoadData", byref(self.module), ptx.encode())
        for event in (self.start, self.end):
            self.call("cuEventCreate", byref(event), 0)
        self.name = name.value.decode()

    def call(self, function: str, *arguments: Any) -> None:
        status = getattr(self.library, function)(*arguments)
        if status != 0:
            text = c_char_p()
            self.library.cuGetErrorString(status, byref(text))
            cause = (text.value or b"unknown error").decode()
            raise DriverError(f"the CUDA driver failed in {function}: {cause}", status)

    @contextmanager
    def zeroes(self, size: int) -> Iterator[int]:
        """Gives the address of so many bytes."""
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(size))
        try:
            self.call("cuMemsetD8_v2", address, 0, c_size_t(size))
            yield address.value
        finally:
            self.library.cuMemFree_v2(address)

    def read(self, address: int, size: int) -> bytes:
        host = ctypes.create_string_buffer(size)
        self.call("cuMemcpyDtoH_v2", host, c_uint64(address), c_size_t(size))
        return host.raw

    def copy(self, source: int, target: int, size: int) -> None:
        self.call("cuMemcpyDtoD_v2", c_uint64(target), c_uint64(source), c_size_t(size))

    def launch(self, kernel: str, blocks: Triple, threads: Triple, *arguments: Any) -> None:
        """The arguments are ctypes values."""
        function = c_void_p()
        self.call("cuModuleGetFunction", byref(function), self.module, kernel.encode())
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        self.call("cuLaunchKernel", function, *blocks, *threads, 0, None, pointers, None)

    def seconds(self, work: Callable[[], object]) -> float:
        milliseconds = c_float()
        self.call("cuEventRecord", self.start, None)
        work()
        self.call("cuEventRecord", self.end, None)
        self.call("cuEventSynchronize", self.end)
        self.call("cuEventElapsedTime", byref(milliseconds), self.start, self.end)
        return milliseconds.value / 1000

    def keeps_time(self) -> bool:
        """The driver simulator does not, whatever its clock for tests may say."""
        if "made-up clock" in self.name:
            return False
        try:
            self.seconds(lambda: None)
        except DriverError as error:
            if error.status != NOT_SUPPORTED:
                raise
            return False
        return True

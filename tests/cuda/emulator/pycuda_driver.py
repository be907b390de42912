"""Stands in for `pycuda.driver` where pycuda is not built, with its rules for contexts.

pycuda keeps a stack of contexts for each thread, of which only the top is on the driver's stack. An
object frees itself when it is dropped, which works only in its context or in that context's thread.
"""

import ctypes
import threading
from ctypes import byref, c_float, c_int, c_size_t
from types import SimpleNamespace

import numpy as np

from emulator.libcuda import MACHINE
from emulator.machine import OUT_OF_MEMORY

_library = ctypes.CDLL("libcuda.so.1")
_threads = threading.local()
device_attribute = SimpleNamespace(MULTIPROCESSOR_COUNT=16, L2_CACHE_SIZE=38)
event_flags = SimpleNamespace(DISABLE_TIMING=2)


class Error(Exception):
    pass


class MemoryError(Error):
    pass


def _call(name, *arguments):
    if status := _library[name](*[c_size_t(x) if isinstance(x, int) else x for x in arguments]):
        raise (MemoryError if status == OUT_OF_MEMORY else Error)(f"{name} failed: error {status}")


def _result(name, *arguments, kind=c_size_t):
    _call(name, byref(value := kind()), *arguments)
    return value.value


def _stack():
    return _threads.__dict__.setdefault("stack", [])


class Context:
    def __init__(self, handle):
        self.handle, self.thread = handle, threading.get_ident()

    def push(self):
        if _stack():
            _result("cuCtxPopCurrent")
        _call("cuCtxPushCurrent", self.handle)
        _stack().append(self)

    @staticmethod
    def pop():
        _result("cuCtxPopCurrent")
        _stack().pop()
        if _stack():
            _call("cuCtxPushCurrent", _stack()[-1].handle)

    @staticmethod
    def get_current():
        return _stack()[-1] if _stack() else None

    @staticmethod
    def synchronize():
        _call("cuCtxSynchronize")


class Device:
    def __init__(self, index):
        self._device = _result("cuDeviceGet", index, kind=c_int)

    @staticmethod
    def count():
        return _result("cuDeviceGetCount", kind=c_int)

    def name(self):
        _call("cuDeviceGetName", name := ctypes.create_string_buffer(256), 256, self._device)
        return name.value.decode()

    def get_attribute(self, attribute):
        return _result("cuDeviceGetAttribute", attribute, self._device, kind=c_int)

    def compute_capability(self):
        return self.get_attribute(75), self.get_attribute(76)

    def total_memory(self):
        return _result("cuDeviceTotalMem", self._device)

    def retain_primary_context(self):
        return Context(_result("cuDevicePrimaryCtxRetain", self._device))


class _InContext:
    _handle = None

    def __init__(self, make, *arguments, free):
        self._context, self._free = Context.get_current(), free
        self._handle = _result(make, *arguments)

    def __del__(self):
        if self._handle is None:
            return
        if self._context is not Context.get_current():
            MACHINE.violations.append(f"{self._free} outside its context leaks in other threads")
        else:
            _library[self._free](c_size_t(self._handle))


class Stream(_InContext):
    def __init__(self, flags=0):
        super().__init__("cuStreamCreate", flags, free="cuStreamDestroy")
        self.handle = self._handle

    def wait_for_event(self, event):
        _call("cuStreamWaitEvent", self._handle, event._handle, 0)


class Event(_InContext):
    def __init__(self, flags=0):
        super().__init__("cuEventCreate", flags, free="cuEventDestroy")

    def record(self, stream):
        _call("cuEventRecord", self._handle, stream.handle)
        return self

    def synchronize(self):
        _call("cuEventSynchronize", self._handle)
        return self

    def time_since(self, start):
        return _result("cuEventElapsedTime", start._handle, self._handle, kind=c_float)


class _Allocation(_InContext):
    def __int__(self):
        return self._handle


class _Module(_InContext):
    def get_function(self, name):
        return _Function(self, _result("cuModuleGetFunction", self._handle, name.encode()))


class _Function:
    def __init__(self, module, handle):
        self._module, self._handle = module, handle

    def _launch_kernel(self, grid, block, arguments, shared, stream):
        data, size = ctypes.create_string_buffer(arguments), c_size_t(len(arguments))
        extra = (c_size_t * 5)(1, ctypes.addressof(data), 2, ctypes.addressof(size), 0)
        sizes = *(*grid, 1, 1)[:3], *(*block, 1, 1)[:3]
        _call("cuLaunchKernel", self._handle, *sizes, shared, stream.handle, 0, extra)


def mem_alloc(nbytes):
    return _Allocation("cuMemAlloc", nbytes, free="cuMemFree")


def module_from_buffer(buffer):
    return _Module("cuModuleLoadDataEx", buffer, 0, 0, 0, free="cuModuleUnload")


def pagelocked_empty(count, dtype):
    nbytes = count * np.dtype(dtype).itemsize
    data = (ctypes.c_uint8 * nbytes).from_address(_result("cuMemHostAlloc", nbytes, 0))
    return np.frombuffer(data, dtype)


def memcpy_htod_async(target, source, stream):
    _call("cuMemcpyHtoDAsync", target, source.ctypes.data, source.nbytes, stream.handle)


def memcpy_dtoh_async(target, source, stream):
    _call("cuMemcpyDtoHAsync", target.ctypes.data, source, target.nbytes, stream.handle)


def memcpy_dtod_async(target, source, nbytes, stream):
    _call("cuMemcpyDtoDAsync", target, source, nbytes, stream.handle)

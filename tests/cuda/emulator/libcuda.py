"""A `libcuda.so.1` whose functions are these, so that the real bindings can be run against it."""

import ctypes
import gc
import inspect
import os
import threading
import traceback
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint

from emulator import kernels
from emulator import machine as m
from emulator.machine import RefusedError, require

MACHINE = m.Machine()
Word, Out, OutInt = c_size_t, POINTER(c_size_t), POINTER(c_int)
_FUNCTIONS, _CALLBACKS = {}, []
_BEFORE_START = {"cuInit", "cuDriverGetVersion", "cuGetProcAddress", "cuGetErrorString"}
_LOCK = threading.RLock()
_CONTEXTS = 0x100
_ERROR_TEXT = ctypes.create_string_buffer(b"an error of the emulated driver")


def export(name):
    return lambda function: _FUNCTIONS.setdefault(name, function)


def _guarded(name, function):
    def call(*arguments):
        with _LOCK:
            # A finaliser must not call the driver from inside it.
            was_collecting = gc.isenabled()
            gc.disable()
            try:
                MACHINE.calls[name] += 1
                if name not in _BEFORE_START:
                    MACHINE.require_started()
                refusals = MACHINE.refusals.get(name)
                return (refusals and refusals.pop(0)) or function(*arguments) or 0
            except RefusedError as error:
                return error.args[0]
            except Exception:  # noqa: BLE001
                MACHINE.violations.append(f"{name}: {traceback.format_exc(limit=-2)}")
                return m.INVALID_VALUE
            finally:
                if was_collecting:
                    gc.enable()

    return call


def install():
    """From now on, whatever asks the loader for `libcuda.so.1` gets this one."""
    words = [f"long a{n}" for n in range(11)]
    declared, passed = ", ".join(words), ", ".join(word[5:] for word in words)
    lines = [f"int (*table[{len(_FUNCTIONS)}])({declared});"]
    for number, name in enumerate(_FUNCTIONS):
        body = f"({declared}) {{ return table[{number}]({passed}); }}"
        lines += [f"int {name}{body}", f"int {name}_v2{body}"]
    source = "\n".join(['extern "C" {', *lines, "}"])
    flag = "-Wl,-soname,libcuda.so.1"
    install.library = kernels.shared_library(source, flag, mode=ctypes.RTLD_GLOBAL)
    table = (ctypes.c_void_p * len(_FUNCTIONS)).in_dll(install.library, "table")
    for number, (name, function) in enumerate(_FUNCTIONS.items()):
        types = [x.annotation for x in inspect.signature(function).parameters.values()]
        _CALLBACKS.append(ctypes.CFUNCTYPE(c_int, *types)(_guarded(name, function)))
        table[number] = ctypes.cast(_CALLBACKS[-1], ctypes.c_void_p)


# The driver, its devices and their contexts.


@export("cuGetProcAddress")
def _(name: c_char_p, address: Out):
    function = getattr(install.library, name.decode(), None)
    address[0] = ctypes.cast(function, ctypes.c_void_p).value or 0


@export("cuGetErrorString")
def _(error: c_int, text: Out):
    text[0] = ctypes.addressof(_ERROR_TEXT)


@export("cuInit")
def _(flags: c_uint):
    if MACHINE.start_error:
        return MACHINE.start_error
    MACHINE.process = MACHINE.process or os.getpid()
    return 0 if MACHINE.process == os.getpid() else m.NOT_INITIALIZED


@export("cuDriverGetVersion")
def _(version: OutInt):
    version[0] = MACHINE.version


@export("cuDeviceGetCount")
def _(count: OutInt):
    count[0] = len(MACHINE.gpus)


@export("cuDeviceGet")
def _(device: OutInt, index: c_int):
    device[0] = MACHINE.gpus[index].index


@export("cuDeviceGetName")
def _(name: Word, size: c_int, device: c_int):
    ctypes.memmove(name, b"Emulated GPU\0", 13)


@export("cuDeviceGetAttribute")
def _(value: OutInt, attribute: c_int, device: c_int):
    gpu = MACHINE.gpus[device]
    major, minor = divmod(gpu.capability, 10)
    value[0] = {16: gpu.multiprocessors, 38: 50 << 20, 75: major, 76: minor}[attribute]


@export("cuDeviceComputeCapability")
def _(major: OutInt, minor: OutInt, device: c_int):
    major[0], minor[0] = divmod(MACHINE.gpus[device].capability, 10)


@export("cuDeviceTotalMem")
def _(nbytes: Out, device: c_int):
    nbytes[0] = MACHINE.gpus[device].capacity


@export("cuDevicePrimaryCtxRetain")
def _(context: Out, device: c_int):
    context[0] = _CONTEXTS + device


@export("cuCtxPushCurrent")
def _(context: Word):
    MACHINE.stack.append(MACHINE.gpus[context - _CONTEXTS])


@export("cuCtxPopCurrent")
def _(context: Out):
    context[0] = _CONTEXTS + MACHINE.stack.pop().index


@export("cuCtxSynchronize")
def _():
    MACHINE.gpu.finish()


# Memory.


@export("cuMemAlloc")
def _(address: Out, nbytes: Word):
    gpu = MACHINE.gpu
    require(nbytes > 0, "an allocation of no bytes")
    if sum(x.nbytes for x in gpu.allocations.values()) + nbytes > gpu.capacity:
        raise RefusedError(m.OUT_OF_MEMORY)
    allocation = m.Allocation(nbytes)
    gpu.allocations[allocation.address], address[0] = allocation, allocation.address


@export("cuMemFree")
def _(address: Word):
    MACHINE.gpu.finish()
    del MACHINE.gpu.allocations[address]


@export("cuMemHostAlloc")
def _(address: Out, nbytes: Word, flags: c_uint):
    allocation = m.Allocation(nbytes)
    MACHINE.pinned[allocation.address], address[0] = (MACHINE.gpu, allocation), allocation.address


@export("cuPointerGetAttribute")
def _(value: OutInt, attribute: c_int, address: Word):
    require(attribute == 9, "only the device's ordinal is emulated")
    for gpu in MACHINE.gpus:
        if any(allocation.holds(address, 1) for allocation in gpu.allocations.values()):
            value[0] = gpu.index
            return 0
    return m.INVALID_VALUE


def _copy(target, source, nbytes, handle, *, on_device, on_host=()):
    stream = MACHINE.find(handle, m.Stream)
    for address in on_host:
        is_pinned = any(x.holds(address, nbytes) for _, x in MACHINE.pinned.values())
        require(is_pinned, "an asynchronous copy of memory that is not pinned")

    def work():
        for address in on_device:
            stream.gpu.allocation_of(address, nbytes)
        ctypes.memmove(target, source, nbytes)

    stream.add(work)


@export("cuMemcpyHtoDAsync")
def _(target: Word, source: Word, nbytes: Word, stream: Word):
    _copy(target, source, nbytes, stream, on_device=[target], on_host=[source])


@export("cuMemcpyDtoHAsync")
def _(target: Word, source: Word, nbytes: Word, stream: Word):
    _copy(target, source, nbytes, stream, on_device=[source], on_host=[target])


@export("cuMemcpyDtoDAsync")
def _(target: Word, source: Word, nbytes: Word, stream: Word):
    _copy(target, source, nbytes, stream, on_device=[target, source])


# Streams and events.


@export("cuStreamCreate")
def _(stream: Out, flags: c_uint):
    stream[0] = MACHINE.new(m.Stream(MACHINE.gpu))


@export("cuStreamSynchronize")
def _(handle: Word):
    stream = MACHINE.find(handle, m.Stream, anywhere=True)
    stream.run_until(stream.submitted)


@export("cuStreamWaitEvent")
def _(stream: Word, handle: Word, flags: c_uint):
    event = MACHINE.find(handle, m.Event, anywhere=True)
    other, count = event.stream, event.count
    MACHINE.find(stream, m.Stream).add(lambda: other and other.run_until(count))


@export("cuEventCreate")
def _(event: Out, flags: c_uint):
    event[0] = MACHINE.new(m.Event(MACHINE.gpu, is_timed=not flags & 2))


@export("cuEventRecord")
def _(handle: Word, stream: Word):
    event = MACHINE.find(handle, m.Event)
    event.stream = MACHINE.find(stream, m.Stream)
    event.count = event.stream.submitted


@export("cuEventSynchronize")
def _(handle: Word):
    if (event := MACHINE.find(handle, m.Event)).stream:
        event.stream.run_until(event.count)


@export("cuEventElapsedTime")
def _(milliseconds: POINTER(c_float), first: Word, last: Word):
    """Each piece of work takes about a microsecond, which is less than any real launch."""
    start, end = MACHINE.find(first, m.Event), MACHINE.find(last, m.Event)
    require(start.is_timed and end.is_timed, "an event that keeps no time")
    require(end.count <= end.stream.submitted - len(end.stream.pending), "an event that is pending")
    milliseconds[0] = (end.count - start.count) / 1024


# Modules, launches and graphs.


@export("cuModuleLoadData")
@export("cuModuleLoadDataEx")
def _(module: Out, image: Word):
    source, capability = m.recall(image)
    own = MACHINE.gpu.capability
    require(own // 10 == capability // 10 and capability <= own, f"sm_{capability} on sm_{own}")
    module[0] = MACHINE.new(m.Module(MACHINE.gpu, kernels.Module(source)))


@export("cuModuleUnload")
def _(handle: Word):
    MACHINE.find(handle, m.Module).is_loaded = False
    del MACHINE.objects[handle]


@export("cuModuleGetFunction")
def _(function: Out, handle: Word, name: c_char_p):
    module = MACHINE.find(handle, m.Module)
    function[0] = MACHINE.new(m.Function(module.gpu, module, module.code.functions[name.decode()]))


class _NodeParameters(ctypes.Structure):
    _fields_ = (
        *[("function", Word), ("grid", c_uint * 3), ("block", c_uint * 3), ("shared", c_uint)],
        *[("parameters", Word), ("extra", Out)],
    )


def _node(record):
    function, extra = MACHINE.find(record.function, m.Function), record.extra
    (blocks, *rest), (threads, *more) = record.grid, record.block
    require(rest == more == [1, 1] and 0 < blocks < 2**31, "a grid that is out of range")
    require(threads == function.code.most_threads <= 1024, f"a block of {threads} threads")
    require(not record.parameters and [extra[0], extra[2], extra[4]] == [1, 2, 0], "bad `extra`")
    size, expected = Word.from_address(extra[3]).value, function.code.parameter_bytes
    require(size == expected <= 4096, f"{size} bytes of arguments, for parameters of {expected}")
    return m.Node(function.gpu, function, blocks, threads, ctypes.string_at(extra[1], size))


@export("cuLaunchKernel")
def _(
    function: Word, x: c_uint, y: c_uint, z: c_uint, tx: c_uint, ty: c_uint, tz: c_uint,
    shared: c_uint, stream: Word, parameters: Word, extra: Out,
):  # fmt: skip
    node = _node(_NodeParameters(function, (x, y, z), (tx, ty, tz), shared, parameters, extra))
    MACHINE.find(stream, m.Stream).add(node.run)


@export("cuGraphCreate")
def _(graph: Out, flags: c_uint):
    graph[0] = MACHINE.new(m.Graph(MACHINE.gpu))


@export("cuGraphAddKernelNode")
def _(handle: Out, graph: Word, needs: Out, count: Word, record: POINTER(_NodeParameters)):
    nodes, before = MACHINE.find(graph, m.Graph).nodes, [needs[n] for n in range(count)]
    require(before == list(nodes)[-1:], "nodes that are not one chain may run in any order")
    handle[0] = MACHINE.new(None)
    nodes[handle[0]] = _node(record[0])


@export("cuGraphInstantiateWithFlags")
def _(executable: Out, graph: Word, flags: Word):
    nodes = dict(MACHINE.find(graph, m.Graph).nodes)
    executable[0] = MACHINE.new(m.Executable(MACHINE.gpu, graph, nodes))


@export("cuGraphExecKernelNodeSetParams")
def _(handle: Word, node: Word, record: POINTER(_NodeParameters)):
    executable = MACHINE.find(handle, m.Executable)
    require(node in MACHINE.find(executable.template, m.Graph).nodes, "a node of another graph")
    executable.nodes[node] = _node(record[0])


@export("cuGraphLaunch")
def _(handle: Word, stream: Word):
    for node in MACHINE.find(handle, m.Executable).nodes.values():
        MACHINE.find(stream, m.Stream).add(node.run)


@export("cuGraphDestroy")
@export("cuGraphExecDestroy")
def _(handle: Word):
    require(MACHINE.objects.pop(handle).gpu is MACHINE.gpu, "the graph is another context's")

"""A pytest plugin with devices that are `interp` but for one fault each, named for their fault."""

import dataclasses

from uop import DeviceError, DTypeError, dtypes
from uop.ir import Ops, UOp, transform
from uop.plugins import hookimpl, registry
from uop.runtime.immediate import ArrayMemory
from uop_interp.device import DESCRIPTION, InterpDevice


def truncate(node):
    return node.replace(op=Ops.TRUNCDIV) if node.op is Ops.FLOORDIV else node


def drop_tail(node):
    if node.op is Ops.RANGE and node.src[0].op is Ops.CONST and node.src[0].arg > 32:
        return node.replace(src=[UOp.const(node.src[0].arg // 32 * 32)])
    return node


def approximate(node):
    is_target = node.op is Ops.EXP and node.dtype is dtypes.float32
    return node.apply(Ops.EXP2, node.src[0] * 1.4426950408889634) if is_target else node


def confuse_atomics(node):
    return node.replace(arg=Ops.OR) if node.op is Ops.ATOMIC and node.arg is Ops.XOR else node


def ignore_checks(node):
    return node.src[0] if node.op is Ops.ASSERT else node


def refuse_float64(node):
    if node.dtype is dtypes.float64:
        raise DTypeError("this device has no float64")
    return node


class Miscompiling(InterpDevice):
    def __init__(self, spoil):
        super().__init__()
        self.spoil = spoil

    def compile(self, kernel, options):
        spoiled = transform(kernel, lambda node, src: self.spoil(node.replace(src=src)))
        return super().compile(spoiled, options)


class LostOffsets(InterpDevice):
    class Memory(ArrayMemory):
        def view(self, offset, nbytes):
            return super().view(0, nbytes)

    def allocate(self, nbytes):
        return self.Memory(super().allocate(nbytes).host_array())


class Narrow(InterpDevice):
    """It has no fault: its description says that it lacks float64."""

    def describe(self, options):
        return dataclasses.replace(DESCRIPTION, dtypes=DESCRIPTION.dtypes - {dtypes.float64})


def factory(name, kind, *arguments):
    def open_device(index):
        if index:
            raise DeviceError(f"there is no {name}:{index}")
        device = kind(*arguments)
        device.name = name
        return device

    return open_device


class Devices:
    @hookimpl
    def uop_devices(self):
        faults = truncate, drop_tail, approximate, confuse_atomics, ignore_checks, refuse_float64
        return {
            **{spoil.__name__: factory(spoil.__name__, Miscompiling, spoil) for spoil in faults},
            "lose_offsets": factory("lose_offsets", LostOffsets),
            "narrow": factory("narrow", Narrow),
        }


def pytest_configure(config):
    plugged = registry.plugged(Devices())
    plugged.__enter__()
    config.add_cleanup(lambda: plugged.__exit__(None, None, None))

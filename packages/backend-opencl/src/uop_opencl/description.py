"""What the passes are told about an OpenCL device, and what its compiler is told."""

from __future__ import annotations

import pyopencl as cl

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Group, Ops, Stage
from uop.runtime.description import Description, Grid
from uop_codegen.cstyle import EXCHANGE_BYTES, common_ops

_THREADS = 256
"""Every GPU runs groups of this size even if they need many registers."""
_GPU_LOCAL_MEMORY = 48 << 10
_RESERVED_BYTES = 1 << 10
"""Of a GPU's local memory, for aligning the arrays, and for what the driver keeps there."""
_SCALAR_BYTES = 256
"""Of a kernel's parameters, the most that is kept for scalars and scratch."""


def is_gpu(device: cl.Device) -> bool:
    return not device.type & cl.device_type.CPU or bool(device.type & cl.device_type.GPU)


def describe(device: cl.Device, *, as_gpu: bool) -> Description:
    floats = {dtypes.float32: device.single_fp_config}
    if "cl_khr_fp64" in device.extensions.split():
        floats[dtypes.float64] = device.double_fp_config
    parts = (device.platform.version, device.name, device.driver_version)
    local_memory = device.local_mem_size
    if as_gpu:
        local_memory = min(local_memory, _GPU_LOCAL_MEMORY) - _RESERVED_BYTES
    vector_bytes = 16 if as_gpu else 4 * device.native_vector_width_float
    parameters = device.max_parameter_size  # An embedded device may have only 256 bytes.
    return Description(
        target=", ".join(part.strip() for part in parts),
        accepts=Stage.LOOPS,
        dtypes=frozenset(
            {dtypes.bool_, *dtypes.INTEGERS, dtypes.float16, dtypes.bfloat16, *floats}
        ),
        native=_native_ops(floats),
        vector_bytes=vector_bytes,
        vector_registers=32 if as_gpu or vector_bytes == 64 else 16,
        # OpenCL names only the last level. A CPU's local memory is about its second.
        caches=(32 << 10, device.local_mem_size, device.global_mem_cache_size),
        local_memory=max(local_memory - EXCHANGE_BYTES, 0),
        max_buffers=(parameters - min(parameters // 4, _SCALAR_BYTES)) // 16,
        phases=True,
        grid=Grid(
            threads=min(device.max_work_group_size, device.max_work_item_sizes[0], _THREADS),
            groups=(1 << 31) // _THREADS - 1,
            units=device.max_compute_units,
            lockstep=as_gpu,
            atomics=_native_atomics(device),
        ),
    )


def _native_ops(floats: dict[DType, int]) -> frozenset[tuple[Ops, DType]]:
    native, integers = common_ops(floats), (*dtypes.INTEGERS, dtypes.index)
    native |= {(op, dtype) for dtype in integers for op in (*Group.DIVISION, Ops.MULHI)}
    for dtype, config in floats.items():
        # The decomposed remainder is fast only with a fused multiply-add.
        native.add((Ops.MULADD if config & cl.device_fp_config.FMA else Ops.REM, dtype))
    computed, halves = (dtypes.bool_, *integers, *floats), (dtypes.float16, dtypes.bfloat16)
    native |= {(Ops.CAST, dtype) for dtype in computed}
    native |= {(op, dtype) for dtype in (*computed, *halves) for op in (Ops.WHERE, Ops.BITCAST)}
    return frozenset(native | {(Ops.CAST, dtypes.float16)})


def _native_atomics(device: cl.Device) -> frozenset[tuple[Ops, DType]]:
    integers = [dtypes.int32, dtypes.uint32]
    if {"cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"} <= {
        *device.extensions.split()
    }:
        integers += [dtypes.int64, dtypes.uint64]
    return frozenset((op, dtype) for op in Group.REDUCTION - {Ops.MUL} for dtype in integers)


def compiler_options(device: cl.Device) -> list[str]:
    rounds = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    return ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(rounds)]

"""Plans in the form that the disk cache holds: JSON, and each kernel's code as raw bytes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from uop.ir.node import UOp
from uop.ir.printers import from_table, to_table
from uop.plugins.registry import get_device
from uop.runtime.device import Binary
from uop.runtime.planning.kernels import load_kernel
from uop.runtime.running.plan import Allocate, Copy, Launch, Plan, Read, Run, Step


def encode_plan(plan: Plan) -> tuple[Any, list[bytes]]:
    """For the steps that the planner makes."""
    nodes: dict[UOp, int] = {}
    binaries: dict[Binary, int] = {}

    def places(expressions: Iterable[UOp]) -> list[int]:
        return [nodes.setdefault(node, len(nodes)) for node in expressions]

    def encode(step: Step) -> list[Any]:
        if isinstance(step, Allocate):
            parts = [[list(sizes), places(sizes.values())] for sizes in (step.kept, step.temporary)]
            return ["allocate", step.device.name, *parts]
        if isinstance(step, Copy):
            devices = (step.source_device.name, step.target_device.name)
            return ["copy", devices[0], step.source, devices[1], step.target]
        if isinstance(step, Read):
            return ["read", step.device.name, step.slot, *places([step.variable])]
        if isinstance(step, Run):
            launches = [
                [
                    binaries.setdefault(launch.kernel.binary, len(binaries)),
                    launch.buffers,
                    places([launch.flops, launch.bytes_moved, *launch.scalars]),
                ]
                for launch in step.launches
            ]
            return ["run", step.device.name, *launches]
        from uop.runtime.meshes.mesh_plans import OnMesh  # noqa: PLC0415

        if isinstance(step, OnMesh):
            slots = [step.outputs, sorted(step.writable)]
            return ["mesh", step.device.name, *places([step.graph]), *slots]
        raise TypeError(f"a plan with a {type(step).__name__} step cannot be stored")

    steps = [encode(step) for step in plan.steps]
    value = {
        "steps": steps,
        "slots": plan.slots,
        "outputs": plan.outputs,
        "overwritten": plan.overwritten,
        "nodes": to_table(list(nodes)),
        "kernels": [[binary.name, binary.source] for binary in binaries],
    }
    return value, [binary.code for binary in binaries]


def decode_plan(value: Any, blobs: Sequence[bytes]) -> Plan:
    nodes = from_table(value["nodes"])
    binaries = [
        Binary(name, source, code)
        for (name, source), code in zip(value["kernels"], blobs, strict=True)
    ]

    def decode(kind: str, name: str, *parts: Any) -> Step:
        device = get_device(name)
        if kind == "allocate":
            kept, temporary = (
                {slot: nodes[place] for slot, place in zip(*part, strict=True)} for part in parts
            )
            return Allocate(device, kept, temporary)
        if kind == "copy":
            source, target_name, target = parts
            return Copy(device, source, get_device(target_name), target)
        if kind == "read":
            return Read(device, parts[0], nodes[parts[1]])
        if kind == "mesh":
            from uop.runtime.meshes.mesh_plans import OnMesh  # noqa: PLC0415

            return OnMesh(name, nodes[parts[0]], parts[1], frozenset(parts[2]))
        launches = []
        for binary, buffers, places in parts:
            flops, moved, *scalars = (nodes[place] for place in places)
            kernel = load_kernel(device, binaries[binary])
            launches.append(Launch(kernel, tuple(buffers), tuple(scalars), flops, moved))
        return Run(device, launches)

    steps = tuple(decode(*step) for step in value["steps"])
    return Plan(steps, value["slots"], tuple(value["outputs"]), tuple(value["overwritten"]))

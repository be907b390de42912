"""Faults that are planted in the compiler, one at a time, to show that the fuzzer finds them.

A plant edits a module's text as it is imported. No file changes, and no bytecode is read or kept.
"""

import importlib
import sys
from importlib.machinery import PathFinder, SourceFileLoader
from typing import NamedTuple


class Plant(NamedTuple):
    module: str
    right: str
    wrong: str

    def edited(self, source):
        if (count := source.count(self.right)) != 1:
            raise LookupError(f"{self.module} has `{self.right}` {count} times, and not once")
        return source.replace(self.right, self.wrong)


PLANTS = {
    "algebra": Plant(
        "uop.ir.algebra.division",
        "if not inexact and facts.is_positive(m)",
        "if facts.is_positive(m)",
    ),
    "fusion": Plant("uop_schedule.fusion", "outer, sizes, alike)", "outer, sizes)"),
    "memory_plan": Plant(
        "uop_schedule.memory_plan", "_larger(plan.sizes[slot], size)", "plan.sizes[slot]"
    ),
    "masks": Plant(
        "uop_codegen.lanes.accesses", "_reverse(value), _reverse(gate)", "_reverse(value), gate"
    ),
    "tails": Plant("uop_codegen.schedule.tails", "memories[node.src[0]] in written", "False"),
    "packing": Plant(
        "uop_codegen.schedule.stages", "size * extent,", "size * old.src[0].bounds.high,"
    ),
    "forwarding": Plant(
        "uop_codegen.optimize.scalars",
        "a.bounds.low <= b.bounds.high",
        "a.bounds.low < b.bounds.high",
    ),
    "order": Plant("uop.ir.blocks", "elif op in Group.LOOP:", "elif op is Ops.FOR:"),
    "autodiff": Plant("uop_autodiff.tensor_rules", "last.eq(writers).where(taken, 0.0)", "taken"),
    "decomposition": Plant(
        "uop_codegen.decompose.division", "(-(1 << shift) % divisor)", "((1 << shift) % divisor)"
    ),
}


def plant(name):
    planted = PLANTS[name]
    if planted.module in sys.modules:
        raise ImportError(f"{planted.module} was imported before its fault was planted")

    class Loader(SourceFileLoader):
        def get_code(self, module):
            return compile(planted.edited(self.get_source(module)), self.path, "exec")

    class Finder:
        def find_spec(self, module, path, target=None):
            if module != planted.module:
                return None
            spec = PathFinder.find_spec(module, path)
            spec.loader = Loader(module, spec.origin)
            return spec

    sys.meta_path.insert(0, Finder())
    importlib.import_module(planted.module)

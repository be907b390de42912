"""Repeats a `jit` call through a function that is written for one recording and one signature.

It makes in a straight line the tests that choose a recording, and gives `DECLINED`, with nothing
done, if one fails. The tensors' types are left to the executable, which must test them anyway.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any

from uop.runtime.storage import Storage
from uop.settings import current_options
from uop_tensor.cells import StoredCell
from uop_tensor.gradients.history import RECORDING
from uop_tensor.tensor import Tensor, from_cell
from uop_tensor.tracing import trees
from uop_tensor.tracing.arguments import Arguments, by_value
from uop_tensor.tracing.executable import Executable
from uop_tensor.tracing.scalars import Kind, exactly, kind_of, variable_name
from uop_tensor.tracing.trace import ACTIVE

DECLINED: Any = object()
Shortcut = Callable[[tuple[Any, ...], dict[str, Any]], Any]


@lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<uop jit call>", "exec")


class Writer:
    """Starts with the tests of the signature. A recording adds its own, and then its replay.

    In the code, `cells` has the arguments' and then the captured ones, and `values` the variables.
    """

    def __init__(
        self, arguments: Arguments, structure: trees.Structure, captured: Sequence[StoredCell]
    ) -> None:
        self._lines: list[str] = []
        self._scope: dict[str, Any] = {
            "DECLINED": DECLINED,
            "StoredCell": StoredCell,
            "from_cell": from_cell,
            "of_buffer": Storage.of_buffer,
            "options": current_options(),
        }
        self.cells = [f"cell{slot}" for slot in arguments.cells.values()]
        """The name of each distinct cell among the arguments."""
        self._captured, self._first_cells = captured, list(arguments.cells)
        self._numbers: list[str] = []
        self.require(
            f"{self.refer(current_options)}() is options",
            f"{self.refer(ACTIVE.get)}() is None",
            f"{self.refer(RECORDING.get)}() is {self.refer(RECORDING.get())}",
        )
        self.leaves = self._take_apart(structure)
        """The name of each leaf of the arguments."""
        self._named: set[str] = set()
        for name, leaf, kind in zip(
            self.leaves, arguments.leaves, arguments.signature, strict=True
        ):
            if isinstance(leaf, Tensor):
                self._test_tensor(name, leaf, self.cells[arguments.cells[leaf._cell.stored("jit")]])
            else:
                self._test_value(name, leaf, kind)
        if len(self.cells) > 1:
            self.require(f"len({{{', '.join(self.cells)}}}) == {len(self.cells)}")
        values = [f"{variable_name(n)!r}: {number}" for n, number in enumerate(self._numbers)]
        self.add(f"values = {{{', '.join(values)}}}")

    @staticmethod
    def can_write(structure: trees.Structure) -> bool:
        return all(
            branch is None or branch.type in (list, dict) or issubclass(branch.type, tuple)
            for branch in structure
        )

    def refer(self, value: object) -> str:
        self._scope[name := f"value{len(self._scope)}"] = value
        return name

    def add(self, line: str) -> None:
        self._lines.append(line)

    def require(self, *conditions: str) -> None:
        self.add(f"if not ({' and '.join(conditions)}): return DECLINED")

    def require_types(self) -> None:
        """For a replay that changes something before the executable has seen its arguments."""
        for name, cell in zip(self.cells, self._first_cells, strict=True):
            expected = (cell.version.dtype, cell.version.shape, cell.device)
            found = f"({name}.version.dtype, {name}.version.shape, {name}.device)"
            self.require(f"{found} == {self.refer(expected)}")

    def gather_cells(self) -> None:
        self.add(f"cells = [{_listed(self.cells)} *{self.refer(self._captured)}]")

    def run(self, executable: Executable, from_cells: bool) -> None:
        """Sets `made`, the new results' versions. `from_cells` if `cells` may have changed."""
        if from_cells:
            storages = "[cell.storage for cell in cells]"
        else:
            captured = f"*{self.refer([cell.storage for cell in self._captured])}"
            given = _listed(f"{cell}.storage" for cell in self.cells)
            storages = f"[{given} {captured if self._captured else ''}]"
        self.add(f"repeat = {self.refer(executable)}.repeat")
        self.add(f"made = repeat and repeat.run({storages}, values, options)")
        self.require("made is not None")

    def return_made(self, structure: trees.Structure, count: int) -> None:
        """For results that are the new tensors, whole and in order."""
        tensors = [
            f"from_cell(StoredCell(of_buffer(made[{n}], repeat.devices[{n}])))"
            for n in range(count)
        ]
        if structure == (None,):
            self.add(f"return {tensors[0]}")
        elif structure == trees.flatten((None,) * count)[1]:
            self.add(f"return ({_listed(tensors)})")
        else:
            unflatten = self.refer(trees.unflatten)
            self.add(f"return {unflatten}([{_listed(tensors)}], {self.refer(structure)})")

    def finish(self) -> Shortcut:
        source = "\n    ".join(["def call(args, kwargs):", *self._lines])
        exec(_compiled(source), self._scope)
        call: Shortcut = self._scope.pop("call")
        return call

    def _take_apart(self, structure: trees.Structure) -> list[str]:
        leaves, waiting = [], ["kwargs", "args"]
        for number, branch in enumerate(structure[1:]):
            name = waiting.pop()
            if branch is None:
                leaves.append(name)
                continue
            if name not in ("args", "kwargs"):
                self.require(f"type({name}) is {self.refer(branch.type)}")
            parts = [f"part{number}_{place}" for place in range(len(branch.keys))]
            if not parts:
                self.require(f"not {name}")
            elif branch.type is dict:
                self._test_keys(name, branch)
                self.add(f"{_listed(parts)} = {name}.values()")
            else:
                self.require(f"len({name}) == {len(parts)}")
                self.add(f"{_listed(parts)} = {name}")
            waiting += reversed(parts)
        return leaves

    def _test_keys(self, name: str, branch: trees.Branch) -> None:
        if branch.spelling is not None:
            self.require(f"{self.refer(exactly)}(tuple({name})) == {self.refer(branch.spelling)}")
            return
        self.require(f"tuple({name}) == {self.refer(branch.keys)}")
        if name != "kwargs":  # A member of a `StrEnum` equals its string.
            self.require(f"{self.refer({str})}.issuperset(map(type, {name}))")

    def _test_tensor(self, name: str, tensor: Tensor, cell: str) -> None:
        steps = len(tensor._view)
        has_steps = f"len({name}._view) == {steps}" if steps else f"not {name}._view"
        self.require(f"type({name}) is {self.refer(type(tensor))}", has_steps)
        for place, step in enumerate(tensor._view):
            self.require(f"{name}._view[{place}][:3] == {self.refer(step[:3])}")
            for axis in range(len(step.offsets)):
                self._numbers.append(f"{name}._view[{place}].offsets[{axis}]")
                self.require(f"type({self._numbers[-1]}) is int")
        if cell in self._named:
            self.require(f"{name}._cell is {cell}")
            return
        self._named.add(cell)
        self.add(f"{cell} = {name}._cell")
        self.require(
            f"type({cell}) is StoredCell",
            f"{cell}.is_writable is {tensor._cell.is_writable}",
            f"{cell}.storage.pinned is {'not ' * tensor._cell.is_shared}None",
        )

    def _test_value(self, name: str, leaf: Any, kind: object) -> None:
        has_type = f"type({name}) is {self.refer(type(leaf))}"
        if not isinstance(kind, Kind):
            is_equal = f"{has_type} and {self.refer(by_value)}({name}) == {self.refer(kind)}"
            self.require(f"({is_equal})")
            return
        self._numbers.append(name)
        self.require(has_type)
        if type(leaf) is int:
            self.require(f"{self.refer(kind_of)}({name}) is {self.refer(kind)}")


def _listed(items: Iterable[str]) -> str:
    return " ".join(f"{item}," for item in items)

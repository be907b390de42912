"""The state of one pass over a kernel: its open scopes, its memory and its checks.

Every access to memory goes through here, and so stays inside the branches that it was written in.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from uop import dtypes
from uop.dtypes import DType
from uop.ir import Dim, Fault, Group, Ops, UOp, loops
from uop_kernel.source import Located, RefusalError, Source
from uop_kernel.translate.facts import Facts, RestartError, Topic
from uop_kernel.translate.scalars import Scalars
from uop_kernel.translate.values import Contents, Place, Unusable, Value

MAX_UNROLLED = 64
"""The most elements that an array may have to be used as one value, and trips to be unrolled."""
MAX_STATEMENTS = 20_000
"""After inlining and unrolling, which can make a short kernel stand for one of any size."""
STATUS, LOG = "status", "log"
AMBIGUOUS = Unusable(
    "this array may or may not be one that has been written since, depending on the path taken",
    "Use `.copy()` where one name is given the other's array.",
)


class Settings(NamedTuple):
    default_float: DType = dtypes.float64
    boundscheck: bool = True
    wraparound: bool = True


@dataclass
class State:
    """What differs from one point of the program to the next."""

    variables: dict[str, Value] = field(default_factory=dict)
    defined: frozenset[str] | None = frozenset()
    """The variables that every path to here has set, or `None` if no path leads here."""
    contents: dict[Place, Contents | Unusable] = field(default_factory=dict)
    """Of the places that have been written."""
    checked: dict[UOp, UOp] = field(default_factory=dict)
    """The assertion of each condition that every path to here has checked."""

    def copy(self) -> State:
        return State(dict(self.variables), self.defined, dict(self.contents), dict(self.checked))


class Scope(NamedTuple):
    node: UOp
    site: Hashable | None = None
    """Of a loop. A side of a branch has none."""
    is_parallel: bool = False


class Builder:
    source: Source
    syntax: Located
    """What is being translated."""

    def __init__(self, facts: Facts, settings: Settings) -> None:
        self.facts, self.settings = facts, settings
        self.scalars = Scalars(settings.default_float, self.check)
        self.state = State()
        self.scopes: list[Scope] = []
        self.path: tuple[Hashable, ...] = ()
        """The inlined calls and unrolled iterations that lead to `syntax`."""
        self.places: dict[Hashable, Place] = {}
        self.buffers: list[Place] = []
        self.faults: dict[Fault, int] = {}
        self.prints: list[object] = []
        self.fixable: dict[UOp, list[tuple[Topic, Hashable]]] = defaultdict(list)
        """Nodes that a fact would turn into constants: small sizes, and indices of short loops."""
        self.work = 0
        """The statements translated so far, which bounds unrolling."""
        self.statements = 0
        """The same, with no charge for loops, and with the items of comprehensions."""
        self._made: Counter[Hashable] = Counter()
        self._copies: list[Place] = []
        self._assertions: dict[UOp, int] = {}

    def count(self, statements: int = 1) -> None:
        """Note statements, or the items of a comprehension, that are about to be translated."""
        self.statements += statements
        if self.statements > MAX_STATEMENTS:
            raise self.source.error(
                self.syntax,
                f"this kernel has over {MAX_STATEMENTS:,} statements and items, once its calls "
                "are inlined and its loops over tuples are unrolled",
                "Loop over a range or an array, or split it into smaller kernels.",
            )

    def new_key(self) -> Hashable:
        """Names something that the current expression makes, alike in every pass."""
        site = (self.path, self.syntax)
        self._made[site] += 1
        return site, self._made[site]

    @property
    def open_scopes(self) -> tuple[UOp, ...]:
        return tuple(scope.node for scope in self.scopes)

    def add_place(
        self, key: Hashable, dtype: DType, first: Contents, origins: Iterable[Hashable] = ()
    ) -> Place:
        place = Place(key, dtype, self.open_scopes, first, frozenset(origins or [key]))
        self.places[key] = place
        if origins:
            self._copies.append(place)
        return place

    def add_buffer(self, key: Hashable, dtype: DType, size: Dim) -> Place:
        """The kernel's next buffer argument."""
        place = self.add_place(key, dtype, loops.param(len(self.buffers), dtype, size))
        place.scopes = ()
        self.buffers.append(place)
        return place

    def own_buffer(self, key: str, dtype: DType, size: int) -> Place:
        """A buffer that only some kernels need. Once it is known of, it comes before any loop."""
        self.facts.learn(Topic.USED, key)
        return self.places.get(key) or self.add_buffer(key, dtype, size)

    def is_alive(self, place: Place) -> bool:
        depth = len(place.scopes)
        return depth == 0 or (
            depth <= len(self.scopes) and self.scopes[depth - 1].node is place.scopes[-1]
        )

    def is_shared(self, place: Place) -> bool:
        """Whether other iterations of a parallel loop see it."""
        return any(scope.is_parallel for scope in self.scopes[len(place.scopes) :])

    def contents(self, place: Place) -> Contents:
        contents = self.state.contents.get(place, place.first)
        if isinstance(contents, Unusable):
            raise contents.refusal()
        return contents

    def version(self, place: Place, *, inside_loops: bool = False) -> UOp:
        """A memory's current version, which cannot leave the open branches."""
        version = self.contents(place)
        assert isinstance(version, UOp)
        scopes = [scope.node for scope in self.scopes if inside_loops or scope.site is None]
        return loops.after(version, *scopes) if scopes else version

    def write(self, place: Place, contents: Contents) -> None:
        if not place.is_writable:
            raise RefusalError(
                "an array from outside the kernel is compiled in, so it cannot be written",
                "Pass it as an argument, or write to a `.copy()`.",
            )
        if place.key not in place.origins:
            sources = (self.places.get(key) for key in place.origins)
            if any(source and (source.is_memory or not source.is_writable) for source in sources):
                raise RefusalError(
                    "this array is a view of another on some paths, and a value on others",
                    "Use `.copy()` where it is given the view, or write to the other array itself.",
                )
        if not place.is_memory and self.is_shared(place):
            self.facts.learn(Topic.IN_MEMORY, place.key)
            raise RestartError
        for scope in self.scopes:
            if scope.site is not None:
                self.facts.include(Topic.WRITES, scope.site, place.key)
        self.state.contents[place] = contents
        self._spoil_aliases(place)

    def _spoil_aliases(self, place: Place) -> None:
        """A write does not reach the copies that stand for the same array, so they are spoilt."""
        originals = (self.places[key] for key in place.origins if key in self.places)
        for other in (*self._copies, *originals):
            if other is not place and not other.origins.isdisjoint(place.origins):
                self.state.contents[other] = AMBIGUOUS

    def check(self, condition: UOp, error: str, message: str) -> UOp | None:
        """Raise a built-in error on the current line unless a condition holds. The assertion."""
        if condition.bounds.low:
            return None
        if condition not in self.state.checked:
            fault = Fault(error, f"{message}, {self.source.mention(self.syntax)}")
            number = self.faults.setdefault(fault, len(self.faults) + 1)
            status = self.own_buffer(STATUS, dtypes.int32, 1)
            version = self.version(status)
            tested = self._after_prints(condition)
            assertion = UOp(Ops.ASSERT, version.dtype, (version, tested), number)
            self.write(status, assertion)
            self.state.checked[condition] = assertion
            self._assertions[assertion] = len(self._assertions)
        return self.state.checked[condition]

    def _after_prints(self, condition: UOp) -> UOp:
        """The log's count is never negative, but reading it keeps a check behind earlier prints."""
        log = self.places.get(LOG)
        if log is None or log not in self.state.contents:
            return condition
        return condition | (loops.load(self.version(log), 0) < 0)

    def after_checks(self, node: UOp) -> UOp:
        """A node, but only once every check so far has passed."""
        status = self.places.get(STATUS)
        if status is None or status not in self.state.contents:
            return node
        return loops.after(node, self.version(status))

    def later(self, a: UOp | None, b: UOp | None) -> UOp | None:
        """Of two assertions on the way to here, the one that follows the other."""
        if a is None or b is None:
            return b if a is None else a
        return max(a, b, key=self._assertions.__getitem__)

    def fix(self, *dims: Dim) -> None:
        """Restart with these as constants, if compiling in sizes and unrolling loops does that."""
        root = UOp.sink(*(dim for dim in dims if isinstance(dim, UOp)))
        wanted = []
        for node in root.toposort(lambda node: node not in self.fixable):
            wanted += [fact for source in node.src for fact in self.fixable.get(source, ())]
            if node.op not in (Ops.CONST, Ops.SINK) and node.op not in Group.ELEMENTWISE:
                return
        for topic, key in wanted:
            self.facts.learn(topic, key)
        if wanted:
            raise RestartError

    def constants(self, dims: Iterable[Dim], problem: str, advice: str) -> tuple[int, ...]:
        dims = tuple(dims)
        known = tuple(dim for dim in dims if isinstance(dim, int))
        if len(known) < len(dims):
            self.fix(*dims)
            raise RefusalError(problem, advice)
        return known

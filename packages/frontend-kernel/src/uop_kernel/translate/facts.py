"""What one pass over a kernel learns too late to use, such as a variable's type.

The kernel is translated again until a pass learns nothing. Facts only grow, so that happens.
"""

from __future__ import annotations

from collections.abc import Hashable
from enum import Enum, auto
from typing import Any


class Topic(Enum):
    TYPE = auto()
    """The join of the numbers that are assigned to a variable."""
    FORM = auto()
    """The form in which a loop carries a variable."""
    WRITES = auto()
    """The keys of the places that a loop writes."""
    SPOILS = auto()
    """The keys of the outer places that a loop writes copies of."""
    WINDOW = auto()
    """A slice that is used as a small array, and so must have the full length of its bounds."""
    UNROLL = auto()
    """A loop of a constant length that must be unrolled."""
    TOO_LONG = auto()
    """A loop that would be too much code if it were unrolled by choice."""
    IN_MEMORY = auto()
    """A small array that the iterations of a parallel loop share."""
    RETURNED = auto()
    """A new array that is a result of the kernel."""
    PINNED = auto()
    """A size of an argument that is compiled in."""
    USED = auto()
    """A buffer of the kernel's own: its status, or its log."""


class RestartError(Exception):
    """This pass cannot go on, but the next can, with what has just been learnt."""


class Facts:
    def __init__(self) -> None:
        self._known: dict[tuple[Topic, Hashable], Any] = {}
        self.has_changed = False

    def get(self, topic: Topic, key: Hashable, default: Any = None) -> Any:
        return self._known.get((topic, key), default)

    def learn(self, topic: Topic, key: Hashable, fact: object = True) -> None:
        """Note a fact, of which this pass has assumed the opposite if it is new."""
        if self._known.get((topic, key)) != fact:
            self._known[topic, key] = fact
            self.has_changed = True

    def include(self, topic: Topic, key: Hashable, member: Hashable) -> None:
        """Learn of a member of a set."""
        self.learn(topic, key, self.get(topic, key, frozenset()) | {member})

    def assume(self, topic: Topic, key: Hashable, fact: object) -> Any:
        """What is known, or else `fact`, which nothing has needed so far."""
        return self._known.setdefault((topic, key), fact)

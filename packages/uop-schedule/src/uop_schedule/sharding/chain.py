"""Puts the collectives in one order, and turns them into calls that the scheduler can place.

Collectives that are ready at about the same time form a bucket. To a member, a bucket is two calls:
one starts it, and one awaits it. Every call writes one token, so each member keeps their order
whatever else its scheduler chooses. A bucket is awaited only when a later one needs it, or at the
end, so the kernels in between overlap with it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from uop import dtypes
from uop.ir import Ops, Signature, UOp, substitute, tensors
from uop_schedule.sharding.layouts import bytes_of

_COLLECTIVE = frozenset({Ops.COPY, Ops.ALL_REDUCE, Ops.ALL_GATHER, Ops.REDUCE_SCATTER})


@dataclass(eq=False)
class Collective:
    node: UOp
    sent: dict[int, UOp]
    """By member."""
    received: dict[int, UOp]
    """By member: the node that stands for what arrives. An all-reduce arrives in place."""

    @staticmethod
    def of(node: UOp) -> Collective:
        if node.op is Ops.COPY:
            source, target, _ = node.tag
            return Collective(node, {source: node.src[0]}, {target: node})
        sent = dict(enumerate(node.src))
        if node.op is Ops.REDUCE_SCATTER:
            portions = {k: node.replace(arg=node.arg._replace(member=k)) for k in sent}
            return Collective(node, sent, portions)
        return Collective(node, sent, dict.fromkeys(sent, node))

    @property
    def kind(self) -> str:
        return str(self.node.tag[2] if self.node.op is Ops.COPY else self.node.tag)

    @property
    def sizes(self) -> list[int]:
        """The bytes that each sender gives."""
        return [bytes_of(x) for x in self.sent.values()]

    def __str__(self) -> str:
        node, detail = self.node, ""
        if node.op is Ops.COPY:
            detail = " from {} to {}".format(*node.tag)
        elif node.op is not Ops.ALL_GATHER:
            detail = f" by {(node.arg if node.op is Ops.ALL_REDUCE else node.arg.op).name}"
        return f"{self.kind}{detail}: {self.sizes} bytes of {node.dtype}"


@dataclass(eq=False)
class Bucket:
    collectives: list[Collective] = field(default_factory=list)
    own: int = 0
    """A bit for each of its collectives."""
    needs: int = 0
    """A bit for each collective that they depend on."""
    nbytes: int = 0


class Link(NamedTuple):
    bucket: Bucket
    is_start: bool


def chain_of(parts: Sequence[UOp], bucket_bytes: int) -> list[Link]:
    """The order depends on the graph alone, so every process finds the same one."""
    links: list[Link] = []
    running: list[Bucket] = []
    for bucket in _buckets(parts, bucket_bytes):
        links += [Link(earlier, False) for earlier in running if earlier.own & bucket.needs]
        running = [earlier for earlier in running if not earlier.own & bucket.needs] + [bucket]
        links.append(Link(bucket, True))
    return links + [Link(bucket, False) for bucket in running]


def _buckets(parts: Sequence[UOp], bucket_bytes: int) -> Iterator[Bucket]:
    """By depth, which is the order in which a backward pass has its gradients."""
    depths: dict[UOp, int] = {}
    below: dict[UOp, int] = {}
    bits: dict[UOp, int] = {}
    found: list[tuple[int, Collective, int]] = []
    for node in UOp.sink(*parts).toposort():
        depth = needs = 0
        for source in node.src:
            depth, needs = max(depth, depths[source]), needs | below[source]
        if node.op in _COLLECTIVE and node not in bits:
            collective = Collective.of(node)
            bits.update(dict.fromkeys(collective.received.values(), 1 << len(found)))
            found.append((depth, collective, needs))
        depths[node], below[node] = depth + 1, needs | bits.get(node, 0)
    bucket = Bucket()
    for _, collective, needs in sorted(found, key=lambda entry: entry[0]):
        if needs & bucket.own or bucket.nbytes >= bucket_bytes:
            yield bucket
            bucket = Bucket()
        bucket.collectives.append(collective)
        bucket.own |= bits[collective.node]
        bucket.needs |= needs
        bucket.nbytes += max(collective.sizes)
    if bucket.collectives:
        yield bucket


class End(NamedTuple):
    """A member's part in one collective. Each side is the place of a tensor in its start call."""

    collective: Collective
    sent: int | None
    received: int | None


class Member:
    """One member's graph. What it sends is among the outputs, and what arrives is a `BUFFER`."""

    def __init__(
        self, member: int, outputs: Sequence[UOp], links: Sequence[Link], device: str, slot: int
    ) -> None:
        """Slots from `slot` on are free. That one is the token's."""
        self._member, self._links, self._outputs = member, links, len(outputs)
        self._token = tensors.buffer(slot, device, dtypes.uint8, 1)
        every = [c for link in links if link.is_start for c in link.bucket.collectives]
        self._senders = [c for c in every if member in c.sent]
        slots = itertools.count(slot + 1)
        self._arrivals = {
            c: tensors.buffer(next(slots), device, x.dtype, tensors.product(x.shape))
            for c in every
            if (x := c.received.get(member)) is not None
        }
        stand_ins = {
            (node := c.received[member]): tensors.reshape(buffer, node.shape)
            for c, buffer in self._arrivals.items()
        }
        self.rooms = {
            buffer.arg.number: bytes_of(buffer)
            for c, buffer in self._arrivals.items()
            if c.node.op is not Ops.ALL_REDUCE
        }
        """The bytes of each slot that data arrives in. Nothing need fill it first."""
        self.first_free_slot = next(slots)
        sent = [collective.sent[member] for collective in self._senders]
        self.graph = substitute(UOp.sink(*outputs, *sent), stand_ins)
        self.ends: dict[Bucket, list[End]] = {}

    def chained(self, graph: UOp) -> UOp:
        """What passes made of `self.graph`, as the token, if there is a link, and the outputs."""
        if not self._links:
            return graph
        sent = dict(zip(self._senders, graph.src[self._outputs :], strict=True))
        done: dict[UOp, UOp] = {}
        given: dict[Bucket, tuple[list[UOp], list[int]]] = {}
        token = self._token
        for place, (bucket, is_start) in enumerate(self._links):
            if is_start:
                given[bucket] = self._arguments(bucket, sent, done)
            arguments, writes = given[bucket]
            arguments[0] = token
            kernel = UOp.sink(arg=Signature(str(place), len(arguments)))
            results = tensors.call(kernel, arguments, writes=writes)
            for slot, result in zip(writes, results, strict=True):
                arguments[slot] = result
            token = results[0]
            for collective, _, received in () if is_start else self.ends[bucket]:
                if received is not None:
                    done[self._arrivals[collective]] = arguments[received]
        return UOp.sink(token, *[_with(x, done) for x in graph.src[: self._outputs]])

    def _arguments(
        self, bucket: Bucket, sent: dict[Collective, UOp], done: dict[UOp, UOp]
    ) -> tuple[list[UOp], list[int]]:
        """The tensors of a bucket's calls, and which of them are written."""
        arguments, writes = [self._token], [0]
        ends = self.ends[bucket] = []
        for collective in bucket.collectives:
            source = target = None
            if collective in sent:
                source = len(arguments)
                arguments.append(_with(sent[collective], done))
            if (arrival := self._arrivals.get(collective)) is not None:
                if collective.node.op is not Ops.ALL_REDUCE:
                    arguments.append(arrival)
                writes.append(target := len(arguments) - 1)
            ends.append(End(collective, source, target))
        return arguments, writes


def link_of(kernel: UOp) -> int | None:
    """The place in the chain of a scheduled call. No other kernel is named by a number."""
    name: str = kernel.arg.name
    return int(name) if name.isdigit() and not kernel.src else None


def _with(root: UOp, done: dict[UOp, UOp]) -> UOp:
    """As `substitute`, but what is rebuilt is kept for the next call."""
    for node in root.toposort(lambda node: node not in done):
        src = tuple([done[source] for source in node.src])
        done[node] = node if src == node.src else node.replace(src=src)
    return done[root]

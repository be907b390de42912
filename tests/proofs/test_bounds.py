"""An integer or a boolean stays within its bounds whenever its sources stay within theirs."""

import itertools
import random

import pytest

from proofs.checker import check
from proofs.instances import Instance, candidates, takes
from uop import dtypes
from uop.ir import Group, Ops, UOp, UPat, loops

OPS = sorted(op for op in Group.ELEMENTWISE if takes(op, dtypes.int8))
EFFORTS = [1, pytest.param(4, marks=pytest.mark.slow)]

x, y = UPat.var("x"), UPat.var("y")
PATTERNS = {
    # These have the bounds of their type, which need no proof.
    **{op.name: UPat(op) for op in OPS if op not in (Ops.NOT, Ops.MULHI, Ops.BITCAST)},
    **{op.name: UPat(op) for op in (Ops.VECTOR, Ops.BROADCAST, Ops.LANE)},
    "the lesser": UPat(Ops.LT, src=(x, y)).where(x, y),
    "the greater": UPat(Ops.LT, src=(x, y)).where(y, x),
}


def claims(nodes):
    """That each is within its bounds, where those say more than its type does."""
    for node in nodes:
        if node is not None and node.bounds != (node.dtype.min, node.dtype.max):
            value = node.cast(dtypes.uint8) if node.dtype.is_bool else node
            within = (value >= node.bounds.low) & (value <= node.bounds.high)
            yield within, UOp.const(True, within.dtype), loops.TRUE


def nodes_like(pattern, seed, tries):
    for node, _ in itertools.islice(candidates(pattern, random.Random(seed), shapes=0), tries):
        yield node


@pytest.mark.parametrize("effort", EFFORTS)
@pytest.mark.parametrize("name", PATTERNS)
def test_a_node_is_within_its_bounds(name, effort):
    nodes = nodes_like(PATTERNS[name], f"{name} {effort}", 5000 * effort)
    assert not (problem := check(claims(nodes), 24 * effort).problem), problem


@pytest.mark.parametrize("effort", EFFORTS)
def test_a_position_over_ranges_is_within_its_bounds(effort):
    source = random.Random(effort)
    nodes = (Instance(source).position(depth % 3) for depth in range(500 * effort))
    assert not (problem := check(claims(nodes), 60 * effort).problem), problem


@pytest.mark.parametrize("op", [op for op in OPS if op.name not in PATTERNS], ids=str)
def test_an_op_with_no_proof_claims_no_bounds(op):
    assert not list(claims(nodes_like(UPat(op), 0, 200)))

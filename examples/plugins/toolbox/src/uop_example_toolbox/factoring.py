"""A pass that takes a common factor out of a sum. It changes no result."""

from uop.dtypes import INTEGERS
from uop.ir import PatternMatcher, UOp, UPat, graph_rewrite
from uop.plugins import PassContext

rules = PatternMatcher()
x, a, b = map(UPat.var, "xab")


@rules.add(x * a + x * b)
def take_out_factor(x: UOp, a: UOp, b: UOp) -> UOp | None:
    """Exact on integers, even when they wrap. Floats would round differently."""
    return x * (a + b) if x.dtype in INTEGERS else None


def factor_products(graph: UOp, context: PassContext) -> UOp:
    return graph_rewrite(graph, rules)

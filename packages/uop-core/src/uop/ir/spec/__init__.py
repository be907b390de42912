"""The spec of each level of the IR, as `docs/ir.md` states it, and the verifier that checks it."""

from uop.ir.spec.range_kinds import broken_reductions, reduction_ops
from uop.ir.spec.verifier import stage_of, verify

__all__ = ["broken_reductions", "reduction_ops", "stage_of", "verify"]

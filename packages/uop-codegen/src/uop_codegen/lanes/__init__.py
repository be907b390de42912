"""Passes that run the iterations of a loop in lockstep: as lanes of vectors, or as copies.

A loop that a pass cannot handle stays a loop, which is always right.
"""

from uop_codegen.lanes.unroller import unroll
from uop_codegen.lanes.vectorizer import vectorize

__all__ = ["unroll", "vectorize"]

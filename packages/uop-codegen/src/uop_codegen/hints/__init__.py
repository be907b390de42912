"""Tells a CPU's caches what they could not foresee. No hint can fault, or change a value."""

from uop_codegen.hints.accesses import prefetch
from uop_codegen.hints.packing import prefetch_packs
from uop_codegen.hints.streams import stream_stores

__all__ = ["prefetch", "prefetch_packs", "stream_stores"]

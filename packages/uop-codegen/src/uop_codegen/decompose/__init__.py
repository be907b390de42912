"""Builds whatever a device lacks from what it has. `docs/math.md` gives the methods and errors."""

from uop_codegen.decompose.sweep import decompose

__all__ = ["decompose"]

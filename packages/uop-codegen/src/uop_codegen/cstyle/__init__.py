"""The renderer that GPU backends share: from a kernel's phases to source in a C-like language."""

from uop_codegen.cstyle.dialect import Dialect

__all__ = ["Dialect"]

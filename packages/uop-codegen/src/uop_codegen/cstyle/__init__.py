"""The renderer that GPU backends share: from a kernel's phases to source in a C-like language."""

from uop_codegen.cstyle.declarations import entry_name
from uop_codegen.cstyle.dialect import Dialect
from uop_codegen.cstyle.exchange import EXCHANGE_BYTES
from uop_codegen.cstyle.failures import compiler_failure
from uop_codegen.cstyle.kernel import render
from uop_codegen.cstyle.native import common_ops

__all__ = ["EXCHANGE_BYTES", "Dialect", "common_ops", "compiler_failure", "entry_name", "render"]

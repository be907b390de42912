"""Graphs as text and as plain data. Every printer takes time linear in the size of the graph."""

from uop.ir.printers.infix import render
from uop.ir.printers.outline import listing, pretty
from uop.ir.printers.source import load_pyrender, pyrender
from uop.ir.printers.table import from_table, to_table

__all__ = ["from_table", "listing", "load_pyrender", "pretty", "pyrender", "render", "to_table"]

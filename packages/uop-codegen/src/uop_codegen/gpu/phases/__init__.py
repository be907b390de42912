"""Cuts a kernel into phases, since only the end of a launch makes all work-groups wait.

Each `GROUP` loop is a phase. The serial code between two is a phase of one thread, unless it is
pure, or only loads what has not changed since: that is repeated wherever it is needed. Loops and
branches around `GROUP` loops run on the host.
"""

from uop_codegen.gpu.phases.cutting import cut_phases

__all__ = ["cut_phases"]

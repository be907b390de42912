"""Finds the line of the user's program that called into this package."""

import os
import sys

from uop.ir import Origin

_PACKAGE = os.path.dirname(__file__) + os.sep


def user_line() -> Origin:
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno)

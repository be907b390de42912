"""Exposes this frontend's names as `uop.<name>`."""

import uop_kernel
from uop.plugins import hookimpl

HOOKS_VERSION = 1


@hookimpl
def uop_frontends() -> dict[str, str]:
    return dict.fromkeys(uop_kernel.__all__, "uop_kernel")
